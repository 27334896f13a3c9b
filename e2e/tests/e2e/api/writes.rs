use keelson_e2e::{Lab, Run, eventually};
use serde_json::json;

use super::{CONFIG_MAPS, curl, kubectl};

fn config(data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{{data}}}}}")
}

#[test]
fn a_write_needs_the_present_version_and_one_that_changes_nothing_keeps_it() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create configmap a").succeeds();
    let before = lab.get(&["configmap/a"]);
    let replace = || kubectl(&lab, "replace -f -").input(&before.to_string()).attempt();

    replace().unwrap();
    kubectl(&lab, "label configmap a x=y --dry-run=server").succeeds();
    assert_eq!(lab.get(&["configmap/a"]), before);

    kubectl(&lab, "label configmap a x=y").succeeds();
    assert!(replace().unwrap_err().contains("the object has been modified"));
    kubectl(&lab, "create configmap a").fails_with("already exists");
}

#[test]
fn concurrent_patches_all_take_effect() {
    let lab = Lab::without_nodes();
    lab.apply(&config(""));
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let mut patch = kubectl(&lab, &format!(r#"patch configmap a -p {{"data":{{"k{writer}":""}}}}"#));
            scope.spawn(move || patch.succeeds());
        }
    });
    assert_eq!(lab.get(&["configmap/a"])["data"].as_object().unwrap().len(), 8);
}

#[test]
fn appliers_own_their_fields() {
    let lab = Lab::without_nodes();
    let apply = |flags: &str, data| {
        kubectl(&lab, &format!("apply -f - --server-side --field-manager={flags}")).input(&config(data)).attempt()
    };
    apply("one", "shared: a, own: a").unwrap();
    assert!(apply("two", "shared: b").unwrap_err().contains(r#"conflict with "one": .data.shared"#));
    apply("two --force-conflicts", "shared: b").unwrap();
    apply("one", "").unwrap();
    assert!(apply("one --validate=ignore", "}, date: {k: v").unwrap_err().contains(".date: field not declared"));
    assert_eq!(lab.get(&["configmap/a"])["data"], json!({"shared": "b"}));
}

#[test]
fn a_finalizer_holds_an_object_until_it_is_taken_off() {
    let lab = Lab::without_nodes();
    lab.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, finalizers: [example.com/hold]}}");
    kubectl(&lab, "delete configmap a --wait=false").succeeds();
    assert_ne!(lab.field("configmap/a", ".metadata.deletionTimestamp").unwrap(), "");
    kubectl(&lab, r#"patch configmap a --type=json -p [{"op":"remove","path":"/metadata/finalizers"}]"#).succeeds();
    kubectl(&lab, "get configmap a").fails_with("NotFound");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let lab = Lab::without_nodes();
    for (body, cause) in [
        (json!({"metadata": {"name": "a/b"}}), "metadata.name: Invalid value"),
        (json!({"metadata": {"name": "a", "namespace": "other"}}), "does not match the namespace"),
        (json!({"metadata": {"name": "a"}, "kind": "Secret"}), "does not match the expected kind"),
        (json!({"metadata": {"name": "a"}, "data": {"k": 1}}), "data.k"),
        (json!({"metadata": {"name": "a"}, "date": {}}), r#"unknown field "date""#),
        (json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(2 << 20)}}), "Too long"),
    ] {
        let path = format!("{CONFIG_MAPS}?fieldValidation=Strict");
        lab.kubectl(&["create", "--raw", &path, "-f", "-"]).input(&body.to_string()).fails_with(cause);
    }
    kubectl(&lab, "create configmap a -n nowhere").fails_with(r#"namespaces "nowhere" not found"#);
    kubectl(&lab, "get configmap a").fails_with("NotFound");
}

#[test]
fn an_eviction_spends_the_budget() {
    let lab = Lab::without_nodes();
    lab.add_idle_node("idle");
    let patch = |object: &str, status: &str| {
        lab.kubectl(&["patch", object, "--subresource=status", "--type=merge", "-p", status]).succeeds()
    };
    for name in ["a", "b"] {
        let spec = "{nodeName: idle, containers: [{name: c, image: c}]}";
        eventually(|| {
            kubectl(&lab, "create -f -")
                .input(&format!(
                    "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: web}}}}, spec: {spec}}}"
                ))
                .attempt()
        });
        patch(
            &format!("pod/{name}"),
            r#"{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}"#,
        );
    }
    kubectl(&lab, "create pdb web --selector app=web --min-available 1").succeeds();
    patch("pdb/web", r#"{"status": {"observedGeneration": 1, "disruptionsAllowed": 1}}"#);

    let evict = |name: &str| {
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}).to_string();
        kubectl(&lab, &format!("create --raw /api/v1/namespaces/default/pods/{name}/eviction -f -"))
            .input(&body)
            .attempt()
    };
    evict("a").unwrap();
    assert_eq!(
        lab.field("pod/a", r#".status.conditions[?(@.type=="DisruptionTarget")].reason"#).unwrap(),
        "EvictionByEvictionAPI"
    );
    assert!(evict("b").unwrap_err().contains("disruption budget"));
}

#[test]
fn input_past_a_limit_is_refused_and_the_server_lives_on() {
    let lab = Lab::without_nodes();
    let before = lab.pids();
    kubectl(&lab, "create configmap a").succeeds();
    let aliases =
        (1..12).map(|n| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9))).collect::<String>();
    for (method, media, body, code) in [
        ("POST", "json", " ".repeat((3 << 20) + 1), "413"),
        ("POST", "yaml", format!("l0: &l0 a\n{aliases}"), "400"),
        ("PATCH", "merge-patch+json", r#"{"a":"#.repeat(100_000), "400"),
        (
            "PATCH",
            "json-patch+json",
            json!(vec![json!({"op": "add", "path": "/data", "value": {}}); 10_001]).to_string(),
            "413",
        ),
    ] {
        let mut curl = curl(&lab, &format!("{CONFIG_MAPS}{}", if method == "POST" { "" } else { "/a" }));
        curl.input(&body).args(["--http1.1", "-o", "/dev/null", "-w", "%{http_code}"]);
        curl.args(["-H", &format!("Content-Type: application/{media}"), "-X", method, "--data-binary", "@-"]);
        assert_eq!(curl.succeeds(), code, "{media}");
    }
    assert_eq!(lab.pids(), before);
}

#[test]
fn a_strict_apply_names_a_repeated_key_and_an_undeclared_field_as_clients_expect() {
    let lab = Lab::without_nodes();
    let apply = |fields: &str| {
        let mut curl = curl(&lab, &format!("{CONFIG_MAPS}/a?fieldManager=a&fieldValidation=Strict"));
        curl.args(["-XPATCH", "-HContent-Type: application/apply-patch+yaml", "--data-binary", "@-"]);
        curl.input(&format!("apiVersion: v1\nkind: ConfigMap\n{fields}")).succeeds()
    };
    assert!(apply("data:\n  a: b\n  a: c\n").contains(r#"line 5: key \"a\" already set in map"#));
    assert!(apply("metadata: {odd: 1}\n").contains(".metadata.odd: field not declared in schema"));
}
