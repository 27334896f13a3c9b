use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Any JSON, kept as its text. Empty stands for `null`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawJson(pub Vec<u8>);

impl RawJson {
    /// Refuses JSON that could not become a value later: too deep, or with a number or an escape out of range. Other
    /// bytes pass, since protobuf may carry any.
    pub(crate) fn new(bytes: &[u8]) -> Result<Self, serde_json::Error> {
        match serde_json::from_slice::<Walk>(bytes) {
            Err(error) if serde_json::from_slice::<IgnoredAny>(bytes).is_ok() => Err(error),
            _ => Ok(Self(bytes.to_vec())),
        }
    }

    /// `null` if it is no JSON.
    pub fn to_value(&self) -> serde_json::Value {
        serde_json::from_slice::<crate::json::Document>(&self.0).unwrap_or_default().value
    }
}

/// Reads a value as strictly as `Value` does, and keeps nothing.
struct Walk;

impl<'de> Deserialize<'de> for Walk {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($ty:ty)?))*) => {$(
        fn $method<E>(self $(, _: $ty)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Walk {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    accept! { visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Self, A::Error> {
        while input.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Self, A::Error> {
        while input.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

impl From<&serde_json::Value> for RawJson {
    fn from(value: &serde_json::Value) -> Self {
        Self(value.to_string().into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::RawJson;

    #[test]
    fn json_that_has_no_value_is_refused() {
        for (text, is_taken) in [
            (r#"{"a": [1, "b", null]}"#.to_owned(), true),
            ("no JSON at all".to_owned(), true),
            ("1e999".to_owned(), false),
            (r#""\ud800""#.to_owned(), false),
            ("[".repeat(5000) + &"]".repeat(5000), false),
        ] {
            assert_eq!(RawJson::new(text.as_bytes()).is_ok(), is_taken, "{text}");
        }
    }
}
