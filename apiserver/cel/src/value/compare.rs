use std::cmp::Ordering;

use super::Value;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome, failed};

impl Value<'_> {
    /// Values of different types are unequal, unless both are numbers.
    pub fn equals(&self, other: &Self, meter: &Meter) -> Outcome<bool> {
        meter.scan(self.text_bytes().min(other.text_bytes()))?;
        match (self, other) {
            (Self::List(a), Self::List(b)) => a.equals(b, meter),
            (Self::Map(a), Self::Map(b)) => a.equals(b, meter),
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => a.equals(b, meter),
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => Ok(true),
            (Self::Type(a), Self::Type(b)) => Ok(a == b),
            (Self::Url(a), Self::Url(b)) => Ok(a == b),
            (Self::Ip(a), Self::Ip(b)) => Ok(a == b),
            (Self::Cidr(a), Self::Cidr(b)) => Ok(a == b),
            (Self::Format(a), Self::Format(b)) => Ok(a.name == b.name),
            _ => Ok(self.partial_order(other) == Some(Ordering::Equal)),
        }
    }

    pub fn order(&self, other: &Self) -> Outcome<Ordering> {
        let is_nan = |value: &Self| matches!(value, Self::Double(number) if number.is_nan());
        self.partial_order(other).ok_or_else(|| match is_nan(self) || is_nan(other) {
            true => failed("NaN values cannot be ordered"),
            false => {
                EvalError::NoSuchOverload(format!("cannot order {} and {}", self.kind().name(), other.kind().name()))
            }
        })
    }

    fn partial_order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Int(_) | Self::Uint(_), Self::Int(_) | Self::Uint(_)) => Some(self.whole().cmp(&other.whole())),
            (Self::String(a), Self::String(b)) => Some(str::cmp(a, b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(<[u8]>::cmp(a, b)),
            (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a), Self::Timestamp(b)) => Some(a.cmp(b)),
            (Self::Quantity(a), Self::Quantity(b)) => Some(a.quantity.cmp(&b.quantity)),
            (Self::Semver(a), Self::Semver(b)) => Some(a.cmp_precedence(b)),
            _ => self.approximate()?.partial_cmp(&other.approximate()?),
        }
    }

    /// A number of any type, as a double.
    pub fn approximate(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Uint(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }
}
