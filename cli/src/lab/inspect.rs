//! Questions to a lab's running components, asked from its door.

use std::time::Duration;

use anyhow::{Context, Result};
use keelson_client::{Client, Config};
use keelson_pki::KeyPair;
use keelson_process::Connector;
use serde_json::Value;

use crate::lab::Lab;
use crate::lab::layout::{API_PORT, Host, STORE_PORT};
use crate::lab::programs::{Program, Role};
use crate::remote::store::Member;
use crate::remote::{self, get};
use crate::system;

const ANSWER_LIMIT: Duration = Duration::from_secs(3);

pub struct Inspector<'a> {
    pub lab: &'a Lab,
    cluster: Connector,
    store: Connector,
    /// For how long an answer is awaited.
    pub patience: Duration,
}

impl Lab {
    /// Trusts one of the lab's authorities. Probes need no `user`.
    pub fn connector(&self, authority: &str, user: Option<&str>) -> Result<Connector> {
        let credential = user.map(|user| KeyPair::files(self.certificate(user), self.key(user)));
        remote::connector(&self.certificate(authority), credential)
    }
}

impl<'a> Inspector<'a> {
    pub fn new(lab: &'a Lab) -> Result<Self> {
        let (cluster, store) = (lab.connector("ca", Some("admin"))?, lab.connector("store-ca", Some("store-client"))?);
        Ok(Self { lab, cluster, store, patience: ANSWER_LIMIT })
    }

    /// Gets a path from a component's own port.
    pub fn ask(&self, program: Program, path: &str) -> Result<String> {
        let socket = program.socket(self.lab).with_context(|| format!("{} has no port", program.name()))?;
        let connector = if program.role == Role::Store { &self.store } else { &self.cluster };
        self.run(get(connector, format!("https://{socket}{path}").parse()?))
    }

    pub fn ask_if_ready(&self, program: Program) -> Result<()> {
        self.ask(program, program.readiness_path(&self.lab.layout.shape)).map(drop)
    }

    /// Gets an object or a list from the API.
    pub fn object(&self, path: &str) -> Result<Value> {
        let url = format!("{}{path}", self.lab.layout.api_url()).parse()?;
        Ok(serde_json::from_str(&self.run(get(&self.cluster, url))?)?)
    }

    /// An administrator's client of these control planes' API servers. Use it within [`Self::run_for`].
    pub fn client(&self, hosts: impl IntoIterator<Item = Host>) -> Result<Client> {
        let mut config = Config::from_kubeconfig(self.lab.kubeconfig("admin").as_ref())?;
        let server = |host| self.lab.layout.url(host, API_PORT).parse().map_err(anyhow::Error::msg);
        config.servers = hosts.into_iter().map(server).collect::<Result<_>>()?;
        Ok(Client::new(config, "keelson")?)
    }

    /// Use it within [`Self::run`].
    pub async fn connect_to_store(&self, host: Host) -> Result<Member> {
        Member::connect(&self.store, self.lab.layout.socket(host, STORE_PORT)).await
    }

    pub fn run<T: Send>(&self, question: impl Future<Output = Result<T>> + Send) -> Result<T> {
        self.run_for(self.patience, question)
    }

    pub fn run_for<T: Send>(&self, limit: Duration, question: impl Future<Output = Result<T>> + Send) -> Result<T> {
        self.lab.in_network(Host::Door, || {
            let runtime = system::runtime()?;
            runtime.block_on(async { tokio::time::timeout(limit, question).await.ok().context("no answer")? })
        })
    }
}

/// Why a Node takes no pods yet, if it does not.
pub fn node_obstacle(node: &Value) -> Option<String> {
    let list = |pointer| node.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let Some(ready) = list("/status/conditions").find(|condition| condition["type"] == "Ready") else {
        return Some("it has reported no status".into());
    };
    if ready["status"] != "True" {
        return Some(ready["message"].as_str().unwrap_or("it is not ready").into());
    }
    let mut taints = list("/spec/taints").filter_map(|taint| taint["key"].as_str());
    taints.find(|key| key.starts_with("node.kubernetes.io/")).map(|key| format!("it has the taint {key}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::node_obstacle;

    #[test]
    fn a_node_is_usable_once_ready_and_untainted() {
        let node = |status, taints| json!({"spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": status, "message": "no CNI"}]}});
        assert_eq!(node_obstacle(&json!({})).unwrap(), "it has reported no status");
        assert_eq!(node_obstacle(&node("False", json!([]))).unwrap(), "no CNI");
        assert!(node_obstacle(&node("True", json!([{"key": "node.kubernetes.io/not-ready"}]))).is_some());
        assert_eq!(node_obstacle(&node("True", json!([{"key": "example.com/gpu"}]))), None);
    }
}
