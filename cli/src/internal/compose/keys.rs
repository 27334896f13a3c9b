//! Makes a compose lab's certificates once, and gives each container's volume only what that container needs.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::Result;

use crate::internal::compose::node::NODES;
use crate::lab::containers::ORIGINALS;
use crate::lab::credentials::{self, OUTER_KUBECONFIG};
use crate::lab::layout::{Host, Layout, MAX_NODES, Network, Shape};
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, RECORD};

/// Written last.
const COMPLETE: &str = "complete";
/// Holds each container's volume, under its name.
const VOLUMES: &str = "/keys";
/// A folder of the checkout.
const FOR_THE_USER: &str = "/out";
/// The user of the image, as whom all but the nodes run.
const SERVICE_USER: (u32, u32) = (65532, 65532);

pub fn run(project: &str, front_port: u16, gateway: bool, local_storage: bool) -> Result<()> {
    // Nobody knows yet how far `--scale` will go.
    let nodes = (1..=MAX_NODES).collect();
    let shape = Shape {
        nodes,
        stores: 3,
        control_planes: 2,
        network: Network::Compose,
        upstream: BTreeSet::new(),
        gateway,
        local_storage,
        gitops: false,
    };
    let lab = Lab::new(project, ORIGINALS.into(), Layout { shape, id: 0, front_port });
    if !lab.folder.join(COMPLETE).exists() {
        lab.create().and_then(|()| credentials::create(&lab))?;
        fs::File::create(lab.folder.join(COMPLETE))?;
    }
    credentials::complete(&lab)?;
    // The port may have changed.
    lab.save().and_then(|()| credentials::write_outer_kubeconfig(&lab))?;

    for program in lab.layout.shape.programs() {
        let (folder, owner) = match program.role {
            Role::Init | Role::Containerd => continue,
            role if role.is_node_service() => (Path::new(NODES).join(program.host.to_string()).join("keys"), (0, 0)),
            _ => (Path::new(VOLUMES).join(program.name()), SERVICE_USER),
        };
        deal(&lab, &needs(program), &folder, owner)?;
    }
    let user = fs::metadata(FOR_THE_USER)?;
    let names = [
        "ca.crt",
        "admin.crt",
        "admin.key",
        "admin.kubeconfig",
        "store-ca.crt",
        "store-client.crt",
        "store-client.key",
    ];
    let files: Vec<_> = names.iter().map(|name| format!("pki/{name}")).chain([OUTER_KUBECONFIG.into()]).collect();
    deal(&lab, &files, FOR_THE_USER.as_ref(), (user.uid(), user.gid()))?;
    println!("The kubeconfig is compose/lab/kubeconfig");
    Ok(())
}

/// The files that a program's flags name, and the authority by which it is probed.
fn needs(program: Program) -> Vec<String> {
    let name = if let Host::Node(_) = program.host { program.host.to_string() } else { program.name() };
    let own = format!("{name}.crt {name}.key");
    let names = match program.role {
        Role::Store => format!("{own} store-ca.crt"),
        Role::ApiServer => format!(
            "{own} ca.crt store-ca.crt store-client.crt store-client.key agent-client.crt agent-client.key \
             service-accounts.key front-proxy-ca.crt front-proxy-client.crt front-proxy-client.key encryption.yaml"
        ),
        Role::Scheduler => format!("{own} ca.crt scheduler.kubeconfig"),
        Role::ControllerManager => format!("{own} ca.crt ca.key controller-manager.kubeconfig"),
        Role::NodeAgent => format!("{own} ca.crt {name}.kubeconfig kube-proxy.kubeconfig"),
        Role::Gateway => format!("{own} ca.crt keelson-gateway.kubeconfig"),
        Role::LocalStorage => format!("{own} ca.crt keelson-local-storage.kubeconfig"),
        _ => "ca.crt".into(),
    };
    names.split(' ').map(|name| format!("pki/{name}")).collect()
}

/// Leaves alone what is right already: running programs read these files.
fn deal(lab: &Lab, files: &[String], folder: &Path, (user, group): (u32, u32)) -> Result<()> {
    fs::create_dir_all(folder.join("pki"))?;
    fs::set_permissions(folder.join("pki"), Permissions::from_mode(0o700))?;
    chown(folder.join("pki"), Some(user), Some(group))?;
    for file in files.iter().map(String::as_str).chain([RECORD]) {
        let (content, path) = (fs::read(lab.folder.join(file))?, folder.join(file));
        if !fs::read(&path).is_ok_and(|present| present == content) {
            crate::system::write_private(&path, content)?;
        }
        chown(path, Some(user), Some(group))?;
    }
    Ok(())
}
