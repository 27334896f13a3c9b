//! Values from JSON, and back to JSON and text.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use serde_json::Value as Json;

use super::{List, Map, Value};
use crate::cost::{Meter, VALUE_WORK};
use crate::declared::{DYNAMIC, Declared, Form, Identity};
use crate::error::{Outcome, failed};
use crate::time;
use crate::types::Kind;

/// The value of a variable.
pub fn bind<'a>(name: &str, json: Option<&'a Json>, declared: &'a Declared, meter: &Meter) -> Outcome<Value<'a>> {
    match (json, &*declared.form) {
        (Some(json), _) => read(json, declared, meter),
        (None, Form::Optional(_)) => Ok(Value::Optional(None)),
        (None, _) => Err(failed(format!("no such attribute(s): {name}"))),
    }
}

/// Reads the top level only. What lies below is read when an expression gets there.
pub fn read<'a>(json: &'a Json, declared: &'a Declared, meter: &Meter) -> Outcome<Value<'a>> {
    let value = match (json, &*declared.form) {
        (_, Form::Optional(inner)) => Some(Some(read(json, inner, meter)?).into()),
        (Json::Null, _) => Some(Value::Null),
        (Json::Bool(truth), Form::Dynamic | Form::Plain(Kind::Bool)) => Some(Value::Bool(*truth)),
        (Json::Number(number), Form::Dynamic) => number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Double)),
        (Json::Number(number), Form::Plain(Kind::Double)) => number.as_f64().map(Value::Double),
        (Json::Number(number), Form::Plain(Kind::Int)) => {
            number.as_i64().or_else(|| Value::Double(number.as_f64()?).whole()?.try_into().ok()).map(Value::Int)
        }
        (Json::String(text), Form::Dynamic | Form::Plain(Kind::String)) => Some(text.as_str().into()),
        (Json::String(text), form) => meter.work(text.len()).map(|()| decode(text, form))?,
        (Json::Array(items), Form::List(item, identity)) => Some(List::Input { items, item, identity }.into()),
        (Json::Array(items), Form::Dynamic) => {
            Some(List::Input { items, item: &DYNAMIC, identity: &Identity::Position }.into())
        }
        (Json::Object(entries), form @ (Form::Dynamic | Form::Map(_) | Form::Object(_))) => {
            Some(Map::Input(entries, form).into())
        }
        _ => None,
    };
    value.ok_or_else(|| failed(format!("invalid data, expected {}", declared.ty())))
}

fn decode(text: &str, form: &Form) -> Option<Value<'static>> {
    match form {
        Form::Date => time::date(text).map(Value::Timestamp),
        Form::Plain(Kind::Timestamp) => time::openapi_timestamp(text).map(Value::Timestamp),
        Form::Plain(Kind::Duration) => time::openapi_duration(text).map(Value::Duration),
        Form::Plain(Kind::Bytes) => {
            BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok().map(Value::from)
        }
        _ => None,
    }
}

impl Value<'_> {
    /// What JSON has no form for becomes a string, and `optional.none()` is null.
    pub fn to_json(&self, meter: &Meter) -> Outcome<Json> {
        meter.work(VALUE_WORK + self.text_bytes())?;
        match self {
            Self::List(list) => list.items(meter).map(|item| item?.to_json(meter)).collect(),
            Self::Map(map) => {
                meter.work(VALUE_WORK * 12)?;
                let entry = |(key, value): (Self, Outcome<Self>)| {
                    meter.work(VALUE_WORK + key.text_bytes())?;
                    Ok((key.to_text().unwrap_or_default(), value?.to_json(meter)?))
                };
                map.entries(meter).map(entry).collect()
            }
            Self::Optional(Some(content)) => content.to_json(meter),
            _ => Ok(self.scalar_json()),
        }
    }

    fn scalar_json(&self) -> Json {
        match self {
            Self::Null | Self::Optional(None) => Json::Null,
            Self::Bool(truth) => (*truth).into(),
            Self::Int(number) => (*number).into(),
            Self::Uint(number) => (*number).into(),
            Self::Double(number) if number.is_finite() => (*number).into(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(&**bytes).into(),
            _ => self.to_text().into(),
        }
    }

    /// `None` for what holds other values, and for bytes that are not UTF-8.
    pub fn to_text(&self) -> Option<String> {
        Some(match self {
            Self::List(_) | Self::Map(_) | Self::Optional(_) => return None,
            Self::Null => "null".to_owned(),
            Self::Bool(truth) => truth.to_string(),
            Self::Int(number) => number.to_string(),
            Self::Uint(number) => number.to_string(),
            Self::Double(number) => double_text(*number),
            Self::String(text) => str::to_owned(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).ok()?.to_owned(),
            Self::Duration(duration) => format!("{}s", duration.as_secs_f64()),
            Self::Timestamp(time) => format!("{time}Z"),
            Self::Type(kind) => kind.name().to_owned(),
            Self::Url(url) => url.text.clone(),
            Self::Quantity(amount) => amount.quantity.to_string(),
            Self::Ip(address) => address.to_string(),
            Self::Cidr(network) => network.to_string(),
            Self::Format(format) => format.name.to_owned(),
            Self::Semver(version) => version.to_string(),
        })
    }
}

/// As Go's `%g` writes it: with an exponent of two digits or more from a million up, and below 0.0001.
fn double_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent @ (..-4 | 6..))) => format!("{digits}e{exponent:+03}"),
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        _ => number.to_string(),
    }
}
