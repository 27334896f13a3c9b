use crate::Part;
use crate::testing::write;

#[test]
fn a_new_object_is_judged_field_by_field() {
    let cases = [
        ("ConfigMap", "data: {a/b: x}".to_owned(), "data[a/b] Invalid"),
        ("Secret", "type: kubernetes.io/tls, stringData: {tls.crt: x}".to_owned(), "data[tls.key] Required"),
        ("Namespace", "metadata: {name: a.b}".to_owned(), "metadata.name Invalid"),
        ("Node", "spec: {podCIDR: nowhere}".to_owned(), "spec.podCIDRs[0] Invalid"),
        ("Role", "rules: [{verbs: [get], nonResourceURLs: [/x]}]".to_owned(), "rules[0].nonResourceURLs Invalid"),
        ("ClusterRoleBinding", "roleRef: {kind: Role, name: r}".to_owned(), "roleRef.kind Unsupported"),
        ("Event", "involvedObject: {namespace: other}".to_owned(), "involvedObject.namespace Invalid"),
    ];
    for (kind, fields, expected) in cases {
        assert_eq!(write(kind, None, &fields, Part::Main).1, expected, "{kind} {fields}");
    }
}

#[test]
fn some_fields_cannot_change() {
    let cases = [
        ("ConfigMap", "immutable: true".to_owned(), "immutable: true, data: {a: b}".to_owned(), "data Forbidden"),
        ("Node", "spec: {podCIDR: 10.0.0.0/24}".to_owned(), String::new(), "spec.podCIDRs Forbidden"),
        (
            "Lease",
            "metadata: {deletionTimestamp: '2025-01-01T00:00:00Z'}".to_owned(),
            "metadata: {finalizers: [a/b]}".to_owned(),
            "metadata.finalizers Forbidden",
        ),
    ];
    for (kind, old, new, expected) in cases {
        assert_eq!(write(kind, Some(&old), &new, Part::Main).1, expected, "{kind} {new}");
    }
}
