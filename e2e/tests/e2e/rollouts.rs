//! The rollouts that a workload asks for with an annotation.

use keelson_e2e::{IMAGE, Lab, NEXT_IMAGE, Run, eventually, eventually_is};

fn workload(kind: &str, name: &str, annotations: &str, container: &str) -> String {
    format!(
        "---\n{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}, annotations: {{{annotations}}}}},
          spec: {{selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}},
            spec: {{terminationGracePeriodSeconds: 1, containers: [{{name: web, {container}}}]}}}}}}}}\n"
    )
}

#[test]
fn a_workload_that_asks_rolls_when_its_settings_change() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    let settings = |colour: &str, word: &str| {
        lab.apply(&format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings}}, data: {{COLOUR: {colour}}}}}
---\n{{apiVersion: v1, kind: Secret, metadata: {{name: settings}}, stringData: {{WORD: {word}}}}}"
        ))
    };
    settings("red", "one");
    let container =
        format!("image: '{IMAGE}', envFrom: [{{configMapRef: {{name: settings}}}}, {{secretRef: {{name: settings}}}}]");
    let asking = ["Deployment", "StatefulSet", "DaemonSet"].map(|kind| {
        lab.apply(&workload(kind, &kind.to_lowercase(), "keelson.dev/roll-on-config-change: 'true'", &container));
        format!("{kind}/{}", kind.to_lowercase())
    });
    lab.apply(&workload("Deployment", "silent", "", &container));
    let all_see = |expected: &str| {
        for name in &asking {
            eventually_is(expected, || lab.kubectl(&["exec", name, "--", "sh", "-c", "echo $COLOUR $WORD"]).attempt());
        }
    };
    all_see("red one");
    for name in &asking {
        eventually(|| {
            lab.field(name, ".metadata.annotations")?.find("config-seen").ok_or(format!("{name} is not followed yet"))
        });
    }

    settings("blue", "one");
    all_see("blue one");
    lab.kubectl(&["label", "configmap", "settings", "only=metadata"]).succeeds();
    settings("blue", "two");
    all_see("blue two");
    assert_eq!(
        lab.field("deployment/deployment", r".metadata.annotations.deployment\.kubernetes\.io/revision").unwrap(),
        "3"
    );
    assert_eq!(lab.field("deployment/silent", ".metadata.generation").unwrap(), "1");
}

#[test]
fn a_stateful_set_that_asks_leaves_a_broken_revision_once_it_is_fixed() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    let apply = |image: &str| {
        let set = |name, annotations| {
            workload("StatefulSet", name, annotations, &format!("image: '{image}', imagePullPolicy: Never"))
        };
        lab.apply(&(set("asking", "keelson.dev/replace-broken-pods: 'true'") + &set("silent", "")))
    };
    let images = || lab.field("pods", ".items[*].spec.containers[0].image");
    apply(IMAGE);
    eventually_is(["v1"; 2], || lab.pages());
    apply("localhost/missing");
    eventually_is("localhost/missing localhost/missing", images);

    apply(NEXT_IMAGE);
    lab.kubectl(&["rollout", "status", "statefulset/asking", "--timeout", "120s"]).succeeds();
    assert_eq!(images(), Ok(format!("{NEXT_IMAGE} localhost/missing")));
}
