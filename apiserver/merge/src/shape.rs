//! What the schema says about one place in an object.

use keelson_api::schema::{Field, ListType, Schema, Type};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Default)]
pub struct Shape {
    form: Form,
    /// The field whose value this is, which carries the marks.
    field: Option<&'static Field>,
}

#[derive(Clone, Copy, Default)]
enum Form {
    /// A scalar, or a place that the schema does not know.
    #[default]
    Opaque,
    Struct(&'static Schema),
    List(&'static Type),
    Map(&'static Type),
}

/// Into which parts server-side apply divides a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parts {
    Whole,
    Fields,
    Items,
}

impl Shape {
    pub fn of(schema: &'static Schema) -> Self {
        Self { form: Form::Struct(schema), field: None }
    }

    fn typed(ty: &Type, field: Option<&'static Field>) -> Self {
        let form = match *ty {
            Type::Struct(schema) => Form::Struct(schema()),
            Type::List(item) => Form::List(item),
            Type::Map(value) => Form::Map(value),
            _ => Form::Opaque,
        };
        Self { form, field }
    }

    pub(crate) fn child(self, name: &str) -> Self {
        match self.form {
            Form::Struct(schema) => schema.field(name).map(|field| Self::typed(&field.ty, Some(field))),
            Form::Map(value) => Some(Self::typed(value, None)),
            _ => None,
        }
        .unwrap_or_default()
    }

    pub(crate) fn item(self) -> Self {
        match self.form {
            Form::List(item) => Self::typed(item, None),
            _ => Self::default(),
        }
    }

    pub(crate) fn is_struct(self) -> bool {
        matches!(self.form, Form::Struct(_))
    }

    pub(crate) fn has_strategy(self, wanted: &str) -> bool {
        self.field.and_then(|field| field.patch_strategy).is_some_and(|all| all.split(',').any(|one| one == wanted))
    }

    pub(crate) fn merge_key(self) -> Option<&'static str> {
        self.field?.merge_key
    }

    pub(crate) fn parts(self) -> Parts {
        match (self.form, self.field.and_then(|field| field.map_type), self.field.and_then(|field| field.list_type)) {
            (Form::Opaque, ..) | (_, Some("atomic"), _) | (Form::List(_), _, Some(ListType::Atomic)) => Parts::Whole,
            (Form::Struct(schema), None, _) if schema.atomic => Parts::Whole,
            (Form::Struct(_) | Form::Map(_), ..) => Parts::Fields,
            (Form::List(_), _, None) if !self.has_strategy("merge") => Parts::Whole,
            (Form::List(_), ..) => Parts::Items,
        }
    }

    /// The fields that tell this list's items apart. There are none in a set.
    pub(crate) fn keys(self) -> &'static [&'static str] {
        match self.field {
            Some(Field { list_type: Some(ListType::Map(keys)), .. }) => keys,
            Some(Field { merge_key, .. }) => merge_key.as_slice(),
            None => &[],
        }
    }

    /// The step from this list to one of its items, as `fieldsV1` spells it.
    pub(crate) fn step_to(self, item: &Value) -> String {
        if self.keys().is_empty() {
            return format!("v:{item}");
        }
        let value = |key| item.get(key).cloned().or_else(|| self.item().child(key).field?.default.map(Value::from));
        let mut keys: Map<_, _> = self.keys().iter().filter_map(|&key| Some((key.to_owned(), value(key)?))).collect();
        keys.sort_keys();
        format!("k:{}", Value::Object(keys))
    }

    /// The parts of a value, each with the step that leads to it.
    pub(crate) fn divide(self, value: &Value) -> Vec<(String, Shape, &Value)> {
        match (self.parts(), value) {
            (Parts::Fields, Value::Object(fields)) => {
                fields.iter().map(|(name, value)| (format!("f:{name}"), self.child(name), value)).collect()
            }
            (Parts::Items, Value::Array(items)) => {
                items.iter().map(|item| (self.step_to(item), self.item(), item)).collect()
            }
            _ => Vec::new(),
        }
    }
}
