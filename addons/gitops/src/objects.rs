//! What is decided about objects without asking anyone: where they go, whether they differ, and whether they are well.

use anyhow::{Result, ensure};
use keelson_client::{ApiResource, Discovery};
use serde_json::{Value, json};

use crate::api::Reference;
use crate::render::{Manifest, Source};

/// These are applied first, since others need them.
const FOUNDATIONS: [&str; 2] = ["CustomResourceDefinition", "Namespace"];

pub struct Wanted {
    pub source: Source,
    pub reference: Reference,
    pub resource: ApiResource,
    pub body: Value,
    /// Whether the same commit brings its definition, or its namespace.
    pub comes_with_definition: bool,
    pub comes_with_namespace: bool,
}

impl Wanted {
    pub fn blame(&self, error: keelson_client::Error) -> anyhow::Error {
        self.source.blame(format!("{}: {error}", self.reference))
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn find(served: &Discovery, group: &str, kind: &str) -> Option<ApiResource> {
    served.resources.iter().map(|it| &it.resource).find(|it| it.group == group && it.kind == kind).cloned()
}

/// In the order in which to apply them. `namespace` is for those that name none.
pub fn place(manifests: &[Manifest], served: &Discovery, namespace: &str) -> Result<Vec<Wanted>> {
    let of_kind = |kind: &'static str| manifests.iter().map(|(_, object)| object).filter(move |it| it["kind"] == kind);
    let mut all = Vec::<Wanted>::new();
    for (source, object) in manifests {
        let (api_version, kind, name) =
            (text(object, "/apiVersion"), text(object, "/kind"), text(object, "/metadata/name"));
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let definition =
            of_kind(FOUNDATIONS[0]).find(|it| text(it, "/spec/group") == group && text(it, "/spec/names/kind") == kind);
        let defined =
            definition.map(|it| (text(it, "/spec/names/plural").to_owned(), text(it, "/spec/scope") != "Cluster"));
        let known = find(served, group, kind).map(|it| (it.plural, it.namespaced)).or(defined);
        let (plural, namespaced) =
            known.ok_or_else(|| source.blame(format!("the cluster has no kind {kind} in {api_version}")))?;
        let stated = Some(text(object, "/metadata/namespace")).filter(|it| !it.is_empty());
        let namespace = if namespaced { stated.unwrap_or(namespace) } else { "" };
        let comes_with_definition = definition.is_some();
        let comes_with_namespace = of_kind(FOUNDATIONS[1]).any(|it| text(it, "/metadata/name") == namespace);
        let [group, version, kind, namespace, name] = [group, version, kind, namespace, name].map(str::to_owned);
        let mut body = object.clone();
        body["metadata"]["namespace"] = json!(namespace);
        let reference = Reference { group: group.clone(), kind: kind.clone(), namespace, name, uid: String::new() };
        ensure!(
            all.iter().all(|it| !it.reference.has_name_of(&reference)),
            source.blame(format!("{reference} comes twice"))
        );
        let resource = ApiResource { group, version, kind, plural, namespaced };
        all.push(Wanted {
            source: source.clone(),
            reference,
            resource,
            body,
            comes_with_definition,
            comes_with_namespace,
        });
    }
    // A pod is refused until its account exists.
    all.sort_by_key(|it| (!FOUNDATIONS.contains(&&*it.reference.kind), it.reference.kind != "ServiceAccount"));
    Ok(all)
}

/// Whether applying would change more than who owns what, or than what a controller has just reported.
pub fn differ(live: &Value, rehearsed: &Value) -> bool {
    let essence = |object: &Value| {
        let mut essence = object.clone();
        let kept = ["labels", "annotations", "finalizers", "ownerReferences"].map(|key| &object["metadata"][key]);
        (essence["metadata"], essence["status"]) = (json!(kept), Value::Null);
        essence
    };
    essence(live) != essence(rehearsed)
}

pub fn is_healthy(object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |value: &Value| value.as_i64().unwrap_or(0);
    let reach = |fields: &[&str], wanted: &Value| fields.iter().all(|field| number(&status[field]) == number(wanted));
    let condition = |name: &str| {
        status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["type"] == name)
            .map(|it| it["status"] == "True")
    };
    let is_seen = status["observedGeneration"].as_i64().map(|seen| seen >= number(&object["metadata"]["generation"]));
    match (text(object, "/apiVersion"), text(object, "/kind")) {
        ("apps/v1", "Deployment") => {
            is_seen == Some(true) && reach(&["replicas", "updatedReplicas", "availableReplicas"], &spec["replicas"])
        }
        ("apps/v1", "StatefulSet" | "ReplicaSet") => {
            is_seen == Some(true) && reach(&["availableReplicas"], &spec["replicas"])
        }
        ("apps/v1", "DaemonSet") => {
            is_seen == Some(true) && reach(&["numberAvailable"], &status["desiredNumberScheduled"])
        }
        ("batch/v1", "Job") => condition("Complete") == Some(true),
        ("v1", "PersistentVolumeClaim") => status["phase"] == "Bound",
        ("v1", "Pod") => status["phase"] == "Succeeded" || condition("Ready") == Some(true),
        _ => is_seen != Some(false) && condition("Ready") != Some(false),
    }
}

#[cfg(test)]
mod tests {
    use keelson_client::Served;

    use super::*;

    #[test]
    fn foundations_go_first_and_define_what_follows() {
        let served = [("", "Namespace"), ("apiextensions.k8s.io", "CustomResourceDefinition")].map(|(group, kind)| {
            let [group, version, kind, plural] = [group, "v1", kind, ""].map(str::to_owned);
            Served { resource: ApiResource { group, version, kind, plural, namespaced: false }, verbs: Vec::new() }
        });
        let served = Discovery { resources: served.into(), ..Discovery::default() };
        let object = |api_version, kind, spec| {
            (
                Source::default(),
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec}),
            )
        };
        let pie = object("food.test/v1", "Pie", json!({}));
        let names = json!({"group": "food.test", "names": {"kind": "Pie", "plural": "pies"}});
        let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", names);
        let placed = |manifests: &[Manifest]| match place(manifests, &served, "home") {
            Ok(all) => {
                Vec::from_iter(all.iter().map(|it| format!("{} {}", it.reference, it.comes_with_definition))).join(", ")
            }
            Err(error) => error.to_string(),
        };
        assert_eq!(placed(&[pie.clone(), definition.clone()]), "CustomResourceDefinition a false, Pie home/a true");
        assert_eq!(placed(&[definition, pie.clone(), pie.clone()]), ": Pie home/a comes twice");
        assert_eq!(placed(&[pie]), ": the cluster has no kind Pie in food.test/v1");
    }

    #[test]
    fn health_follows_the_kind() {
        let rolled = |updated| json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": updated, "availableReplicas": 2});
        for (api_version, kind, status, expected) in [
            ("apps/v1", "Deployment", rolled(2), true),
            ("apps/v1", "Deployment", rolled(1), false),
            ("apps/v1", "DaemonSet", json!({}), false),
            ("v1", "ConfigMap", json!(null), true),
            ("food.test/v1", "Pie", json!({"observedGeneration": 1}), false),
            ("food.test/v1", "Pie", json!({"conditions": [{"type": "Ready", "status": "False"}]}), false),
        ] {
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
            assert_eq!(is_healthy(&object), expected, "{object}");
        }
    }
}
