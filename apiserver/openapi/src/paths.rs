//! Each verb of each route as an operation.

use keelson_api::Message;
use keelson_api::meta::{DeleteOptions, Status};
use keelson_api::wire::{JSON, PROTOBUF};
use serde_json::{Map, Value, json};

use crate::definitions::Definitions;
use crate::{Dialect, Route, group_version_kind};

const MEDIA_TYPES: &[&str] = &[JSON, "application/yaml", PROTOBUF];

/// Names and types.
type Parameters = &'static [(&'static str, &'static str)];

const SELECTING: Parameters = &[
    ("labelSelector", "string"),
    ("fieldSelector", "string"),
    ("limit", "integer"),
    ("continue", "string"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
];
const WATCHING: Parameters = &[
    ("watch", "boolean"),
    ("allowWatchBookmarks", "boolean"),
    ("sendInitialEvents", "boolean"),
    ("timeoutSeconds", "integer"),
];
const WRITING: Parameters = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const FORCING: Parameters = &[("force", "boolean")];
const DELETING: Parameters = &[
    ("dryRun", "string"),
    ("gracePeriodSeconds", "integer"),
    ("orphanDependents", "boolean"),
    ("propagationPolicy", "string"),
];

pub fn describe(routes: &[Route], definitions: &mut Definitions) -> Value {
    let mut paths = json!({});
    for route in routes {
        // A watch is a list with a parameter.
        for &verb in route.verbs.iter().filter(|verb| **verb != "watch") {
            let is_named = !route.subresource.is_empty() || !["create", "list", "deletecollection"].contains(&verb);
            let everywhere = (verb == "list" && route.resource.namespaced).then_some(false);
            for in_namespace in everywhere.into_iter().chain([route.resource.namespaced]) {
                let (namespace, name) =
                    (in_namespace.then_some("namespaces/{namespace}"), is_named.then_some("{name}"));
                let subresource = Some(route.subresource).filter(|name| !name.is_empty());
                let steps: Vec<_> =
                    [namespace, Some(route.resource.plural), name, subresource].into_iter().flatten().collect();
                let item = &mut paths[format!("/{}/{}", route.root(), steps.join("/"))];

                let variables =
                    [("namespace", in_namespace), ("name", is_named)].into_iter().filter(|(_, is_there)| *is_there);
                item["parameters"] =
                    variables.map(|(name, _)| parameter(definitions.dialect, "path", name, "string")).collect();
                let (method, operation) = operation(route, verb, definitions);
                item[method] = operation;
            }
        }
    }
    paths
}

fn operation(route: &Route, verb: &str, definitions: &mut Definitions) -> (&'static str, Value) {
    let object = definitions.of_body(route);
    let mut deleting =
        || (Some(definitions.of_struct(DeleteOptions::schema())), definitions.of_struct(Status::schema()));
    let (method, parameters, (body, answer)): (_, &[Parameters], _) = match verb {
        "create" => ("post", &[WRITING], (Some(object.clone()), object)),
        "update" => ("put", &[WRITING], (Some(object.clone()), object)),
        "patch" => ("patch", &[WRITING, FORCING], (Some(json!({"type": "object"})), object)),
        "delete" => ("delete", &[DELETING], deleting()),
        "deletecollection" => ("delete", &[DELETING, SELECTING], deleting()),
        "list" => ("get", &[SELECTING, WATCHING], (None, definitions.of_list(route))),
        _ => ("get", &[], (None, object)),
    };
    let (dialect, accepted) = (definitions.dialect, if verb == "patch" { route.patch_types } else { MEDIA_TYPES });
    let mut parameters: Vec<_> =
        parameters.concat().into_iter().map(|(name, ty)| parameter(dialect, "query", name, ty)).collect();
    let mut operation = match dialect {
        Dialect::V2 => {
            parameters.extend(body.map(|schema| json!({"name": "body", "in": "body", "schema": schema})));
            json!({"consumes": accepted, "produces": MEDIA_TYPES, "responses": {"200": {"description": "OK", "schema": answer}}})
        }
        Dialect::V3 => {
            let mut operation =
                json!({"responses": {"200": {"description": "OK", "content": content(MEDIA_TYPES, &answer)}}});
            if let Some(schema) = body {
                operation["requestBody"] = json!({"content": content(accepted, &schema)});
            }
            operation
        }
    };
    operation["parameters"] = parameters.into();
    operation["x-kubernetes-action"] = if ["create", "update"].contains(&verb) { method } else { verb }.into();
    operation["x-kubernetes-group-version-kind"] = group_version_kind(&route.kind.api_version(), route.kind.kind);
    (method, operation)
}

fn parameter(dialect: Dialect, place: &str, name: &str, ty: &str) -> Value {
    let mut parameter = json!({"name": name, "in": place, "required": place == "path"});
    let holder = if dialect == Dialect::V2 { &mut parameter } else { &mut parameter["schema"] };
    holder["type"] = ty.into();
    parameter
}

fn content(media_types: &[&str], schema: &Value) -> Map<String, Value> {
    media_types.iter().map(|&media_type| (media_type.to_owned(), json!({"schema": schema}))).collect()
}
