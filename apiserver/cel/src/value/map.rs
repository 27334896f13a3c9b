use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::Value;
use super::json::read;
use crate::cost::{Meter, VALUE_WORK, VISIT_WORK};
use crate::declared::{DYNAMIC, Declared, Form};
use crate::error::{Outcome, failed};

/// A map, or an object of a schema.
#[derive(Clone)]
pub enum Map<'a> {
    Input(&'a serde_json::Map<String, Json>, &'a Form),
    Made(Rc<Entries<'a>>),
}

#[derive(Default)]
pub struct Entries<'a> {
    by_key: BTreeMap<Key<'a>, Value<'a>>,
    depth: usize,
}

/// A string, a bool or a whole number. Equal numbers are one key, whatever their types.
struct Key<'a>(Value<'a>);

impl<'a> Key<'a> {
    fn new(value: &Value<'a>) -> Option<Self> {
        (matches!(value, Value::String(_) | Value::Bool(_)) || value.whole().is_some()).then(|| Self(value.clone()))
    }

    fn rank(&self) -> (Option<&str>, Option<i128>, bool) {
        match &self.0 {
            Value::String(text) => (Some(text), None, false),
            other => (None, other.whole(), matches!(other, Value::Bool(true))),
        }
    }
}

impl Ord for Key<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Key<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.rank() == other.rank()
    }
}

impl Eq for Key<'_> {}

impl<'a> Entries<'a> {
    /// Returns whether the key is new.
    pub fn set(&mut self, key: Value<'a>, value: Value<'a>, meter: &Meter) -> Outcome<bool> {
        // The first entry allocates a node of the tree, which has room for eleven.
        meter.work(VALUE_WORK * if self.by_key.is_empty() { 22 } else { 3 })?;
        meter.scan(key.text_bytes())?;
        let key = Key::new(&key).ok_or_else(|| failed(format!("unsupported key type: {}", key.kind().name())))?;
        self.depth = self.depth.max(value.depth());
        Ok(self.by_key.insert(key, value).is_none())
    }

    pub fn add(&mut self, key: Value<'a>, value: Value<'a>, meter: &Meter) -> Outcome<()> {
        let is_new = self.set(key.clone(), value, meter)?;
        if is_new { Ok(()) } else { Err(failed(format!("insert failed: key {} already exists", key.as_key()))) }
    }
}

impl<'a> Map<'a> {
    pub fn of(entries: Entries<'a>) -> Self {
        Self::Made(entries.into())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Input(entries, _) => entries.len(),
            Self::Made(entries) => entries.by_key.len(),
        }
    }

    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Input(..) => 0,
            Self::Made(entries) => 1 + entries.depth,
        }
    }

    /// An object shows only the fields of its schema, by their escaped names, and not those that are null.
    pub fn get(&self, key: &Value<'a>, meter: &Meter) -> Outcome<Option<Value<'a>>> {
        meter.scan(key.text_bytes())?;
        match (self, key) {
            (Self::Input(entries, Form::Object(object)), Value::String(name)) => {
                let found = object.field(name).and_then(|(name, field)| Some((entries.get(name)?, field)));
                found.filter(|(json, _)| !json.is_null()).map(|(json, field)| read(json, field, meter)).transpose()
            }
            _ => self.entry(key, meter),
        }
    }

    /// The value under a name as JSON has it.
    pub(super) fn raw(&self, name: &'a str, meter: &Meter) -> Outcome<Option<Value<'a>>> {
        self.entry(&name.into(), meter)
    }

    fn entry(&self, key: &Value<'a>, meter: &Meter) -> Outcome<Option<Value<'a>>> {
        match (self, key) {
            (Self::Input(entries, form), Value::String(name)) => {
                entries.get(&**name).map(|json| read(json, declared_under(name, form), meter)).transpose()
            }
            (Self::Input(..), _) => Ok(None),
            (Self::Made(entries), _) => Ok(Key::new(key).and_then(|key| entries.by_key.get(&key).cloned())),
        }
    }

    /// In the order of their keys.
    pub fn entries<'i>(&'i self, meter: &'i Meter) -> impl Iterator<Item = (Value<'a>, Outcome<Value<'a>>)> + 'i {
        let entries: Box<dyn Iterator<Item = (Value<'a>, _)>> = match *self {
            Self::Input(entries, form) => Box::new(
                entries
                    .iter()
                    .map(move |(name, json)| (name.as_str().into(), read(json, declared_under(name, form), meter))),
            ),
            Self::Made(ref entries) => {
                Box::new(entries.by_key.iter().map(|(key, value)| (key.0.clone(), Ok(value.clone()))))
            }
        };
        entries.map(|(key, value)| (key, meter.work(VISIT_WORK).and(value)))
    }

    pub(super) fn equals(&self, other: &Self, meter: &Meter) -> Outcome<bool> {
        if self.len() != other.len() {
            return Ok(false);
        }
        for (key, ours) in self.entries(meter) {
            meter.scan(key.text_bytes())?;
            match other.entry(&key, meter)? {
                Some(theirs) if ours?.equals(&theirs, meter)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn declared_under<'a>(name: &str, form: &'a Form) -> &'a Declared {
    match form {
        Form::Map(value) => value,
        Form::Object(object) => object.fields.get(name).unwrap_or(&DYNAMIC),
        _ => &DYNAMIC,
    }
}
