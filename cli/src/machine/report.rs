//! What each machine says of itself on its Node, and which releases may run together.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use keelson_api::Resource;
use keelson_api::core::Node;
use keelson_api::meta::ObjectMeta;
use keelson_client::{Client, Key, Patch, Query};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Machine;
use super::charter::Charter;
use super::units::{ALL, Unit};

const ANNOTATION: &str = "keelson.dev/machine";
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub release: String,
    /// That of the keys which its programs have.
    pub generation: u64,
    /// When its certificates do, in Unix time.
    pub expires: i64,
    pub units: Vec<String>,
    pub is_leaving: bool,
}

impl Report {
    pub fn on(node: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(node.annotation(ANNOTATION)?).ok()
    }

    pub async fn all(client: &Client) -> Result<BTreeMap<String, Self>> {
        let nodes = client.metadata(Node::TYPE.into()).list(&Query::all()).await?.items;
        Ok(Self::by_machine(nodes.iter().map(|node| &node.metadata)))
    }

    pub fn by_machine<'a>(nodes: impl Iterator<Item = &'a ObjectMeta>) -> BTreeMap<String, Self> {
        nodes.filter_map(|node| Some((node.name.clone(), Self::on(node)?))).collect()
    }

    pub async fn publish(&self, machine: &Machine, client: &Client) -> keelson_client::Result<()> {
        let mut metadata = json!({"annotations": {ANNOTATION: json!(self).to_string()}});
        if machine.is_control_plane {
            metadata["labels"] = json!({"node-role.kubernetes.io/control-plane": ""});
        }
        let patch = Patch::Merge(json!({"metadata": metadata}));
        client.metadata(Node::TYPE.into()).patch(&Key::cluster(&machine.name), &patch).await.map(drop)
    }

    /// Those that have a port.
    pub fn served(&self) -> impl Iterator<Item = Unit> {
        ALL.into_iter().filter(|unit| unit.port().is_some() && self.units.iter().any(|name| name == unit.name()))
    }
}

impl Machine {
    pub fn check_skew(&self, charter: &Charter, reports: &BTreeMap<String, Report>) -> Result<()> {
        for (name, seat) in charter.machines.iter().filter(|(name, _)| **name != self.name) {
            let Some(Report { release, .. }) = reports.get(name) else { continue };
            if let Some(rule) = broken_rule((RELEASE, self.is_control_plane), (release, seat.is_control_plane)) {
                bail!("this is keelson {RELEASE}, and {name} runs {release}: {rule}");
            }
        }
        Ok(())
    }
}

/// Of two machines, each with its release and whether it is a control plane.
fn broken_rule(one: (&str, bool), other: (&str, bool)) -> Option<&'static str> {
    let read = |(release, is_control_plane): (&str, bool)| {
        let mut numbers = release.split('.').map(str::parse::<u32>);
        Some(((numbers.next()?.ok()?, numbers.next()?.ok()?), is_control_plane))
    };
    let (one, other) = (read(one)?, read(other)?);
    let ((older, older_is_control), (newer, newer_is_control)) = (one.min(other), one.max(other));
    if ![older, (older.0, older.1.saturating_add(1)), (older.0.saturating_add(1), 0)].contains(&newer) {
        Some("machines may be one minor release apart, and no more")
    } else {
        (older != newer && older_is_control && !newer_is_control).then_some("control planes are upgraded before nodes")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_planes_go_first_and_by_one_minor_release() {
        let (plane, node) = (true, false);
        for (one, other, is_allowed) in [
            (("0.1.0", plane), ("0.1.9", node), true),
            (("0.2.0", plane), ("0.1.0", plane), true),
            (("0.2.0", plane), ("0.1.0", node), true),
            (("0.2.0", node), ("0.1.0", node), true),
            (("1.0.0", plane), ("0.9.0", node), true),
            (("0.2.0", node), ("0.1.0", plane), false),
            (("0.3.0", plane), ("0.1.0", node), false),
            (("1.1.0", plane), ("0.1.0", plane), false),
        ] {
            assert_eq!(
                [(one, other), (other, one)].map(|(a, b)| super::broken_rule(a, b).is_none()),
                [is_allowed; 2],
                "{one:?}"
            );
        }
    }
}
