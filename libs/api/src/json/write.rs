use base64::{Engine, prelude::BASE64_STANDARD};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, value::RawValue};

use crate::IntOrString;
use crate::reflect::{Struct, View};
use crate::schema::Empty;
use crate::wire::USUAL_BYTES;

/// A kind begins with its `kind` and `apiVersion`, in that order.
pub fn encode(value: &dyn Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut out, &Fields { value, outermost: true }).expect("every value has a JSON form");
    out
}

pub fn to_value(value: &dyn Struct) -> Value {
    serde_json::to_value(Fields { value, outermost: true }).expect("every value has a JSON form")
}

struct Fields<'a> {
    value: &'a dyn Struct,
    outermost: bool,
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let schema = self.value.describe();
        if schema.either {
            return chosen(self.value).serialize(out);
        }
        let mut object = out.serialize_map(None)?;
        // A StatefulSet's claim templates are the only objects that name their kind within another.
        if schema.is_kind && (self.outermost || schema.name == "PersistentVolumeClaim") {
            object.serialize_entry("kind", schema.name)?;
            object.serialize_entry("apiVersion", schema.api_version)?;
        }
        // All keys of an open struct come in order, and its one field is `metadata`.
        let rest = |is_early: bool| {
            self.value.rest().into_iter().flatten().filter(move |(key, _)| (key.as_str() < "metadata") == is_early)
        };
        rest(true).try_for_each(|(key, value)| object.serialize_entry(key, value))?;
        for (index, field) in schema.fields.iter().enumerate() {
            let view = self.value.field(index).view();
            let absent = matches!(view, View::Absent);
            let empty = if field.optional { absent } else { view.is_empty() };
            match (field.empty, view) {
                (Empty::Omit, _) if empty => {}
                (Empty::OmitZero, View::Absent) => {}
                (Empty::Keep, View::List(_) | View::Map(_) | View::Bytes(_)) if empty => {
                    object.serialize_entry(field.name, &())?;
                }
                _ => object.serialize_entry(field.name, &view)?,
            }
        }
        rest(false).try_for_each(|(key, value)| object.serialize_entry(key, value))?;
        object.end()
    }
}

/// The field that stands for an `either`: its list, else its object, else its boolean.
fn chosen(either: &dyn Struct) -> View<'_> {
    let rank = |view: &View<'_>| match view {
        View::List(list) if list.count() > 0 => Some(2),
        View::Struct(_) => Some(1),
        View::Bool(_) => Some(0),
        _ => None,
    };
    let views = (0..either.describe().fields.len()).map(|index| either.field(index).view());
    views.filter(|view| rank(view).is_some()).max_by_key(rank).unwrap_or(View::Absent)
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            View::Absent => out.serialize_unit(),
            View::String(text) | View::IntOrString(IntOrString::String(text)) => out.serialize_str(text),
            View::Bool(flag) => out.serialize_bool(*flag),
            View::Int32(number) | View::IntOrString(IntOrString::Int(number)) => out.serialize_i32(*number),
            View::Int64(number) => out.serialize_i64(*number),
            View::Float(&number) if number as i64 as f64 == number => out.serialize_i64(number as i64),
            View::Float(number) => out.serialize_f64(*number),
            View::Bytes(bytes) => out.serialize_str(&BASE64_STANDARD.encode(&bytes.0)),
            View::Time(time) => out.collect_str(time),
            View::MicroTime(time) => out.collect_str(time),
            View::Quantity(quantity) => out.collect_str(quantity),
            View::Json(raw) if raw.0.is_empty() => out.serialize_unit(),
            View::Json(raw) => match serde_json::from_slice::<&RawValue>(&raw.0) {
                Ok(json) => json.serialize(out),
                // Protobuf can carry any bytes here, and they must not break the document around them.
                Err(_) => out.serialize_str(&BASE64_STANDARD.encode(&raw.0)),
            },
            View::Struct(value) => Fields { value, outermost: false }.serialize(out),
            View::List(list) => out.collect_seq((0..list.count()).map(|index| list.item(index).view())),
            View::Map(map) => out.collect_map(map.entries().map(|(key, value)| (key, value.view()))),
        }
    }
}
