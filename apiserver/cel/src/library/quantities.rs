use keelson_api::Quantity;

use super::{Arguments, Function};
use crate::cost::Price::{Scan, Unit};
use crate::error::{Outcome, failed};
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    ("isQuantity(string) -> bool", Scan(0), |a| Ok(Amount::parse(a[0].str()?).is_ok().into())),
    ("quantity(string) -> Quantity", Scan(0), |a| Ok(Value::Quantity(Amount::parse(a[0].str()?)?.into()))),
    ("sign(Quantity) -> int", Unit, |a| Ok(a[0].amount()?.quantity.value().signum().into())),
    ("Quantity.isInteger() -> bool", Unit, |a| Ok(a[0].amount()?.integer().is_some().into())),
    ("Quantity.asInteger() -> int", Unit, |a| {
        a[0].amount()?.integer().map(Value::Int).ok_or_else(|| failed("cannot convert value to integer"))
    }),
    ("Quantity.asApproximateFloat() -> double", Unit, |a| Ok(approximate(a[0].amount()?.quantity).into())),
    ("Quantity.add(T) -> Quantity for Quantity int", Unit, |a| combine(a, |left, right| left + right)),
    ("Quantity.sub(T) -> Quantity for Quantity int", Unit, |a| combine(a, |left, right| left - right)),
    ("T.isLessThan(T) -> bool for Quantity Semver", Unit, |a| Ok(a[0].order(&a[1])?.is_lt().into())),
    ("T.isGreaterThan(T) -> bool for Quantity Semver", Unit, |a| Ok(a[0].order(&a[1])?.is_gt().into())),
    ("T.compareTo(T) -> int for Quantity Semver", Unit, |a| Ok(Value::Int(a[0].order(&a[1])? as i64))),
];

#[derive(Clone, Copy)]
pub struct Amount {
    pub quantity: Quantity,
    /// Upstream goes by how a quantity is written: `1` is an integer, but `1000m` and `1.5Gi` are not.
    counts_whole_units: bool,
}

impl Amount {
    fn parse(text: &str) -> Outcome<Self> {
        let quantity = text.parse().map_err(failed)?;
        let (number, suffix) = split_suffix(text);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = whole.trim_start_matches(['+', '-', '0']).len().max(1) + fraction.len();
        let counts_whole_units = match power(suffix) {
            (10, exponent) => i64::from(exponent) >= fraction.len() as i64 && digits <= 18,
            (_, exponent) => fraction.is_empty() && digits + exponent as usize * 3 / 10 < 15,
        };
        Ok(Self { quantity, counts_whole_units })
    }

    fn integer(self) -> Option<i64> {
        let value = self.quantity.value();
        (self.counts_whole_units && Quantity::from_value(value) == self.quantity).then_some(value)
    }
}

fn split_suffix(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()))
}

/// The base and the exponent that a valid suffix stands for.
fn power(suffix: &str) -> (u8, i32) {
    let step = |letter: &str| "num kMGTPE".find(letter).map_or(0, |place| place as i32 - 3);
    match (suffix.len(), suffix.strip_suffix('i')) {
        (0, _) => (10, 0),
        (1, _) => (10, 3 * step(suffix)),
        (_, Some(letter)) => (2, 10 * step(&letter.replace('K', "k"))),
        _ => (10, suffix[1..].parse().unwrap_or(0)),
    }
}

fn approximate(quantity: Quantity) -> f64 {
    let text = quantity.to_string();
    let (number, suffix) = split_suffix(&text);
    match power(suffix) {
        (10, exponent) => format!("{number}e{exponent}").parse().unwrap_or(f64::NAN),
        (_, exponent) => number.parse().unwrap_or(f64::NAN) * 2_f64.powi(exponent),
    }
}

fn combine<'a>(a: &Arguments<'_, 'a>, operation: fn(Quantity, Quantity) -> Quantity) -> Outcome<Value<'a>> {
    let left = a[0].amount()?;
    let right = match a[1] {
        Value::Int(count) => Amount { quantity: Quantity::from_value(count), counts_whole_units: true },
        _ => a[1].amount()?,
    };
    let counts_whole_units = [left, right].iter().all(|term| term.counts_whole_units || term.quantity.is_zero());
    Ok(Value::Quantity(Amount { quantity: operation(left.quantity, right.quantity), counts_whole_units }.into()))
}
