use keelson_e2e::{Lab, Run, eventually_is};
use serde_json::{Value, json};

use super::{kubectl, raw, text};

/// Pies, stored as `v1` and served as `v2` too.
pub fn define(lab: &Lab, conversion: Value) {
    let spec = json!({"type": "object", "x-kubernetes-validations": [{"rule": "self.slices % 2 == 0", "message": "must be even"}],
        "properties": {"slices": {"type": "integer", "default": 8}, "filling": {"type": "string"}}});
    let version = |name: &str| {
        json!({
            "name": name, "served": true, "storage": name == "v1", "selectableFields": [{"jsonPath": ".spec.filling"}],
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
        })
    };
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "pies.food.example"},
        "spec": {"group": "food.example", "scope": "Namespaced", "names": {"kind": "Pie", "plural": "pies"},
            "versions": [version("v1"), version("v2")], "conversion": conversion},
    });
    lab.apply(&definition.to_string());
    kubectl(lab, "wait --for=condition=Established crd/pies.food.example").succeeds();
}

pub fn pie(name: &str, spec: &str) -> String {
    format!("{{apiVersion: food.example/v2, kind: Pie, metadata: {{name: {name}}}, spec: {{{spec}}}}}")
}

#[test]
fn a_custom_kind_is_served_by_every_server_as_soon_as_it_is_established() {
    let lab = Lab::up(&["--nodes", "0", "--control-planes", "2"]);
    define(&lab, Value::Null);
    lab.kubectl_at("apiserver-2", &["create", "-f", "-"]).input(&pie("a", "filling: plum")).succeeds();
    kubectl(&lab, "create -f -").input(&pie("b", "slices: 3")).fails_with("must be even");
    kubectl(&lab, "create -f -").input(&pie("b", "crust: thin")).fails_with(r#"unknown field "spec.crust""#);
    assert_eq!(lab.get(&["pies.v1.food.example/a"])["spec"], json!({"filling": "plum", "slices": 8}));
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    let deep = json!({"apiVersion": "food.example/v2", "kind": "Pie", "metadata": {"name": "b"}, "spec": deep});
    kubectl(&lab, "create -f -").input(&deep.to_string()).fails_with("may nest only 100 levels");
    assert!(kubectl(&lab, "explain pie.spec").succeeds().contains("slices\t<integer>"));

    let start = text(&raw(&lab, "/apis/food.example/v2/pies")[0]["metadata"]["resourceVersion"]).to_owned();
    for spec in ["filling: fig", "filling: fig, slices: 4", "filling: plum"] {
        lab.apply(&pie("a", spec));
    }
    let watch = format!(
        "/apis/food.example/v2/pies?watch=1&timeoutSeconds=1&resourceVersion={start}&fieldSelector=spec.filling=fig"
    );
    assert_eq!(
        raw(&lab, &watch).iter().map(|event| text(&event["type"])).collect::<Vec<_>>(),
        ["ADDED", "MODIFIED", "DELETED"]
    );
}

#[test]
fn a_definition_goes_only_after_its_objects() {
    let lab = Lab::without_nodes();
    define(&lab, Value::Null);
    lab.apply(&pie("plain", ""));
    lab.apply(&pie("held, finalizers: [food.example/hold]", ""));
    kubectl(&lab, "delete crd/pies.food.example --wait=false").succeeds();
    eventually_is("held", || lab.field("pies", ".items[*].metadata.name"));
    kubectl(&lab, "create -f -").input(&pie("late", "")).fails_with("is terminating");

    kubectl(&lab, r#"patch pie held --type merge -p {"metadata":{"finalizers":null}}"#).succeeds();
    eventually_is("", || lab.field("crds", ".items[*].metadata.name"));
    kubectl(&lab, "get --raw /apis/food.example/v1").fails_with("NotFound");
    define(&lab, Value::Null);
    assert_eq!(lab.field("pies", ".items").unwrap(), "[]");
}
