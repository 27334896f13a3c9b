use keelson_api::yaml;
use serde_json::json;

use super::*;
use crate::definition::tests::definition;
use crate::settle_names;

fn version(schema: &str, more: &str) -> Version {
    let mut definition = definition(schema, more);
    settle_names(&mut definition, &[], Default::default());
    Version::new(&definition, &definition.spec.versions[0])
}

fn pie(kind: &Version, fields: &str) -> Custom {
    let text = format!("{{apiVersion: food.example/v1, kind: Pie, metadata: {{name: a}}, {fields}}}");
    let mut pie = Custom::from_value(&yaml::document(text.as_bytes()).unwrap()).unwrap();
    kind.prune(&mut pie).unwrap();
    kind.fill_defaults(&mut pie);
    pie
}

fn faults(schema: &str, old: Option<&str>, new: &str) -> String {
    let kind = version(schema, "");
    let [old, new] = [old, Some(new)].map(|spec| Some(pie(&kind, &format!("spec: {}", spec?))));
    let faults = kind.validate(&new.unwrap(), old.as_ref().map(|old| old as _), Part::Main);
    faults.iter().map(|fault| format!("{} {:?}", fault.field, fault.problem)).collect::<Vec<_>>().join(", ")
}

#[test]
fn unknown_fields_and_nulls_go_and_defaults_come() {
    let kind = version(
        "type: object, properties: {a: {type: integer, default: 1}, b: {type: string}, c: {type: string, nullable: true},
          open: {type: object, x-kubernetes-preserve-unknown-fields: true}}",
        "",
    );
    let made = pie(&kind, "extra: 1, spec: {a: null, b: null, c: null, d: 1, open: {e: null}}");
    assert_eq!((made.rest.get("extra"), &made.rest["spec"]), (None, &json!({"a": 1, "c": null, "open": {"e": null}})));
}

#[test]
fn a_value_is_judged_by_its_schema() {
    let keyed = "type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k], items: {type: object, properties: {k: {type: integer}}}";
    for (schema, value, expected) in [
        ("type: number, multipleOf: 0.1", "0.3", ""),
        ("type: integer, maximum: 3, exclusiveMaximum: true", "3", "spec Invalid"),
        ("type: string, maxLength: 2", "éé", ""),
        ("type: string, format: date", "soon", "spec WrongType"),
        ("x-kubernetes-int-or-string: true", "true", "spec WrongType"),
        ("type: string, oneOf: [{minLength: 1}, {maxLength: 3}]", "ab", "<nil> Invalid"),
        (keyed, "[{k: 1}, {k: 2}, {k: 1}]", "spec[2] Duplicate"),
        ("type: object, x-kubernetes-embedded-resource: true", "{apiVersion: v1}", "spec.kind Required"),
    ] {
        assert_eq!(faults(schema, None, value), expected, "{schema}");
    }
}

#[test]
fn an_update_answers_only_for_what_it_changes() {
    let schema =
        "type: object, properties: {a: {type: integer, maximum: 5, x-kubernetes-validations: [{rule: self % 2 == 0}]},
        b: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf, reason: FieldValueForbidden}]}}";
    for (new, expected) in
        [("{a: 9, b: 3}", ""), ("{a: 7, b: 2}", "spec.a Invalid, spec.a Invalid"), ("{a: 9, b: 1}", "spec.b Forbidden")]
    {
        assert_eq!(faults(schema, Some("{a: 9, b: 2}"), new), expected, "{new}");
    }
}

#[test]
fn the_status_is_written_apart_and_makes_no_generation() {
    let kind = version("type: integer", "subresources: {status: {}},");
    for (part, expected) in [(Part::Main, (2, 1, 1)), (Part::Status, (1, 2, 0))] {
        let mut new = pie(&kind, "spec: 2, status: 2");
        kind.prepare(&mut new, Some(&pie(&kind, "spec: 1, status: 1")), part);
        let number = |field: &str| new.rest[field].as_i64().unwrap();
        assert_eq!((number("spec"), number("status"), new.metadata.generation), expected);
    }
}
