use super::times::{checked_duration, checked_timestamp};
use super::{Arguments, Function};
use crate::cost::Price::{Compare, Concatenate, Each, Order, Unit};
use crate::error::{EvalError, Outcome, failed};
use crate::value::Value;

/// The signatures of an operator that orders. Numbers of different types can be ordered, though not equated.
macro_rules! ordering {
    ($name:literal) => {
        concat!(
            concat!($name, "(T, T) -> bool for string bytes bool duration timestamp;"),
            concat!($name, "(int, T) -> bool for int uint double;"),
            concat!($name, "(uint, T) -> bool for int uint double;"),
            concat!($name, "(double, T) -> bool for int uint double"),
        )
    };
}

pub const FUNCTIONS: &[Function] = &[
    ("!_(bool) -> bool", Unit, |a| Ok((!a[0].bool()?).into())),
    ("-_(int) -> int", Unit, |a| a[0].int()?.checked_neg().map(Value::Int).ok_or_else(overflow)),
    ("-_(double) -> double", Unit, |a| Ok((-a[0].double()?).into())),
    ("_==_(A, A) -> bool", Compare, |a| Ok(a[0].equals(&a[1], a.meter)?.into())),
    ("_!=_(A, A) -> bool", Compare, |a| Ok((!a[0].equals(&a[1], a.meter)?).into())),
    (ordering!("_<_"), Order, |a| Ok(a[0].order(&a[1])?.is_lt().into())),
    (ordering!("_<=_"), Order, |a| Ok(a[0].order(&a[1])?.is_le().into())),
    (ordering!("_>_"), Order, |a| Ok(a[0].order(&a[1])?.is_gt().into())),
    (ordering!("_>=_"), Order, |a| Ok(a[0].order(&a[1])?.is_ge().into())),
    (
        "_+_(T, T) -> T for int uint double duration;
         _+_(timestamp, duration) -> timestamp; _+_(duration, timestamp) -> timestamp",
        Unit,
        |a| add(&a[0], &a[1]),
    ),
    ("_+_(string, string) -> string", Concatenate, |a| Ok([a[0].str()?, a[1].str()?].concat().into())),
    ("_+_(bytes, bytes) -> bytes", Concatenate, |a| Ok([a[0].bytes()?, a[1].bytes()?].concat().into())),
    ("_+_(list<A>, list<A>) -> list<A>", Unit, |a| Ok(a[0].list()?.concatenate(a[1].list()?, a.meter)?.into())),
    (
        "_-_(T, T) -> T for int uint double duration;
         _-_(timestamp, duration) -> timestamp; _-_(timestamp, timestamp) -> duration",
        Unit,
        subtract,
    ),
    ("_*_(T, T) -> T for int uint", Unit, |a| integers(&a[0], &a[1], i128::checked_mul)),
    ("_*_(double, double) -> double", Unit, |a| Ok((a[0].double()? * a[1].double()?).into())),
    ("_/_(T, T) -> T for int uint", Unit, |a| divide(a, "division by zero", i128::checked_div)),
    ("_/_(double, double) -> double", Unit, |a| Ok((a[0].double()? / a[1].double()?).into())),
    ("_%_(T, T) -> T for int uint", Unit, |a| {
        // The remainder overflows where the quotient does.
        divide(a, "modulus by zero", i128::checked_div).and_then(|_| integers(&a[0], &a[1], i128::checked_rem))
    }),
    ("@in(A, list<A>) -> bool", Each(1), |a| Ok(a[1].list()?.contains(&a[0], a.meter)?.into())),
    ("@in(A, map<A:B>) -> bool", Unit, |a| Ok(a[1].find(&a[0], a.meter)?.is_some().into())),
    (
        "_[_](list<A>, int) -> A; _[_](map<A:B>, A) -> B;
         _[_](optional<list<A>>, int) -> optional<A>; _[_](optional<map<A:B>>, A) -> optional<B>",
        Unit,
        |a| a[0].index(&a[1], a.meter),
    ),
    ("size(T) -> int for bytes list<A> map<A:B>; T.size() -> int for bytes list<A> map<A:B>", Unit, |a| {
        Ok(a[0].size().into())
    }),
    ("size(string) -> int; string.size() -> int", Unit, |a| Ok(a[0].str()?.chars().count().into())),
];

pub fn overflow() -> EvalError {
    failed("integer overflow")
}

pub fn add<'a>(left: &Value<'a>, right: &Value<'a>) -> Outcome<Value<'a>> {
    match (left, right) {
        (Value::Double(a), Value::Double(b)) => Ok((a + b).into()),
        (Value::Duration(a), Value::Duration(b)) => checked_duration(*a + *b),
        (Value::Timestamp(time), Value::Duration(by)) | (Value::Duration(by), Value::Timestamp(time)) => {
            checked_timestamp(time.checked_add(*by).ok())
        }
        _ => integers(left, right, i128::checked_add),
    }
}

fn subtract<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    match (&a[0], &a[1]) {
        (Value::Double(a), Value::Double(b)) => Ok((a - b).into()),
        (Value::Timestamp(end), Value::Timestamp(start)) => checked_duration(end.duration_since(*start)),
        (left, Value::Duration(by)) => add(left, &Value::Duration(-*by)),
        (left, right) => integers(left, right, i128::checked_sub),
    }
}

fn divide<'a>(a: &Arguments<'_, 'a>, by_zero: &str, operation: fn(i128, i128) -> Option<i128>) -> Outcome<Value<'a>> {
    if a[1].whole() == Some(0) { Err(failed(by_zero)) } else { integers(&a[0], &a[1], operation) }
}

/// Calculates with room to spare, and then sees whether the result fits the operands' type.
fn integers<'a>(left: &Value, right: &Value, operation: fn(i128, i128) -> Option<i128>) -> Outcome<Value<'a>> {
    let result = match (left, right) {
        (&Value::Int(a), &Value::Int(b)) => {
            operation(a.into(), b.into()).and_then(|n| n.try_into().ok()).map(Value::Int)
        }
        (&Value::Uint(a), &Value::Uint(b)) => {
            operation(a.into(), b.into()).and_then(|n| n.try_into().ok()).map(Value::Uint)
        }
        _ => return Err(EvalError::NoSuchOverload(format!("{} and {}", left.kind().name(), right.kind().name()))),
    };
    result.ok_or_else(overflow)
}
