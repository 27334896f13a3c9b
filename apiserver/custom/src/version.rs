//! One version of a definition, as a kind.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use keelson_api::apiextensions::*;
use keelson_api::meta::TableColumnDefinition;
use keelson_api::schema::Schema;
use keelson_api::{Message, Object, ResourceType, names};
use keelson_kinds::table::{self, age};
use keelson_kinds::{At, Fault, Info, Kind, Part, Problem, View, metadata, typed, typed_mut};
use keelson_merge::{Outline, Shape, depth_of};
use serde_json::{Map, Value};

use crate::path::JsonPath;
use crate::scale::Scaling;
use crate::schema::{BUDGET, Node, Pruned};
use crate::{Custom, MAX_DEPTH, intern, path, publish};

pub struct Version {
    pub is_served: bool,
    pub is_storage: bool,
    /// All that the definition states for it, but the schema.
    stated: CustomResourceDefinitionVersion,
    resource: &'static ResourceType,
    list_kind: String,
    info: Info,
    /// As protobuf, which is small. Most versions of most definitions are never used, and so never compiled.
    source: Box<[u8]>,
    compiled: OnceLock<(Node, Outline)>,
    scaling: Option<Arc<Scaling>>,
    selectable: Vec<Vec<String>>,
    columns: Vec<(TableColumnDefinition, Option<JsonPath>)>,
}

impl Version {
    /// It goes by the names that were accepted.
    pub fn new(definition: &CustomResourceDefinition, version: &CustomResourceDefinitionVersion) -> Self {
        let (spec, names) = (&definition.spec, &definition.status.accepted_names);
        let resource = intern::resource(ResourceType {
            group: intern::text(&spec.group),
            version: intern::text(&version.name),
            kind: intern::text(&names.kind),
            plural: intern::text(&names.plural),
            namespaced: spec.scope == "Namespaced",
        });
        let subresources = version.subresources.as_deref().cloned().unwrap_or_default();
        let selectable = version.selectable_fields.iter().map(|field| &field.json_path);
        let deprecation = || {
            let usual = || format!("{} {} is deprecated", resource.api_version(), resource.kind);
            intern::text(&version.deprecation_warning.clone().unwrap_or_else(usual))
        };
        let mut schema = crate::definition::schema_of(version).cloned().unwrap_or_default();
        if spec.preserve_unknown_fields {
            schema.x_kubernetes_preserve_unknown_fields = Some(true);
        }
        Self {
            is_served: version.served,
            is_storage: version.storage,
            stated: CustomResourceDefinitionVersion { schema: None, ..version.clone() },
            resource,
            list_kind: names.list_kind.clone(),
            info: Info {
                singular: Some(intern::text(&names.singular)),
                short_names: intern::texts(&names.short_names),
                categories: intern::texts(&names.categories),
                parts: if subresources.status.is_some() { &[Part::Status] } else { &[] },
                fields: intern::texts(selectable.clone().map(|path| path.trim_start_matches('.'))),
                has_generation: true,
                update_needs_version: true,
                deprecation: version.deprecated.then(deprecation),
                is_custom: true,
                stored_as_json: true,
                ..Info::PLAIN
            },
            source: schema.to_protobuf().into(),
            compiled: OnceLock::new(),
            scaling: subresources.scale.map(|paths| Arc::new(Scaling::new(&paths, resource))),
            selectable: selectable.map(|text| path::names(text).unwrap_or_default()).collect(),
            columns: columns(&version.additional_printer_columns),
        }
    }

    fn source(&self) -> JSONSchemaProps {
        JSONSchemaProps::from_protobuf(&self.source).expect("it was encoded here")
    }

    fn compiled(&self) -> &(Node, Outline) {
        self.compiled.get_or_init(|| {
            let node = Node::new(self.source(), true);
            let outline = node.outline();
            (node, outline)
        })
    }

    fn has_status(&self) -> bool {
        !self.info.parts.is_empty()
    }

    /// A rule may count on what the schema promises, so none runs after such a promise is broken.
    fn validate_rules(&self, whole: &Value, old: Option<&Value>, at: At<'_>) {
        use Problem::*;
        let node = &self.compiled().0;
        if node.has_rules() && at.has_any(&[Unsupported, Required, TooLong, TooMany, WrongType]) {
            let detail = "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation";
            return at.report(Invalid, None, detail);
        }
        node.run_rules(whole, old, at, &mut { BUDGET });
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        (self.resource, &self.stated, &self.source) == (other.resource, &other.stated, &other.source)
    }
}

fn columns(stated: &[CustomResourceColumnDefinition]) -> Vec<(TableColumnDefinition, Option<JsonPath>)> {
    if stated.is_empty() {
        return vec![(table::AGE.typed("date", "").definition(), JsonPath::parse(".metadata.creationTimestamp"))];
    }
    let column = |column: &CustomResourceColumnDefinition| {
        let CustomResourceColumnDefinition { name, r#type, format, description, priority, json_path } = column.clone();
        (TableColumnDefinition { name, r#type, format, description, priority }, JsonPath::parse(&json_path))
    };
    stated.iter().map(column).collect()
}

fn cell(column: &str, found: &Value, now: Timestamp) -> Option<Value> {
    Some(match (column, found) {
        (_, Value::Null) => return None,
        ("integer", _) => found.as_i64().or(found.as_f64().map(|number| number as i64))?.into(),
        ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) | ("string", Value::String(_)) => found.clone(),
        ("string", _) => found.to_string().into(),
        ("date", Value::String(text)) => {
            text.parse::<Timestamp>().map_or("<invalid>".to_owned(), |time| age(Some(time.into()), now)).into()
        }
        _ => return None,
    })
}

fn take_status(rest: &mut Map<String, Value>, status: Option<&Value>) {
    match status {
        Some(status) => rest.insert("status".to_owned(), status.clone()),
        None => rest.remove("status"),
    };
}

impl Kind for Version {
    fn resource(&self) -> &'static ResourceType {
        self.resource
    }

    fn info(&self) -> &Info {
        &self.info
    }

    fn list_kind(&self) -> String {
        self.list_kind.clone()
    }

    fn schema(&self) -> &'static Schema {
        Custom::schema()
    }

    fn open_schema(&self, is_v2: bool) -> Option<Value> {
        Some(publish::schema(&self.source(), is_v2))
    }

    fn shape(&self) -> Shape<'_> {
        self.compiled().1.shape()
    }

    fn views(&self) -> Vec<Arc<dyn View>> {
        self.scaling.iter().map(|scaling| scaling.clone() as _).collect()
    }

    fn blank(&self) -> Box<dyn Object> {
        let head = [("apiVersion", self.resource.api_version()), ("kind", self.resource.kind.to_owned())];
        Box::new(Custom {
            rest: head.into_iter().map(|(key, text)| (key.to_owned(), text.into())).collect(),
            ..Custom::default()
        })
    }

    fn copy(&self, object: &dyn Object) -> Box<dyn Object> {
        Box::new(typed::<Custom>(object).clone())
    }

    fn same(&self, one: &dyn Object, other: &dyn Object) -> bool {
        typed::<Custom>(one) == typed(other)
    }

    fn prune(&self, object: &mut dyn Object) -> Result<Vec<String>, String> {
        if typed::<Custom>(object).rest.values().any(|value| depth_of(value) >= MAX_DEPTH) {
            return Err(format!("a custom object may nest only {MAX_DEPTH} levels deep"));
        }
        let mut found = Pruned::default();
        At::collect(|at| self.compiled().0.prune_fields(&mut typed_mut::<Custom>(object).rest, false, at, &mut found));
        found.error.map_or(Ok(found.unknown), Err)
    }

    fn fill_defaults(&self, object: &mut dyn Object) {
        self.compiled().0.fill_fields(&mut typed_mut::<Custom>(object).rest);
    }

    fn prepare(&self, object: &mut dyn Object, old: Option<&dyn Object>, part: Part) {
        let (object, old) = (typed_mut::<Custom>(object), old.map(typed::<Custom>));
        if self.has_status() && part == Part::Main {
            take_status(&mut object.rest, old.and_then(|old| old.rest.get("status")));
        }
        let Some(old) = old else { return object.metadata.generation = 1 };
        if part == Part::Status {
            let mut sent = std::mem::replace(object, old.clone());
            object.metadata.managed_fields = std::mem::take(&mut sent.metadata.managed_fields);
            return take_status(&mut object.rest, sent.rest.get("status"));
        }
        metadata::inherit(&mut object.metadata, &old.metadata);
        object.metadata.generation = old.metadata.generation.saturating_add((object.rest != old.rest).into());
    }

    fn validate(&self, object: &dyn Object, old: Option<&dyn Object>, part: Part) -> Vec<Fault> {
        let (object, old, node) = (typed::<Custom>(object), old.map(typed::<Custom>), &self.compiled().0);
        let (whole, before) = (object.visible(), old.map(Custom::visible));
        let mut faults = At::collect(|at| {
            if object.text("kind") != self.resource.kind {
                return at.field("kind").invalid(object.text("kind"), &format!("must be {}", self.resource.kind));
            }
            metadata::validate(&object.metadata, names::dns_subdomain, at.field("metadata"));
            old.iter().for_each(|old| metadata::validate_update(&object.metadata, &old.metadata, at.field("metadata")));
            if part == Part::Main {
                node.validate(&whole, before.as_ref(), at);
                node.validate_embedded(&whole, at);
            } else if let Some((node, status)) = node.child("status").zip(whole.get("status")) {
                node.validate(status, old.and_then(|old| old.rest.get("status")), at.field("status"));
            }
            self.scaling.iter().for_each(|scaling| scaling.check(object, part, at));
            // Repeated items that were stored under a laxer schema do not block every update.
            if before.iter().all(|before| At::collect(|at| node.validate_lists(before, at)).is_empty()) {
                node.validate_lists(&whole, at);
            }
            self.validate_rules(&whole, before.as_ref(), at);
        });
        // Clients know the object's root by this name.
        faults.iter_mut().for_each(|fault| keelson_kinds::or(&mut fault.field, "<nil>"));
        faults
    }

    fn warnings(&self, object: &dyn Object, old: Option<&dyn Object>) -> Vec<String> {
        let is_new = |name: &&String| old.is_none_or(|old| !old.metadata().has_finalizer(name));
        let unqualified = object.metadata().finalizers.iter().filter(|name| metadata::finalizer_name(name).is_err());
        let warning = |name| format!("metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name");
        unqualified.filter(is_new).map(warning).collect()
    }

    fn grace_period(&self, _object: &dyn Object, _requested: Option<i64>) -> Option<i64> {
        None
    }

    fn begin_deletion(&self, _object: &mut dyn Object) {}

    fn is_held(&self, object: &dyn Object) -> bool {
        !object.metadata().finalizers.is_empty()
    }

    fn fields(&self, object: &dyn Object) -> Vec<String> {
        let text = |path: &Vec<String>| match typed::<Custom>(object).get(path) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        self.selectable.iter().map(text).collect()
    }

    fn columns(&self) -> Vec<TableColumnDefinition> {
        [table::NAME.definition()].into_iter().chain(self.columns.iter().map(|(column, _)| column.clone())).collect()
    }

    fn row(&self, object: &dyn Object, now: Timestamp) -> Vec<Value> {
        let whole = typed::<Custom>(object).to_value();
        let cells = self.columns.iter().map(|(column, path)| cell(&column.r#type, path.as_ref()?.first(&whole)?, now));
        [object.metadata().name.as_str().into()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
    }
}

#[cfg(test)]
mod tests;
