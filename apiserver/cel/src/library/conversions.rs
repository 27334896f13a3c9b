use jiff::SignedDuration;

use super::operators::overflow;
use super::times::{EPOCH, checked_timestamp};
use super::{Arguments, Function};
use crate::cost::Price::{Scan, Unit};
use crate::error::{Outcome, failed};
use crate::time;
use crate::types::Kind;
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    (
        "dyn(A) -> dyn; bool(bool) -> bool; bytes(bytes) -> bytes; string(string) -> string;
         duration(duration) -> duration; timestamp(timestamp) -> timestamp",
        Unit,
        |a| Ok(a[0].clone()),
    ),
    ("type(A) -> type", Unit, |a| Ok(Value::Type(a[0].kind()))),
    ("bool(string) -> bool", Unit, |a| {
        parse(a, Kind::Bool, |text| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true.into()),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false.into()),
            _ => None,
        })
    }),
    ("bytes(string) -> bytes", Scan(0), |a| Ok(a[0].str()?.as_bytes().to_vec().into())),
    ("int(T) -> int for int uint double", Unit, |a| truncate(&a[0]).map(Value::Int)),
    ("int(string) -> int", Unit, |a| parse(a, Kind::Int, |text| text.parse().ok().map(Value::Int))),
    ("int(duration) -> int", Unit, |a| Ok(Value::Int(a[0].duration()?.as_nanos() as i64))),
    ("int(timestamp) -> int", Unit, |a| {
        Ok(Value::Int(a[0].timestamp()?.duration_since(EPOCH).as_nanos().div_euclid(1_000_000_000) as i64))
    }),
    ("uint(T) -> uint for int uint double", Unit, |a| match a[0] {
        Value::Double(number) if number < 0.0 => Err(overflow()),
        _ => truncate(&a[0]).map(Value::Uint),
    }),
    ("uint(string) -> uint", Unit, |a| {
        parse(a, Kind::Uint, |text| text.parse().ok().filter(|_| !text.starts_with('+')).map(Value::Uint))
    }),
    ("double(T) -> double for int uint double", Unit, |a| a[0].approximate().map(Value::Double).ok_or_else(overflow)),
    ("double(string) -> double", Unit, |a| {
        let is_in_range = |text: &str, number: f64| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
        parse(a, Kind::Double, |text| text.parse().ok().filter(|number| is_in_range(text, *number)).map(Value::Double))
    }),
    ("string(T) -> string for bool int uint double duration timestamp IP CIDR", Unit, text),
    ("string(bytes) -> string", Scan(0), text),
    ("duration(string) -> duration", Unit, |a| {
        parse(a, Kind::Duration, |text| time::go_duration(text).map(Value::Duration))
    }),
    ("timestamp(string) -> timestamp", Unit, |a| {
        parse(a, Kind::Timestamp, |text| checked_timestamp(time::timestamp(text)).ok())
    }),
    ("timestamp(int) -> timestamp", Unit, |a| {
        checked_timestamp(EPOCH.checked_add(SignedDuration::from_secs(a[0].int()?)).ok())
    }),
];

fn parse<'a>(a: &Arguments<'_, 'a>, kind: Kind, read: impl Fn(&str) -> Option<Value<'a>>) -> Outcome<Value<'a>> {
    read(a[0].str()?).ok_or_else(|| failed(format!("type conversion error from 'string' to '{}'", kind.name())))
}

fn truncate<T: TryFrom<i128>>(number: &Value) -> Outcome<T> {
    let whole = match *number {
        // The least int is refused too, since lesser numbers round to it.
        Value::Double(number) => Value::Double(number.trunc()).whole().filter(|whole| *whole != i64::MIN.into()),
        _ => number.whole(),
    };
    whole.and_then(|whole| whole.try_into().ok()).ok_or_else(overflow)
}

fn text<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    a[0].to_text().map(Value::from).ok_or_else(|| failed("invalid UTF-8 in bytes, cannot convert to string"))
}
