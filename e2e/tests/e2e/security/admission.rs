use axum::Router;
use axum::extract::Path;
use axum::routing::post;
use base64::prelude::*;
use keelson_e2e::{Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

use super::{Helper, curl, kubectl, pki};

/// `mirror` refuses, and tells what it was shown. `grow` reads a field that only an autoscaler of `v1` has, and `sidecar` adds a container.
async fn review(Path(action): Path<String>, body: String) -> String {
    let mut review: Value = serde_json::from_str(&body).unwrap();
    let request = review["request"].take();
    let patch = |path, value| {
        let patch = BASE64_STANDARD.encode(json!([{"op": "add", "path": path, "value": value}]).to_string());
        json!({"allowed": true, "patchType": "JSONPatch", "patch": patch, "warnings": ["patched"]})
    };
    review["response"] = match action.as_str() {
        "grow" => patch(
            "/spec/maxReplicas",
            json!(request["object"]["spec"]["targetCPUUtilizationPercentage"].as_i64().unwrap()),
        ),
        "sidecar" => patch("/spec/containers/-", json!({"name": "side", "image": "side"})),
        "stall" => std::future::pending().await,
        _ => {
            let shown =
                ["/operation", "/subResource", "/object/command", "/oldObject/metadata/name", "/userInfo/username"];
            json!({"status": {"code": 418, "message": Value::from_iter(shown.iter().filter_map(|field| request.pointer(field).cloned())).to_string()}})
        }
    };
    review["response"]["uid"] = request["uid"].clone();
    review.to_string()
}

fn register(lab: &Lab, helper: &Helper, kind: &str, action: &str, rule: &str, rest: &str) {
    let (url, trust) = (&helper.url, BASE64_STANDARD.encode(&helper.authority));
    lab.apply(&format!(
        "---\n{{apiVersion: admissionregistration.k8s.io/v1, kind: {kind}WebhookConfiguration, metadata: {{name: {action}}}, webhooks: [
          {{name: {action}.a.example, clientConfig: {{url: '{url}/{action}', caBundle: {trust}}}, admissionReviewVersions: [v1],
            sideEffects: None, rules: [{{apiGroups: ['*'], apiVersions: [v1], {rule}}}], {rest}}}]}}"
    ));
}

#[test]
fn webhooks_change_and_refuse_what_they_select() {
    let (lab, helper) = (Lab::without_nodes(), Helper::serve(|_| Router::new().route("/{action}", post(review))));
    register(&lab, &helper, "Mutating", "sidecar", "operations: [CREATE], resources: [pods]", "");
    kubectl(&lab, "run web --image web").succeeds();
    let side = lab.get(&["pod/web"])["spec"]["containers"][1].take();
    assert_eq!((&side["imagePullPolicy"], side["volumeMounts"].as_array().unwrap().len()), (&json!("Always"), 1));

    // It is made in v2, and the webhook knows only v1.
    register(&lab, &helper, "Mutating", "grow", "operations: [CREATE], resources: [horizontalpodautoscalers]", "");
    lab.apply("---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}");
    assert_eq!(lab.field("hpa/web", ".spec.maxReplicas").unwrap(), "80");

    let condition = "matchConditions: [{name: a, expression: \"request.name != 'spared'\"}]";
    register(&lab, &helper, "Validating", "mirror", "operations: [DELETE, CONNECT], resources: [pods/*]", condition);
    kubectl(&lab, "delete pod web").fails_with(r#""mirror.a.example" denied the request: ["DELETE","web","admin"]"#);
    kubectl(&lab, "exec web -- echo hi").fails_with(r#"["CONNECT","exec",["echo","hi"],"admin"]"#);
    kubectl(&lab, "run spared --image web").succeeds();
    kubectl(&lab, "delete pod spared").succeeds();

    let secrets = "operations: ['*'], resources: [secrets]";
    register(&lab, &helper, "Validating", "stall", secrets, "timeoutSeconds: 1");
    kubectl(&lab, "create secret generic a").fails_with(r#"?timeout=1s": context deadline exceeded"#);
    register(&lab, &helper, "Validating", "stall", secrets, "timeoutSeconds: 1, failurePolicy: Ignore");
    kubectl(&lab, "create secret generic a").succeeds();
}

#[test]
fn a_policy_judges_by_its_parameters_and_the_users_rights() {
    let lab = Lab::without_nodes();
    lab.apply(
        r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: small}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]}
  variables: [{name: most, expression: "params.data.?most"}]
  validations:
  - expression: "object.spec.replicas <= int(variables.most.value()) || authorizer.requestResource.check('grow').allowed()"
    messageExpression: "'at most ' + variables.most.value() + ' in ' + namespaceObject.metadata.name"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: small}
spec: {policyName: small, validationActions: [Deny], paramRef: {name: limits, parameterNotFoundAction: Deny}}
"#,
    );
    kubectl(&lab, "create rolebinding ada --clusterrole edit --user ada").succeeds();
    let create =
        |replicas: u32| kubectl(&lab, &format!("create deployment a --image a --dry-run=server --replicas {replicas}"));
    create(1).fails_with("no params found");
    kubectl(&lab, "create configmap limits --from-literal most=2").succeeds();
    eventually(|| create(2).arg("--as=ada").attempt());
    create(3).arg("--as=ada").fails_with("denied request: at most 2 in default");
    create(3).succeeds();
}

#[test]
fn a_namespace_bounds_its_pods_rights_and_sizes() {
    let lab = Lab::without_nodes();
    lab.apply("---\n{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, max: {cpu: 1}}]}}");
    kubectl(&lab, "run early --image a --privileged").succeeds();
    assert_eq!(lab.field("pod/early", ".spec.containers[0].resources.requests.cpu").unwrap(), "1");
    kubectl(&lab, r#"run big --image a --override-type strategic --overrides {"spec":{"containers":[{"name":"big","resources":{"limits":{"cpu":2}}}]}}"#)
        .fails_with("maximum cpu usage per Container is 1, but limit is 2");

    let label = |level| {
        kubectl(
            &lab,
            &format!("label namespace default --warnings-as-errors pod-security.kubernetes.io/enforce={level}"),
        )
    };
    label("strict").fails_with("must be one of");
    label("baseline").fails_with("Warning: early: privileged");
    kubectl(&lab, "run late --image a --privileged")
        .fails_with(r#"violates PodSecurity "baseline:latest": privileged"#);
    kubectl(&lab, "label pod early still=allowed").succeeds();
    kubectl(&lab, "set image pod/early early=b").fails_with("violates PodSecurity");
}

#[test]
fn a_quota_is_exact_when_two_servers_race_for_it() {
    let lab = Lab::up(&["--isolated", "--nodes", "0", "--control-planes", "2"]);
    kubectl(&lab, "create quota team --hard secrets=7").succeeds();
    let used = || lab.field("quota/team", ".status.used.secrets");
    let path = "/api/v1/namespaces/default/secrets?round=[1-20]";
    let second = format!("https://{}{path}", lab.address("apiserver-2"));
    let race = || {
        let mut racers = curl(&lab, path);
        racers
            .args([&second, "-Z", "--json", r#"{"metadata": {"generateName": "a-"}}"#, "--cert"])
            .arg(pki(&lab, "admin.crt"));
        racers.arg("--key").arg(pki(&lab, "admin.key")).fails_with("403");
        assert_eq!((lab.get(&["secrets"])["items"].as_array().unwrap().len(), used().unwrap()), (7, "7".to_owned()));
    };
    for _ in 0..2 {
        // Each server must have seen the quota, and have seen it empty.
        for server in ["apiserver-1", "apiserver-2"] {
            let cached = ["get", "--raw", "/api/v1/namespaces/default/resourcequotas/team?resourceVersion=0"];
            eventually_is(true, || {
                Ok(lab.kubectl_at(server, &cached).attempt()?.contains(r#""used":{"secrets":"0"}"#))
            });
        }
        race();
        kubectl(&lab, "create secret generic more")
            .fails_with("exceeded quota: team, requested: secrets=1, used: secrets=7");
        kubectl(&lab, "delete secrets --all").succeeds();
    }
}
