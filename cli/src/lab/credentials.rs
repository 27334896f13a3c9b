//! A lab's authorities, certificates and kubeconfigs.

use std::fs::{exists, read_to_string};

use anyhow::Result;
use base64::Engine;
use keelson_pki::{Authority, Issued, Pem, Subject};

use crate::flags::Pki;
use crate::lab::Lab;
use crate::lab::keyring::{KEYRING, Keyring};
use crate::lab::layout::Host;
use crate::lab::programs::Role;
use crate::subjects::{
    self, AGENT_CLIENT, FRONT_PROXY_CA, FRONT_PROXY_CLIENT, GATEWAY_USER, GITOPS_USER, PROXY_USER, STORAGE_USER,
};
use crate::system::write_private;

/// For the user's own shell.
pub const OUTER_KUBECONFIG: &str = "kubeconfig";
/// For commands that run inside the lab's network.
pub const INNER_KUBECONFIG: &str = "pki/admin.kubeconfig";
/// The public key of service accounts' tokens. kube-apiserver cannot take it from the private one.
pub const TOKEN_VERIFIER: &str = "pki/service-accounts.pub";

/// The user's shell reaches the API on loopback, and pods at the first address of the Services' range.
const API_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "10.96.0.1"];

impl Lab {
    pub fn pki(&self) -> Pki {
        Pki { folder: self.folder.join("pki"), only_key: None }
    }

    pub fn certificate(&self, name: &str) -> String {
        self.path(format!("pki/{name}.crt"))
    }

    pub fn key(&self, name: &str) -> String {
        self.path(format!("pki/{name}.key"))
    }

    pub fn kubeconfig(&self, name: &str) -> String {
        self.path(format!("pki/{name}.kubeconfig"))
    }
}

pub fn create(lab: &Lab) -> Result<()> {
    // The store has an authority of its own, so that no certificate of the cluster can read it.
    for_store(lab, &authority(lab, "store-ca")?)?;
    for_cluster(lab, &authority(lab, "ca")?)?;
    let key = keelson_pki::generate_key()?;
    write_private(lab.key("service-accounts").as_ref(), &key)?;
    write_private(lab.path(TOKEN_VERIFIER).as_ref(), rcgen::KeyPair::from_pem(&key)?.public_key_pem())?;
    complete(lab)
}

/// Makes what a lab of an earlier release lacks.
pub fn complete(lab: &Lab) -> Result<()> {
    if !exists(lab.key(FRONT_PROXY_CLIENT))? {
        save(lab, FRONT_PROXY_CLIENT, &authority(lab, FRONT_PROXY_CA)?.issue(&Subject::client(FRONT_PROXY_CLIENT))?)?;
    }
    if !exists(lab.path(KEYRING))? {
        write_private(lab.path(KEYRING).as_ref(), Keyring::generate().text()?)?;
    }
    for user in [PROXY_USER, GATEWAY_USER, GITOPS_USER, STORAGE_USER] {
        if !exists(lab.kubeconfig(user))? {
            let authority = cluster_authority(lab)?;
            admit(lab, &authority, user, &authority.issue(&subjects::user(user))?)?;
        }
    }
    Ok(())
}

fn cluster_authority(lab: &Lab) -> Result<Authority> {
    Ok(Authority::load(&Pem::file(lab.certificate("ca")), &Pem::file(lab.key("ca")))?)
}

fn authority(lab: &Lab, name: &str) -> Result<Authority> {
    let authority = Authority::generate(&format!("keelson-{}-{name}", lab.name))?;
    save(lab, name, &Issued { certificate: authority.certificate_pem().into(), key: authority.key_pem() })?;
    Ok(authority)
}

fn save(lab: &Lab, name: &str, issued: &Issued) -> Result<()> {
    write_private(lab.certificate(name).as_ref(), &issued.certificate)?;
    write_private(lab.key(name).as_ref(), &issued.key)
}

fn for_store(lab: &Lab, authority: &Authority) -> Result<()> {
    for host in lab.layout.shape.store_hosts() {
        let name = host.to_string();
        save(lab, &name, &authority.issue(&Subject::peer(&name, [lab.layout.address(host)]))?)?;
    }
    save(lab, "store-client", &authority.issue(&Subject::client("store-client"))?)
}

fn for_cluster(lab: &Lab, authority: &Authority) -> Result<()> {
    let layout = &lab.layout;
    let issue = |name: &str, subject: Subject| -> Result<Issued> {
        let issued = authority.issue(&subject)?;
        save(lab, name, &issued).map(|()| issued)
    };
    for host in layout.shape.control_hosts() {
        // The balancer passes TLS through.
        let addresses = [host, Host::Door].map(|host| layout.address(host).to_string());
        let hosts = API_HOSTS.map(String::from).into_iter().chain(addresses);
        issue(&Role::ApiServer.on(host).name(), subjects::api_server(hosts))?;
        for program in [Role::Scheduler.on(host), Role::ControllerManager.on(host)] {
            issue(&program.name(), Subject::server(&program.name(), [program.address(layout)]))?;
        }
    }
    issue(AGENT_CLIENT, subjects::agent_client())?;
    for (name, subject) in subjects::elected() {
        admit(lab, authority, name, &authority.issue(&subject)?)?;
    }
    layout.shape.node_hosts().try_for_each(|host| for_node(lab, authority, host))?;

    admit(lab, authority, "admin", &issue("admin", subjects::master("admin"))?)?;
    write_outer_kubeconfig(lab)
}

pub fn write_outer_kubeconfig(lab: &Lab) -> Result<()> {
    let admin =
        Issued { certificate: read_to_string(lab.certificate("admin"))?, key: read_to_string(lab.key("admin"))? };
    let (outer, front) = (lab.folder.join(OUTER_KUBECONFIG), format!("https://{}", lab.layout.front()));
    write_private(&outer, kubeconfig(&lab.name, &front, &read_to_string(lab.certificate("ca"))?, &admin))?;
    let sudo_user = |variable| std::env::var(variable).ok().filter(|_| crate::system::is_root())?.parse().ok();
    Ok(std::os::unix::fs::chown(outer, sudo_user("SUDO_UID"), sudo_user("SUDO_GID"))?)
}

/// For a node that joins a lab later.
pub fn add_node(lab: &Lab, host: Host) -> Result<()> {
    for_node(lab, &cluster_authority(lab)?, host)
}

fn for_node(lab: &Lab, authority: &Authority, host: Host) -> Result<()> {
    let name = host.to_string();
    let server = Subject::server(&name, [name.clone(), lab.layout.address(host).to_string()]);
    save(lab, &name, &authority.issue(&server)?)?;
    admit(lab, authority, &name, &authority.issue(&subjects::node(&name))?)
}

/// Writes a kubeconfig for use inside the lab.
fn admit(lab: &Lab, authority: &Authority, name: &str, user: &Issued) -> Result<()> {
    let config = kubeconfig(&lab.name, &lab.layout.api_url(), authority.certificate_pem(), user);
    write_private(lab.kubeconfig(name).as_ref(), config)
}

fn kubeconfig(lab: &str, server: &str, authority: &str, user: &Issued) -> String {
    embedding_kubeconfig(
        &format!("keelson-{lab}"),
        &format!("server: {server}"),
        [authority, &user.certificate, &user.key],
    )
}

/// Holds the authority, the certificate and its key, so that it can be copied or merged into another.
pub fn embedding_kubeconfig(name: &str, cluster_fields: &str, pems: [&str; 3]) -> String {
    let [authority, certificate, key] = pems.map(|pem| base64::engine::general_purpose::STANDARD.encode(pem));
    format!(
        "\
apiVersion: v1
kind: Config
current-context: {name}
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {name}
clusters:
- name: {name}
  cluster:
    {cluster_fields}
    certificate-authority-data: {authority}
users:
- name: {name}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
    )
}
