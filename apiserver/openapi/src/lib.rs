//! OpenAPI 2 and 3 documents, made from the same schema that drives the codecs. Nothing here does I/O.

mod definitions;
mod paths;
mod protobuf;

use keelson_api::ResourceType;
use keelson_api::schema::Schema;
use serde_json::{Value, json};

pub use protobuf::v2_protobuf;

use definitions::Definitions;

/// A resource or a subresource, and what can be done with it.
pub struct Route {
    pub resource: &'static ResourceType,
    pub subresource: &'static str,
    /// What is sent and returned.
    pub kind: &'static ResourceType,
    pub list_kind: String,
    pub body: Body,
    pub verbs: &'static [&'static str],
    pub patch_types: &'static [&'static str],
}

pub enum Body {
    BuiltIn(&'static Schema),
    /// A custom kind's schema, in the document's dialect.
    Custom(Value),
}

impl Route {
    /// Such as `apis/apps/v1`.
    pub fn root(&self) -> String {
        format!("{}/{}", if self.resource.group.is_empty() { "api" } else { "apis" }, self.resource.api_version())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

pub fn v2(version: &str, routes: &[Route]) -> Value {
    let mut definitions = Definitions::new(Dialect::V2);
    let paths = paths::describe(routes, &mut definitions);
    json!({"swagger": "2.0", "info": info(version), "paths": paths, "definitions": definitions.all})
}

pub fn v3(version: &str, routes: &[Route]) -> Value {
    let mut definitions = Definitions::new(Dialect::V3);
    let paths = paths::describe(routes, &mut definitions);
    json!({"openapi": "3.0.0", "info": info(version), "paths": paths, "components": {"schemas": definitions.all}})
}

fn info(version: &str) -> Value {
    json!({"title": "Kubernetes", "version": version})
}

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

#[cfg(test)]
mod tests {
    use keelson_api::apps::Deployment;
    use keelson_api::{Message, Resource};

    use super::*;

    fn routes() -> [Route; 1] {
        let verbs = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
        [Route {
            resource: Deployment::TYPE,
            subresource: "",
            kind: Deployment::TYPE,
            list_kind: "DeploymentList".to_owned(),
            body: Body::BuiltIn(Deployment::schema()),
            verbs,
            patch_types: &["a/b"],
        }]
    }

    fn references(value: &Value) -> Vec<&str> {
        match value {
            Value::Object(fields) => fields.values().flat_map(references).chain(value["$ref"].as_str()).collect(),
            Value::Array(items) => items.iter().flat_map(references).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn every_reference_resolves() {
        for document in [v2("1", &routes()), v3("1", &routes())] {
            let all = references(&document);
            assert!(all.len() > 100);
            assert_eq!(all.into_iter().find(|reference| document.pointer(&reference[1..]).is_none()), None);
        }
    }

    #[test]
    fn a_field_carries_its_merge_rules_and_its_description() {
        let document = v3("1", &routes());
        let containers = &document["components"]["schemas"]["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"];
        assert_eq!(containers["x-kubernetes-patch-merge-key"], "name");
        assert_eq!(containers["x-kubernetes-list-map-keys"], json!(["name"]));
        assert!(containers["description"].as_str().unwrap().contains("containers"));
    }
}
