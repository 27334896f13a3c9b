//! Random objects of any kind, with the values that rules and parsers trip over.

use keelson_api::reflect::{Reflect, Slot, Struct};
use keelson_api::{Bytes, IntOrString, RawJson};
use rand::prelude::*;
use serde_json::{Value, json};

const TEXTS: &[&str] = &[
    "",
    "a",
    "b",
    "é✓",
    "quote\" and\nline",
    "-",
    "..",
    "/",
    "a/b",
    "a.b",
    "*",
    "0",
    "-1",
    "5%",
    "99999999999999999999%",
    "10.0.0.1",
    "::/0",
    "10.0.0.0/8",
    "None",
    "1-3,5",
    "* * * * *",
    "@every 1s",
    "UTC",
    "https://a:1/%",
    "metadata.labels['",
    "hugepages-0",
    "hugepages-2Mi",
    "cpu",
    "self == oldSelf",
    "self.a",
    ".spec.a",
    ".a[?(@.b)]",
    "(",
    "object",
    "array",
    "map",
    "Localhost",
    "LoadBalancer",
    "RollingUpdate",
    "Indexed",
    "{}",
    "[{}]",
];
const NUMBERS: &[i64] = &[0, 0, 1, 1, 2, -1, 100, 65536, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];
const QUANTITIES: &[&str] = &["0", "1", "-1", "1.500", "1n", "2Mi", "9999Ei", "9e28", "-9e28"];

pub fn text(random: &mut StdRng) -> &'static str {
    TEXTS.choose(random).unwrap()
}

pub fn value(random: &mut StdRng, depth: u32) -> Value {
    match random.random_range(0..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => json!(random.random::<bool>()),
        2 => json!(NUMBERS.choose(random)),
        3 => json!(text(random)),
        4 => (0..random.random_range(0..3)).map(|_| value(random, depth - 1)).collect(),
        _ => (0..random.random_range(0..4)).map(|_| (text(random), value(random, depth - 1))).collect(),
    }
}

/// `budget` bounds the number of values, since some types contain themselves.
pub fn fill(object: &mut dyn Struct, random: &mut StdRng, budget: usize) {
    Filler { density: random.random_range(0.1..0.9), random, budget }.fields(object);
}

struct Filler<'a> {
    random: &'a mut StdRng,
    density: f64,
    budget: usize,
}

impl Filler<'_> {
    fn fields(&mut self, object: &mut dyn Struct) {
        let schema = object.describe();
        let mut order: Vec<_> = (0..schema.fields.len()).collect();
        order.shuffle(self.random);
        for index in order.into_iter().take(if schema.either { 1 } else { usize::MAX }) {
            // An `either` with nothing in it has no JSON.
            if schema.either || (self.budget > 0 && self.random.random_bool(self.density)) {
                self.budget = self.budget.saturating_sub(1);
                self.value(object.field_mut(index), schema.fields[index].values);
            }
        }
    }

    fn value(&mut self, into: &mut dyn Reflect, words: &[&str]) {
        let random = &mut *self.random;
        let (text, number) = (
            words.choose(random).copied().unwrap_or_else(|| text(random)).to_owned(),
            *NUMBERS.choose(random).unwrap(),
        );
        let time = jiff::Timestamp::from_second(random.random_range(1..4_000_000_000)).unwrap();
        match into.slot() {
            Slot::String(slot) => *slot = text,
            Slot::Bool(slot) => *slot = random.random(),
            Slot::Int32(slot) => *slot = number as i32,
            Slot::Int64(slot) => *slot = number,
            Slot::Float(slot) => *slot = f64::from(number as i32) / 4.0,
            Slot::Bytes(slot) => *slot = Bytes(text.into_bytes()),
            Slot::Time(slot) => *slot = time.into(),
            Slot::MicroTime(slot) => *slot = time.into(),
            Slot::Quantity(slot) => *slot = QUANTITIES.choose(random).unwrap().parse().unwrap(),
            Slot::IntOrString(slot) => {
                *slot = if random.random() { IntOrString::String(text) } else { IntOrString::Int(number as i32) }
            }
            Slot::Json(slot) => *slot = RawJson::from(&json!({"a": value(random, 2)})),
            Slot::Struct(inner) => self.fields(inner),
            Slot::List(list) => (0..random.random_range(1..3)).for_each(|_| self.value(list.append_item(), words)),
            Slot::Map(map) => self.value(map.value_mut(text), &[]),
        }
    }
}
