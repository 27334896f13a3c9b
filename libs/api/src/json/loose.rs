//! Values that no table describes: a custom resource's content, and patches.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::read::{Context, Step};

/// A whole number above this may not be what was written.
const EXACT: f64 = (1_u64 << 53) as f64;

/// Any document, in which the last of two equal keys counts.
#[derive(Debug, Default, PartialEq)]
pub struct Document {
    pub value: Value,
    /// Such as `duplicate field "spec.size"`.
    pub faults: Vec<String>,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut context = Context::default();
        Loose(&mut context).deserialize(input).map(|value| Self { value, faults: context.report.faults })
    }
}

pub(super) struct Loose<'a>(pub &'a mut Context);

impl Loose<'_> {
    /// Reads the value of `key`.
    pub(super) fn entry<'de, A: MapAccess<'de>>(
        self,
        key: String,
        input: &mut A,
        into: &mut Map<String, Value>,
    ) -> Result<(), A::Error> {
        if into.contains_key(&key) {
            self.0.fault("duplicate", &key);
        }
        self.0.path.push(Step::Key(key));
        let value = input.next_value_seed(Loose(self.0))?;
        if let Some(Step::Key(key)) = self.0.path.pop() {
            into.insert(key, value);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Loose<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Loose<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, found: bool) -> Result<Value, E> {
        Ok(found.into())
    }

    fn visit_i64<E>(self, found: i64) -> Result<Value, E> {
        Ok(found.into())
    }

    fn visit_u64<E>(self, found: u64) -> Result<Value, E> {
        Ok(i64::try_from(found).map_or_else(|_| (found as f64).into(), Value::from))
    }

    /// `1.0` and `1` are one value.
    fn visit_f64<E>(self, found: f64) -> Result<Value, E> {
        Ok(if found.fract() == 0.0 && found.abs() <= EXACT { (found as i64).into() } else { found.into() })
    }

    fn visit_str<E>(self, found: &str) -> Result<Value, E> {
        Ok(found.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        loop {
            self.0.path.push(Step::Index(items.len()));
            let item = input.next_element_seed(Loose(self.0))?;
            self.0.path.pop();
            let Some(item) = item else { return Ok(items.into()) };
            items.push(item);
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = input.next_key()? {
            Loose(self.0).entry(key, &mut input, &mut fields)?;
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_repeated_key_is_named_and_the_last_counts() {
        let document: Document = serde_json::from_str(r#"{"a": [{"b": 1, "b": 2.0}], "c": 0.5}"#).unwrap();
        assert_eq!(document.value, json!({"a": [{"b": 2}], "c": 0.5}));
        assert_eq!(document.faults, [r#"duplicate field "a[0].b""#]);
    }
}
