//! Which resources the cluster serves.

use std::collections::BTreeSet;

use keelson_api::apidiscovery::APIGroupDiscoveryList;
use keelson_api::wire;

use crate::{ApiResource, Client, Request, Result};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Each resource once, in the most preferred version that has it.
    pub resources: Vec<Served>,
    /// The group versions whose server does not answer. What they hold is unknown, which is not the same as nothing.
    pub unavailable: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    pub resource: ApiResource,
    pub verbs: Vec<String>,
}

impl Served {
    pub fn allows(&self, verbs: &[&str]) -> bool {
        verbs.iter().all(|verb| self.verbs.iter().any(|allowed| allowed == verb))
    }
}

impl Client {
    pub async fn discover(&self) -> Result<Discovery> {
        let mut discovery = Discovery::default();
        for root in ["/api", "/apis"] {
            discovery.add(wire::decode(&self.send(&Request::get(root).accept(AGGREGATED)).await?)?);
        }
        Ok(discovery)
    }
}

impl Discovery {
    fn add(&mut self, groups: APIGroupDiscoveryList) {
        for group in groups.items {
            let mut seen = BTreeSet::new();
            for version in group.versions {
                if version.freshness == "Stale" {
                    self.unavailable.push(format!("{}/{}", group.metadata.name, version.version));
                    continue;
                }
                for listed in version.resources.into_iter().filter(|listed| seen.insert(listed.resource.clone())) {
                    let resource = ApiResource {
                        group: group.metadata.name.clone(),
                        version: version.version.clone(),
                        kind: listed.response_kind.unwrap_or_default().kind,
                        plural: listed.resource,
                        namespaced: listed.scope == "Namespaced",
                    };
                    self.resources.push(Served { resource, verbs: listed.verbs });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_appears_once_and_a_stale_version_is_reported() {
        let groups = json!({"items": [{"metadata": {"name": "shop.test"}, "versions": [
            {"version": "v3", "freshness": "Stale"},
            {"version": "v2", "resources": [{"resource": "carts"}]},
            {"version": "v1", "resources": [{"resource": "carts"}, {"resource": "tills"}]},
        ]}]});
        let mut discovery = Discovery::default();
        discovery.add(APIGroupDiscoveryList::from_value(&groups).unwrap());
        let found = discovery.resources.iter().map(|served| format!("{} {}", served.resource, served.resource.version));
        assert_eq!(found.collect::<Vec<_>>(), ["carts.shop.test v2", "tills.shop.test v1"]);
        assert_eq!(discovery.unavailable, ["shop.test/v3"]);
    }
}
