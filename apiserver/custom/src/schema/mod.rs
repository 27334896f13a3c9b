//! A definition's OpenAPI schema, made ready to prune, default and validate objects.

mod format;
mod keys;
mod rules;
mod tidy;
mod validate;

use std::collections::BTreeMap;

use keelson_api::apiextensions::JSONSchemaProps;
use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, RawJson};
use keelson_cel::Pattern;
use keelson_merge::Outline;
use serde_json::Value;

pub use rules::{BUDGET, compile, compile_message, scope};
pub use tidy::Pruned;

/// What every resource has, whatever its schema says.
const HEAD: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Default)]
pub struct Node {
    /// The plain keywords. Whatever holds a schema, a value or prose has been moved out of it.
    own: JSONSchemaProps,
    default: Option<Value>,
    allowed: Vec<Value>,
    pattern: Option<Pattern>,
    format: Option<fn(&str) -> bool>,
    /// The root, or an embedded resource.
    is_resource: bool,
    properties: BTreeMap<String, Node>,
    /// For the keys that `properties` does not name.
    values: Option<Box<Node>>,
    items: Option<Box<Node>>,
    all_of: Vec<Node>,
    any_of: Vec<Node>,
    one_of: Vec<Node>,
    not: Option<Box<Node>>,
    rules: Vec<rules::Rule>,
    /// Whether this node or one below it has rules.
    has_rules: bool,
}

pub fn items_of(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    schema.items.as_ref()?.schema.as_deref()
}

pub fn values_of(schema: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    schema.additional_properties.as_ref()?.schema.as_deref()
}

impl Node {
    pub fn new(schema: JSONSchemaProps, is_root: bool) -> Self {
        let is_resource = is_root || schema.x_kubernetes_embedded_resource;
        let rules = rules::of(&schema, is_resource);
        let mut own = JSONSchemaProps { description: String::new(), x_kubernetes_validations: Vec::new(), ..schema };
        let node = |schema| Self::new(schema, false);
        let boxed = |schema: Box<JSONSchemaProps>| Box::new(node(*schema));
        let nodes = |schemas: &mut Vec<_>| std::mem::take(schemas).into_iter().map(node).collect();
        let mut this = Self {
            default: own.default.take().map(|raw| raw.to_value()).filter(|value| !value.is_null()),
            allowed: std::mem::take(&mut own.r#enum).iter().map(RawJson::to_value).collect(),
            pattern: Some(&own.pattern).filter(|text| !text.is_empty()).and_then(|text| Pattern::new(text).ok()),
            format: format::named(&own.format),
            is_resource,
            properties: std::mem::take(&mut own.properties).into_iter().map(|(name, one)| (name, node(one))).collect(),
            values: own
                .additional_properties
                .as_mut()
                .map(|values| values.schema.take().map(boxed).unwrap_or_default()),
            items: own.items.take().and_then(|items| items.schema).map(boxed),
            all_of: nodes(&mut own.all_of),
            any_of: nodes(&mut own.any_of),
            one_of: nodes(&mut own.one_of),
            not: own.not.take().map(boxed),
            has_rules: false,
            rules,
            own,
        };
        let mut below = this.properties.values().chain(this.values.as_deref()).chain(this.items.as_deref());
        this.has_rules = !this.rules.is_empty() || below.any(|node| node.has_rules);
        this
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.values.as_deref())
    }

    fn keeps_unknown(&self) -> bool {
        self.own.x_kubernetes_preserve_unknown_fields == Some(true)
    }

    fn list_type(&self) -> &str {
        self.own.x_kubernetes_list_type.as_deref().unwrap_or("atomic")
    }

    /// How server-side apply divides a value.
    pub fn outline(&self) -> Outline {
        match (self.own.r#type.as_str(), self.items.as_deref()) {
            _ if self.own.x_kubernetes_map_type.as_deref() == Some("atomic") => Outline::Whole,
            ("array", Some(item)) if self.list_type() != "atomic" => {
                let with_default = |key: &String| (key.clone(), item.child(key).and_then(|node| node.default.clone()));
                let keys = self.own.x_kubernetes_list_map_keys.iter().map(with_default).collect();
                Outline::List { item: item.outline().into(), keys }
            }
            ("object", _) => {
                let mut fields: BTreeMap<_, _> =
                    self.properties.iter().map(|(name, node)| (name.clone(), node.outline())).collect();
                if self.is_resource {
                    fields.extend(HEAD.map(|name| (name.to_owned(), Outline::Whole)));
                    fields.insert("metadata".to_owned(), Outline::BuiltIn(ObjectMeta::schema()));
                }
                Outline::Object {
                    fields,
                    others: self.values.as_ref().map_or(Outline::Free, |node| node.outline()).into(),
                }
            }
            ("", _) if !self.own.x_kubernetes_int_or_string => Outline::Free,
            _ => Outline::Whole,
        }
    }
}
