//! The API server, as kubectl sees it.

mod access;
mod allocation;
mod custom;
mod extension;
mod reads;
mod writes;

use keelson_e2e::{Lab, Run};
use serde_json::Value;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// kubectl with words that hold no spaces.
pub fn kubectl(lab: &Lab, words: &str) -> std::process::Command {
    lab.kubectl(&words.split(' ').collect::<Vec<_>>())
}

/// curl as the administrator, in a lab without nodes.
fn curl(lab: &Lab, path: &str) -> std::process::Command {
    let mut curl = std::process::Command::new("curl");
    curl.current_dir(lab.folder().join("pki"))
        .args("-s --noproxy * --cacert ca.crt --cert admin.crt --key admin.key".split(' '));
    curl.arg(format!("https://{}{path}", lab.address("apiserver-1")));
    curl
}

/// The JSON documents that a path answers with: one, unless it is a watch.
#[track_caller]
fn raw(lab: &Lab, path: &str) -> Vec<Value> {
    let answer = lab.kubectl(&["get", "--raw", path]).succeeds();
    answer.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
