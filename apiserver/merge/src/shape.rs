//! What the schema says about one place in an object.

use std::collections::BTreeMap;

use keelson_api::schema::{Field, ListType, Schema, Type};
use serde_json::{Map, Value};

#[derive(Clone, Copy, Default)]
pub struct Shape<'a> {
    form: Form<'a>,
    /// The field whose value this is, which carries the marks.
    field: Option<&'static Field>,
}

#[derive(Clone, Copy, Default)]
enum Form<'a> {
    /// A scalar, or a place that the schema does not know.
    #[default]
    Opaque,
    Struct(&'static Schema),
    List(&'static Type),
    Map(&'static Type),
    Outlined(&'a Outline),
}

/// The shape of a kind that is defined at run time.
pub enum Outline {
    /// It is owned whole.
    Whole,
    /// An object here divides into its keys, and anything else is owned whole.
    Free,
    BuiltIn(&'static Schema),
    Object {
        fields: BTreeMap<String, Outline>,
        others: Box<Outline>,
    },
    /// Each key comes with its default. A list without keys is a set.
    List {
        item: Box<Outline>,
        keys: Vec<(String, Option<Value>)>,
    },
}

/// Into which parts server-side apply divides a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parts {
    Whole,
    Fields,
    Items,
}

impl Outline {
    pub fn shape(&self) -> Shape<'_> {
        match self {
            Self::BuiltIn(schema) => Shape::of(schema),
            _ => Shape { form: Form::Outlined(self), field: None },
        }
    }
}

impl<'a> Shape<'a> {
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
            Form::Outlined(free @ Outline::Free) => Some(free.shape()),
            Form::Outlined(Outline::Object { fields, others }) => Some(fields.get(name).unwrap_or(others).shape()),
            _ => None,
        }
        .unwrap_or_default()
    }

    pub(crate) fn item(self) -> Self {
        match self.form {
            Form::List(item) => Self::typed(item, None),
            Form::Outlined(Outline::List { item, .. }) => item.shape(),
            _ => Self::default(),
        }
    }

    /// Whether the step leads to a field that the schema names, and not to an item or a map's key.
    pub(crate) fn declares(self, step: &str) -> bool {
        match self.form {
            Form::Outlined(Outline::Object { fields, .. }) => fields.contains_key(&step[2..]),
            form => matches!(form, Form::Struct(_)),
        }
    }

    pub(crate) fn has_strategy(self, wanted: &str) -> bool {
        self.field.and_then(|field| field.patch_strategy).is_some_and(|all| all.split(',').any(|one| one == wanted))
    }

    pub(crate) fn merge_key(self) -> Option<&'static str> {
        self.field?.merge_key
    }

    pub(crate) fn parts(self, value: &Value) -> Parts {
        match (self.form, self.field.and_then(|field| field.map_type), self.field.and_then(|field| field.list_type)) {
            (Form::Opaque, ..) | (_, Some("atomic"), _) | (Form::List(_), _, Some(ListType::Atomic)) => Parts::Whole,
            (Form::Struct(schema), None, _) if schema.atomic || schema.either => Parts::Whole,
            (Form::Struct(_) | Form::Map(_) | Form::Outlined(Outline::Object { .. }), ..) => Parts::Fields,
            (Form::List(_), _, None) if !self.has_strategy("merge") => Parts::Whole,
            (Form::List(_) | Form::Outlined(Outline::List { .. }), ..) => Parts::Items,
            (Form::Outlined(Outline::Free), ..) if value.is_object() => Parts::Fields,
            (Form::Outlined(_), ..) => Parts::Whole,
        }
    }

    /// The fields that tell this list's items apart, each with its default. There are none in a set.
    pub(crate) fn keys(self) -> Vec<(&'a str, Option<Value>)> {
        let names = match (self.form, self.field) {
            (Form::Outlined(Outline::List { keys, .. }), _) => {
                return keys.iter().map(|(key, default)| (key.as_str(), default.clone())).collect();
            }
            (_, Some(Field { list_type: Some(ListType::Map(keys)), .. })) => keys,
            (_, Some(Field { merge_key, .. })) => merge_key.as_slice(),
            (_, None) => &[],
        };
        let default = |key| self.item().child(key).field?.default.map(Value::from);
        names.iter().map(|&key| (key, default(key))).collect()
    }

    /// The step from this list to one of its items, as `fieldsV1` spells it.
    pub(crate) fn step_to(self, item: &Value) -> String {
        let keys = self.keys();
        if keys.is_empty() {
            return format!("v:{item}");
        }
        let entry = |(key, default): (&str, _)| Some((key.to_owned(), item.get(key).cloned().or(default)?));
        let mut keys: Map<_, _> = keys.into_iter().filter_map(entry).collect();
        keys.sort_keys();
        format!("k:{}", Value::Object(keys))
    }

    /// The parts of a value, each with the step that leads to it.
    pub(crate) fn divide(self, value: &Value) -> Vec<(String, Self, &Value)> {
        match (self.parts(value), value) {
            (Parts::Fields, Value::Object(fields)) => {
                fields.iter().map(|(name, value)| (["f:", name].concat(), self.child(name), value)).collect()
            }
            (Parts::Items, Value::Array(items)) => {
                items.iter().map(|item| (self.step_to(item), self.item(), item)).collect()
            }
            _ => Vec::new(),
        }
    }
}
