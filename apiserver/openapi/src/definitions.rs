//! Each struct as a JSON schema.

use std::collections::HashMap;

use keelson_api::Message;
use keelson_api::meta::{ListMeta, ObjectMeta};
use keelson_api::schema::{Field, ListType, Schema, Type};
use serde_json::{Map, Value, json};

use crate::{Body, Dialect, Route, group_version_kind};

const DESCRIPTIONS: &str = include_str!(concat!(env!("OUT_DIR"), "/descriptions.json"));
/// The fields that all kinds have are described as this one's are.
const ANY_KIND: &str = "io.k8s.api.core.v1.ConfigMap";
const MACHINERY: &str = "io.k8s.apimachinery.pkg";

/// The definitions that have been referred to so far.
pub struct Definitions {
    pub dialect: Dialect,
    pub all: Map<String, Value>,
    descriptions: HashMap<String, String>,
}

fn name_of(schema: &Schema) -> String {
    let (group, version) = (schema.module.split('_').next(), schema.api_version.rsplit('/').next());
    let home = match schema.module {
        "meta" => "io.k8s.apimachinery.pkg.apis",
        "apiextensions" => "io.k8s.apiextensions-apiserver.pkg.apis",
        "apiregistration" => "io.k8s.kube-aggregator.pkg.apis",
        _ => "io.k8s.api",
    };
    format!("{home}.{}.{}.{}", group.unwrap_or_default(), version.unwrap_or_default(), schema.name)
}

/// `kind` is the route's, or that of its list.
fn name_in(route: &Route, kind: &str) -> String {
    let home = match &route.body {
        Body::BuiltIn(schema) => name_of(schema).rsplit_once('.').unwrap_or_default().0.to_owned(),
        Body::Custom(_) => route.kind.group.rsplit('.').chain([route.kind.version]).collect::<Vec<_>>().join("."),
    };
    format!("{home}.{kind}")
}

impl Definitions {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, all: Map::new(), descriptions: serde_json::from_str(DESCRIPTIONS).expect("the build wrote it") }
    }

    /// A reference to `name`, which `define` makes if it is new.
    fn refer(&mut self, name: String, define: impl FnOnce(&mut Self, &str) -> Value) -> Value {
        if !self.all.contains_key(&name) {
            // Types refer to one another in circles.
            self.all.insert(name.clone(), Value::Null);
            let mut definition = define(self, &name);
            self.describe(&mut definition, &name);
            self.all.insert(name.clone(), definition);
        }
        let folder = if self.dialect == Dialect::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{folder}/{name}")})
    }

    fn describe(&self, schema: &mut Value, key: &str) {
        if let Some(description) = self.descriptions.get(key) {
            schema["description"] = description.as_str().into();
        }
    }

    pub fn of_struct(&mut self, schema: &Schema) -> Value {
        self.refer(name_of(schema), |this, name| {
            // It is an object, a list or a boolean.
            if schema.either {
                return json!({});
            }
            let mut definition = json!({"type": "object"});
            if schema.is_kind {
                this.mark_kind(&mut definition, schema.api_version, schema.name);
            }
            for field in schema.fields {
                definition["properties"][field.name] = this.of_field(field, name);
            }
            let required: Vec<_> =
                schema.fields.iter().filter(|field| field.required).map(|field| field.name).collect();
            if !required.is_empty() {
                definition["required"] = required.into();
            }
            if schema.atomic {
                definition["x-kubernetes-map-type"] = "atomic".into();
            }
            definition
        })
    }

    pub fn of_body(&mut self, route: &Route) -> Value {
        match &route.body {
            Body::BuiltIn(schema) => self.of_struct(schema),
            Body::Custom(schema) => self.refer(name_in(route, route.kind.kind), |this, _| {
                let mut definition = schema.clone();
                this.mark_kind(&mut definition, &route.kind.api_version(), route.kind.kind);
                match definition.as_object_mut() {
                    Some(open) if schema["properties"].is_null() => _ = open.remove("properties"),
                    _ => definition["properties"]["metadata"] = this.of_metadata(),
                }
                definition
            }),
        }
    }

    fn of_metadata(&mut self) -> Value {
        let reference = self.of_struct(ObjectMeta::schema());
        let mut schema = if self.dialect == Dialect::V3 { json!({"allOf": [reference]}) } else { reference };
        self.describe(&mut schema, &format!("{ANY_KIND}/metadata"));
        schema
    }

    pub fn of_list(&mut self, route: &Route) -> Value {
        self.refer(name_in(route, &route.list_kind), |this, _| {
            let mut definition = json!({"type": "object", "required": ["items"]});
            this.mark_kind(&mut definition, &route.kind.api_version(), &route.list_kind);
            definition["properties"]["metadata"] = this.of_struct(ListMeta::schema());
            definition["properties"]["items"] = json!({"type": "array", "items": this.of_body(route)});
            definition
        })
    }

    fn mark_kind(&self, definition: &mut Value, api_version: &str, kind: &str) {
        definition["x-kubernetes-group-version-kind"] = json!([group_version_kind(api_version, kind)]);
        for field in ["apiVersion", "kind"] {
            definition["properties"][field] = json!({"type": "string"});
            self.describe(&mut definition["properties"][field], &format!("{ANY_KIND}/{field}"));
        }
    }

    fn of_field(&mut self, field: &Field, parent: &str) -> Value {
        let mut schema = self.of_type(&field.ty);
        // OpenAPI 3 ignores whatever stands beside a reference.
        if self.dialect == Dialect::V3 && schema.get("$ref").is_some() {
            schema = json!({"allOf": [schema]});
        }
        self.describe(&mut schema, &format!("{parent}/{}", field.name));
        let (list_type, keys) = match field.list_type {
            None => (None, None),
            Some(ListType::Atomic) => (Some("atomic"), None),
            Some(ListType::Set) => (Some("set"), None),
            Some(ListType::Map(keys)) => (Some("map"), Some(keys)),
        };
        let default = field.default.filter(|_| self.dialect == Dialect::V3);
        for (key, value) in [
            ("default", default.map_or(Value::Null, |text| serde_json::from_str(text).unwrap_or_else(|_| text.into()))),
            ("x-kubernetes-patch-strategy", json!(field.patch_strategy)),
            ("x-kubernetes-patch-merge-key", json!(field.merge_key)),
            ("x-kubernetes-list-type", json!(list_type)),
            ("x-kubernetes-list-map-keys", json!(keys)),
            ("x-kubernetes-map-type", json!(field.map_type)),
        ] {
            if !value.is_null() {
                schema[key] = value;
            }
        }
        if !field.values.is_empty() {
            let holder = if matches!(field.ty, Type::List(_)) { &mut schema["items"] } else { &mut schema };
            holder["enum"] = json!(field.values);
        }
        schema
    }

    fn of_type(&mut self, ty: &Type) -> Value {
        let plain = |ty: &str, format: &str| json!({"type": ty, "format": format});
        let dialect = self.dialect;
        let text_or = |number: &str| match dialect {
            Dialect::V2 => json!({"type": "string"}),
            Dialect::V3 => json!({"oneOf": [{"type": "string"}, {"type": number}]}),
        };
        let mut named = |name: &str, definition: Value| self.refer(format!("{MACHINERY}.{name}"), |_, _| definition);
        match ty {
            Type::String => json!({"type": "string"}),
            Type::Bool => json!({"type": "boolean"}),
            Type::Int32 => plain("integer", "int32"),
            Type::Int64 => plain("integer", "int64"),
            Type::Float => plain("number", "double"),
            Type::Bytes => plain("string", "byte"),
            Type::Time => named("apis.meta.v1.Time", plain("string", "date-time")),
            Type::MicroTime => named("apis.meta.v1.MicroTime", plain("string", "date-time")),
            Type::Quantity => named("api.resource.Quantity", text_or("number")),
            Type::IntOrString => {
                let mut definition = text_or("integer");
                definition["format"] = "int-or-string".into();
                named("util.intstr.IntOrString", definition)
            }
            Type::Json if dialect == Dialect::V2 => named("runtime.RawExtension", json!({})),
            Type::Json => named("runtime.RawExtension", json!({"type": "object"})),
            Type::Struct(schema) => self.of_struct(schema()),
            Type::List(item) => json!({"type": "array", "items": self.of_type(item)}),
            Type::Map(item) => json!({"type": "object", "additionalProperties": self.of_type(item)}),
        }
    }
}
