//! The scalars that have an encoding of their own.

mod quantity;
mod raw;
mod time;

use std::fmt;

pub use quantity::{Quantity, QuantityError};
pub use raw::RawJson;
pub use time::{MicroTime, Time};

/// Base64 in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

/// A port by number or name, or an amount as a count or a percentage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntOrString {
    Int(i32),
    String(String),
}

impl IntOrString {
    /// The number in a value such as `25%`.
    pub fn percent(&self) -> Option<u32> {
        let Self::String(text) = self else { return None };
        text.strip_suffix('%').filter(|digits| !digits.starts_with('+'))?.parse().ok()
    }

    /// The count, or the percentage of `whole` rounded down.
    pub fn at_most_of(&self, whole: i32) -> i32 {
        self.part_of(whole, 0)
    }

    /// The count, or the percentage of `whole` rounded up.
    pub fn at_least_of(&self, whole: i32) -> i32 {
        self.part_of(whole, 99)
    }

    fn part_of(&self, whole: i32, rounding: i64) -> i32 {
        let Self::Int(count) = self else {
            let part = (i64::from(whole) * i64::from(self.percent().unwrap_or(0)) + rounding) / 100;
            return part.try_into().unwrap_or(i32::MAX);
        };
        *count
    }
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl fmt::Display for IntOrString {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(out),
            Self::String(text) => text.fmt(out),
        }
    }
}
