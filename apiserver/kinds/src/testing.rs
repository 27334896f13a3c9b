//! Each case is a manifest in YAML's flow style, and what becomes of it.

use jiff::Timestamp;
use keelson_api::{Object, json, yaml};
use serde_json::Value;

use super::*;

pub fn read(name: &str, fields: &str) -> (Arc<dyn Kind>, Box<dyn Object>) {
    let kind = stored().into_iter().find(|kind| kind.resource().kind == name).unwrap();
    let mut object = kind.blank();
    let report =
        json::decode_value(&yaml::document(format!("{{{fields}}}").as_bytes()).unwrap(), &mut *object).unwrap();
    assert_eq!(report.faults, [""; 0]);
    strategy::or(&mut object.metadata_mut().name, "web");
    if kind.resource().namespaced {
        "default".clone_into(&mut object.metadata_mut().namespace);
    }
    kind.fill_defaults(&mut *object);
    (kind, object)
}

/// The result of a create, or of an update from `old`, and its faults as `FIELD PROBLEM, ...`.
pub fn write(name: &str, old: Option<&str>, new: &str, part: Part) -> (Value, String) {
    let (kind, mut object) = read(name, new);
    let old = old.map(|old| read(name, old).1);
    kind.prepare(&mut *object, old.as_deref(), part);
    let faults = kind.validate(&*object, old.as_deref(), part);
    let faults: Vec<_> = faults.iter().map(|fault| format!("{} {:?}", fault.field, fault.problem)).collect();
    (json::to_value(&*object), faults.join(", "))
}

/// Each case is what a create states, and its faults.
#[track_caller]
pub fn creates(name: &str, cases: &[(&str, &str)]) {
    for (fields, expected) in cases {
        assert_eq!(write(name, None, fields, Part::Main).1, *expected, "{name} {fields}");
    }
}

/// Each case replaces some text in `old`, and has these faults.
#[track_caller]
pub fn updates(name: &str, part: Part, old: &str, cases: &[(&str, &str, &str)]) {
    for (from, to, expected) in cases {
        assert!(old.contains(from), "{from}");
        assert_eq!(write(name, Some(old), &old.replacen(from, to, 1), part).1, *expected, "{name}: {from} to {to}");
    }
}

#[test]
fn every_kind_fills_its_columns_and_fields() {
    for kind in stored() {
        assert_eq!(kind.row(&*kind.blank(), Timestamp::UNIX_EPOCH).len(), kind.columns().len());
        assert_eq!(kind.fields(&*kind.blank()).len(), kind.info().fields.len());
    }
}
