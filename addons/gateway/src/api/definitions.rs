//! The CustomResourceDefinitions that are installed where the official ones are absent.

use keelson_api::Message;
use keelson_api::apiextensions::CustomResourceDefinition;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{ClassSpec, GatewaySpec, GrantSpec, GrpcMatch, HttpMatch, Kind, RouteSpec};

pub const HOSTNAME: &str = r"^(\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)*$";

pub fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

pub fn definitions() -> [CustomResourceDefinition; 5] {
    let condition = |name| (name, format!(r#".status.conditions[?(@.type=="{name}")].status"#));
    let (class, address) =
        (("Class", ".spec.gatewayClassName".into()), ("Address", ".status.addresses[*].value".into()));
    let hostnames = [("Hostnames", ".spec.hostnames".to_owned())];
    [
        define::<ClassSpec>(
            Kind::GatewayClass,
            &["gc"],
            &[("Controller", ".spec.controllerName".into()), condition("Accepted")],
        ),
        define::<GatewaySpec>(Kind::Gateway, &["gtw"], &[class, address, condition("Programmed")]),
        define::<RouteSpec<HttpMatch>>(Kind::HttpRoute, &[], &hostnames),
        define::<RouteSpec<GrpcMatch>>(Kind::GrpcRoute, &[], &hostnames),
        define::<GrantSpec>(Kind::ReferenceGrant, &["refgrant"], &[]),
    ]
}

fn define<S: JsonSchema>(kind: Kind, short_names: &[&str], columns: &[(&str, String)]) -> CustomResourceDefinition {
    let resource = kind.resource();
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema =
        json!({"type": "object", "required": ["spec"], "properties": {"spec": schema_of::<S>(), "status": status}});
    let columns = columns.iter().map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path}));
    let columns = Vec::from_iter(
        columns.chain([json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})]),
    );
    let names = if kind == Kind::GrpcRoute { &["v1"][..] } else { &["v1", "v1beta1"] };
    let versions = names.iter().map(|name| {
        json!({
            "name": name, "served": true, "storage": *name == resource.version, "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}}, "additionalPrinterColumns": columns,
        })
    });
    let definition = json!({
        "metadata": {
            "name": resource.to_string(),
            "annotations": {"api-approved.kubernetes.io": "unapproved, written for keelson's gateway"},
        },
        "spec": {
            "group": resource.group,
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": short_names, "categories": ["gateway-api"]},
            "versions": Vec::from_iter(versions),
        },
    });
    CustomResourceDefinition::from_value(&definition).expect("it is a definition")
}

fn schema_of<S: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    // An absent field is what Rust calls `None`, and the API server knows no unsigned formats.
    let simplify = RecursiveTransform(|schema: &mut Schema| {
        ["nullable", "format", "title"].into_iter().for_each(|key| _ = schema.remove(key));
        if schema.get("default").is_some_and(Value::is_null) {
            schema.remove("default");
        }
    });
    settings.with_transform(simplify).into_generator().into_root_schema_for::<S>().into()
}
