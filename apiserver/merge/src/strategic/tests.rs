use keelson_api::core::PodSpec;
use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, yaml};

use super::*;

fn patched<M: Message>(target: &str, patch: &str) -> Result<Value> {
    let mut target = parse(target);
    strategic_merge(&mut target, &parse(patch), Shape::of(M::schema())).map(|()| target)
}

fn parse(text: &str) -> Value {
    yaml::document(format!("{{{text}}}").as_bytes()).unwrap()
}

#[test]
fn lists_merge_as_their_schema_and_the_directives_say() {
    let target = "volumes: [{name: a, emptyDir: {}}, {name: b}]";
    for (patch, expected) in [
        ("volumes: [{name: c}]", "[{name: c}, {name: a, emptyDir: {}}, {name: b}]"),
        ("volumes: [{name: b, nfs: {path: /}}]", "[{name: a, emptyDir: {}}, {name: b, nfs: {path: /}}]"),
        ("volumes: [{name: a, emptyDir: null}]", "[{name: a}, {name: b}]"),
        ("volumes: [{name: a, $patch: delete}]", "[{name: b}]"),
        ("volumes: [{name: c}, {$patch: replace}]", "[{name: c}]"),
        ("volumes: [{name: a, $retainKeys: [name, nfs], nfs: {}}]", "[{name: a, nfs: {}}, {name: b}]"),
        ("$setElementOrder/volumes: [{name: b}, {name: a}]", "[{name: b}, {name: a, emptyDir: {}}]"),
        (
            "$setElementOrder/volumes: [{name: b}, {name: c}], volumes: [{name: c}]",
            "[{name: a, emptyDir: {}}, {name: b}, {name: c}]",
        ),
    ] {
        assert_eq!(patched::<PodSpec>(target, patch), Ok(parse(&format!("volumes: {expected}"))), "{patch}");
    }
    assert_eq!(
        patched::<PodSpec>("tolerations: [{key: a}]", "tolerations: [{key: b}]"),
        Ok(parse("tolerations: [{key: b}]"))
    );
}

#[test]
fn maps_and_sets_merge() {
    let target = "labels: {a: one}, finalizers: [f, g]";
    for (patch, expected) in [
        ("labels: {b: two}", "labels: {a: one, b: two}, finalizers: [f, g]"),
        ("labels: {$patch: replace, b: two}", "labels: {b: two}, finalizers: [f, g]"),
        ("labels: {$patch: delete}", "labels: {}, finalizers: [f, g]"),
        ("labels: null, annotations: {a: null, b: two}", "annotations: {b: two}, finalizers: [f, g]"),
        ("finalizers: [g, h]", "labels: {a: one}, finalizers: [f, g, h]"),
        ("$deleteFromPrimitiveList/finalizers: [f]", "labels: {a: one}, finalizers: [g]"),
    ] {
        assert_eq!(patched::<ObjectMeta>(target, patch), Ok(parse(expected)), "{patch}");
    }
}

#[test]
fn a_malformed_patch_says_what_is_wrong() {
    for (patch, complaint) in [
        ("volumes: [{nfs: {}}]", "does not contain declared merge key: name"),
        ("$patch: shuffle", "unknown patch type"),
        ("$retainKeys: [a], b: 1", r#"sets "b""#),
        ("$retainKeys: a", "must be a list"),
        ("$setElementOrder/volumes: [{name: a}, {name: b}], volumes: [{name: b}, {name: a}]", "do not follow"),
    ] {
        let error = patched::<PodSpec>("volumes: [{name: a}]", patch).unwrap_err().to_string();
        assert!(error.contains(complaint), "{patch}: {error}");
    }
}
