use std::borrow::Cow;
use std::fmt::{self, Write};

use base64::engine::{GeneralPurpose, general_purpose::PAD};
use base64::{Engine, alphabet};
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::{Map, Value, value::RawValue};

use super::loose::Loose;
use crate::reflect::{Reflect, Slot, Struct};
use crate::schema::Type;
use crate::{DecodeError, IntOrString, RawJson};

const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
/// More faults than this in one document are not listed.
const MAX_FAULTS: usize = 100;

/// What a document held besides its fields.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub api_version: String,
    pub kind: String,
    /// Such as `unknown field "spec.containerz"` and `duplicate field "metadata.name"`.
    pub faults: Vec<String>,
}

pub fn decode(bytes: &[u8], into: &mut dyn Struct) -> Result<Report, DecodeError> {
    let mut input = serde_json::Deserializer::from_slice(bytes);
    let report = decode_from(&mut input, into)?;
    input.end().map_err(|source| DecodeError::Json { path: String::new(), source })?;
    Ok(report)
}

pub fn decode_value(value: &Value, into: &mut dyn Struct) -> Result<Report, DecodeError> {
    decode_from(value, into)
}

fn decode_from<'de, D>(input: D, into: &mut dyn Struct) -> Result<Report, DecodeError>
where
    D: Deserializer<'de, Error = serde_json::Error>,
{
    let mut context = Context::default();
    match input.deserialize_any(Fill { slot: Slot::Struct(into), context: &mut context }) {
        Ok(()) => Ok(context.report),
        Err(source) => Err(DecodeError::Json { path: context.path_to(""), source }),
    }
}

#[derive(Default)]
pub(super) struct Context {
    /// An error leaves its steps in place, so this names where it arose.
    pub path: Vec<Step>,
    pub report: Report,
}

pub(super) enum Step {
    Field(&'static str),
    Key(String),
    Index(usize),
}

impl Context {
    fn path_to(&self, last: &str) -> String {
        let mut path = String::new();
        for step in &self.path {
            let _infallible = match step {
                Step::Field(name) => write!(path, ".{name}"),
                Step::Key(key) => write!(path, ".{key}"),
                Step::Index(index) => write!(path, "[{index}]"),
            };
        }
        if !last.is_empty() {
            path = format!("{path}.{last}");
        }
        path.strip_prefix('.').unwrap_or(&path).to_owned()
    }

    pub fn fault(&mut self, what: &str, field: &str) {
        if self.report.faults.len() < MAX_FAULTS {
            self.report.faults.push(format!("{what} field {:?}", self.path_to(field)));
        }
    }
}

/// Reads a value that may be `null`.
struct Nullable<'a> {
    value: &'a mut dyn Reflect,
    context: &'a mut Context,
}

impl<'de> DeserializeSeed<'de> for Nullable<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Nullable<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_none<E>(self) -> Result<(), E> {
        self.value.clear();
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        match self.value.slot() {
            Slot::Json(raw) => {
                *raw =
                    RawJson::new(Box::<RawValue>::deserialize(input)?.get().as_bytes()).map_err(de::Error::custom)?;
                Ok(())
            }
            slot => input.deserialize_any(Fill { slot, context: self.context }),
        }
    }
}

/// Reads the next item of a list, which is added only if there is one.
struct Item<'a> {
    list: &'a mut dyn crate::reflect::List,
    context: &'a mut Context,
}

impl<'de> DeserializeSeed<'de> for Item<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        self.context.path.push(Step::Index(self.list.count()));
        Nullable { value: self.list.append_item(), context: self.context }.deserialize(input)?;
        self.context.path.pop();
        Ok(())
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Fill<'a> {
    slot: Slot<'a>,
    context: &'a mut Context,
}

impl Fill<'_> {
    /// Steps into the field of an `either` whose type `fits`. Any other slot is its own choice.
    fn choose(self, fits: fn(&Type) -> bool) -> Self {
        let Slot::Struct(value) = self.slot else { return self };
        let schema = value.describe();
        let index = schema.fields.iter().position(|field| schema.either && fits(&field.ty));
        let slot = match index {
            Some(index) => value.field_mut(index).slot(),
            None => Slot::Struct(value),
        };
        Self { slot, context: self.context }
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.slot {
            Slot::String(_) => "a string",
            Slot::Bool(_) => "a boolean",
            Slot::Int32(_) => "a 32-bit integer",
            Slot::Int64(_) => "a 64-bit integer",
            Slot::Float(_) => "a number",
            Slot::Bytes(_) => "a base64 string",
            Slot::Time(_) | Slot::MicroTime(_) => "an RFC 3339 time",
            Slot::Quantity(_) => "a quantity",
            Slot::IntOrString(_) => "a 32-bit integer or a string",
            Slot::Json(_) => "any value",
            Slot::Struct(_) | Slot::Map(_) => "an object",
            Slot::List(_) => "a list",
        })
    }

    /// Only a whole document comes here as `null`, and is then empty.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, found: bool) -> Result<(), E> {
        match self.choose(|ty| matches!(ty, Type::Bool)) {
            Fill { slot: Slot::Bool(flag), .. } => *flag = found,
            other => return Err(E::invalid_type(Unexpected::Bool(found), &other)),
        }
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, found: i64) -> Result<(), E> {
        match (self, i32::try_from(found)) {
            (Fill { slot: Slot::Int64(number), .. }, _) => *number = found,
            (Fill { slot: Slot::Int32(number), .. }, Ok(small)) => *number = small,
            (Fill { slot: Slot::IntOrString(value), .. }, Ok(small)) => *value = IntOrString::Int(small),
            (Fill { slot: Slot::Float(number), .. }, _) => *number = found as f64,
            (Fill { slot: Slot::Quantity(quantity), .. }, _) => *quantity = crate::Quantity::from_value(found),
            (other, _) => return Err(E::invalid_type(Unexpected::Signed(found), &other)),
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, found: u64) -> Result<(), E> {
        match i64::try_from(found) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.visit_f64(found as f64),
        }
    }

    fn visit_f64<E: de::Error>(self, found: f64) -> Result<(), E> {
        match self.slot {
            Slot::Float(number) => *number = found,
            Slot::Quantity(quantity) => *quantity = found.to_string().parse().map_err(E::custom)?,
            _ => return Err(E::invalid_type(Unexpected::Float(found), &self)),
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, found: &str) -> Result<(), E> {
        match self.slot {
            Slot::String(text) => *text = found.to_owned(),
            Slot::IntOrString(value) => *value = IntOrString::String(found.to_owned()),
            Slot::Quantity(quantity) => *quantity = found.trim().parse().map_err(E::custom)?,
            Slot::Time(time) => *time = found.parse().map_err(E::custom)?,
            Slot::MicroTime(time) => *time = found.parse().map_err(E::custom)?,
            Slot::Bytes(bytes) => {
                // `base64` on a command line wraps its output, and people paste that.
                let decoded = BASE64.decode(found.replace(['\r', '\n'], ""));
                bytes.0 = decoded.map_err(|error| E::custom(format_args!("illegal base64 data: {error}")))?;
            }
            _ => return Err(E::invalid_type(Unexpected::Other("string"), &self)),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<(), A::Error> {
        match self.choose(|ty| matches!(ty, Type::List(_))) {
            Fill { slot: Slot::List(list), context } => {
                while input.next_element_seed(Item { list, context })?.is_some() {}
                Ok(())
            }
            other => Err(de::Error::invalid_type(Unexpected::Other("list"), &other)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<(), A::Error> {
        // A schema in the place of a boolean implies "true".
        if let Slot::Struct(value) = &mut self.slot
            && value.describe().either
            && let Slot::Bool(allows) = value.field_mut(0).slot()
        {
            *allows = true;
        }
        match self.choose(|ty| matches!(ty, Type::Struct(_))) {
            Fill { slot: Slot::Struct(value), context } => read_fields(input, value, context),
            Fill { slot: Slot::Map(map), context } => {
                while let Some(Key(key)) = input.next_key()? {
                    let before = map.count();
                    context.path.push(Step::Key(key.to_string()));
                    let value = map.value_mut(key.to_string());
                    value.clear();
                    input.next_value_seed(Nullable { value, context })?;
                    context.path.pop();
                    if map.count() == before {
                        context.fault("duplicate", &key);
                    }
                }
                Ok(())
            }
            other => Err(de::Error::invalid_type(Unexpected::Other("object"), &other)),
        }
    }
}

fn read_fields<'de, A: MapAccess<'de>>(
    mut input: A,
    value: &mut dyn Struct,
    context: &mut Context,
) -> Result<(), A::Error> {
    let schema = value.describe();
    let mut seen = 0_u128;
    value.rest_mut().into_iter().for_each(Map::clear);
    while let Some(Key(key)) = input.next_key()? {
        if let Some(index) = schema.index_of(&key) {
            if seen & 1 << index != 0 {
                context.fault("duplicate", &key);
                value.field_mut(index).clear();
            }
            seen |= 1 << index;
            context.path.push(Step::Field(schema.fields[index].name));
            input.next_value_seed(Nullable { value: value.field_mut(index), context })?;
            context.path.pop();
        } else if let Some(rest) = value.rest_mut() {
            Loose(context).entry(key.into_owned(), &mut input, rest)?;
        } else if schema.is_kind && (key == "kind" || key == "apiVersion") {
            let text = input.next_value::<Option<String>>()?.unwrap_or_default();
            if context.path.is_empty() {
                *(if key == "kind" { &mut context.report.kind } else { &mut context.report.api_version }) = text;
            }
        } else {
            context.fault("unknown", &key);
            input.next_value::<IgnoredAny>()?;
        }
    }
    if let Some(rest) = value.rest() {
        let text = |key| rest.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
        (context.report.api_version, context.report.kind) = (text("apiVersion"), text("kind"));
    }
    Ok(())
}
