//! Who gets in, what they may do, and what is kept from them.

mod admission;
mod at_rest;
mod audit;
mod flood;
mod identity;
mod walk;

use std::path::PathBuf;
use std::process::Command;

use axum::Router;
use keelson_e2e::{Lab, Run};
use keelson_pki::{Authority, ClientAuth, Pem, ServerTls, Subject};
use keelson_process::Listener;
use tokio::runtime::Runtime;

use crate::api::kubectl;

fn pki(lab: &Lab, file: &str) -> PathBuf {
    lab.folder().join("pki").join(file)
}

/// One of the lab's own, such as `ca`.
fn authority(lab: &Lab, name: &str) -> Authority {
    let [certificate, key] = ["crt", "key"].map(|ending| Pem::file(pki(lab, &format!("{name}.{ending}"))));
    Authority::load(&certificate, &key).unwrap()
}

/// Writes a certificate and its key to one file in the lab's home, and returns its path.
fn certify(lab: &Lab, file: &str, authority: &Authority, subject: &Subject) -> String {
    let issued = authority.issue(subject).unwrap();
    save(lab, file, &(issued.certificate + &issued.key))
}

fn save(lab: &Lab, file: &str, content: &str) -> String {
    let path = lab.home().join(file);
    std::fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// curl, with no credential yet, for a path of the first API server.
fn curl(lab: &Lab, path: &str) -> Command {
    let address = lab.address("apiserver-1");
    let mut curl =
        lab.exec(&["curl", "-sS", "--fail", "--noproxy", "*", &format!("https://{address}{path}"), "--cacert"]);
    curl.arg(pki(lab, "ca.crt"));
    curl
}

/// The name and the groups that these flags of curl are taken for.
fn whoami(lab: &Lab, flags: &[&str]) -> Result<String, String> {
    // Over HTTP/2, a refusal may come before the body has left, and curl 7 takes that for a broken stream.
    let answer = curl(lab, "/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .args(["--http1.1", "--json", "{}"])
        .args(flags)
        .attempt()?;
    let user = serde_json::from_str::<serde_json::Value>(&answer).unwrap()["status"]["userInfo"].take();
    let groups = user["groups"].as_array().unwrap().iter().filter(|group| *group != "system:authenticated");
    Ok(Vec::from_iter([&user["username"]].into_iter().chain(groups).map(|word| word.as_str().unwrap())).join(" "))
}

/// A server of the test's own on loopback, for as long as this lives.
struct Helper {
    _runtime: Runtime,
    url: String,
    authority: String,
}

impl Helper {
    /// `routes` is told the server's URL.
    fn serve(routes: impl FnOnce(&str) -> Router) -> Self {
        let (authority, runtime) = (Authority::generate("helper").unwrap(), Runtime::new().unwrap());
        let issued = authority.issue(&Subject::server("helper", ["127.0.0.1"])).unwrap();
        let authority = authority.certificate_pem().to_owned();
        let tls = ServerTls::new(issued.into(), Pem::Data(authority.clone().into()), ClientAuth::Optional).unwrap();
        let listener = runtime.block_on(Listener::bind(([127, 0, 0, 1], 0).into(), tls)).unwrap();
        let url = format!("https://{}", listener.address());
        runtime.spawn(listener.serve(routes(&url), Default::default()));
        Self { _runtime: runtime, url, authority }
    }
}
