use keelson_e2e::{Lab, Run, eventually_is};
use serde_json::{Value, json};

use super::{curl, kubectl, save};

const POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules: [{level: RequestResponse, namespaces: [shop], resources: [{resources: [services]}]}]";

#[test]
fn the_log_tells_who_did_what_and_who_tried() {
    let lab = Lab::vacant();
    let (policy, log) = (save(&lab, "policy.yaml", POLICY), save(&lab, "audit.log", ""));
    let flags = [format!("policy-file={policy}"), format!("log-path={log}")]
        .map(|flag| format!("--flag=apiserver:--audit-{flag}"));
    lab.keelson(&["up", "--nodes", "0"]).args(flags).succeeds();
    kubectl(&lab, "create namespace shop").succeeds();
    let services = "/api/v1/namespaces/shop/services";

    kubectl(&lab, "create service clusterip web --tcp 80 -n shop").succeeds();
    kubectl(&lab, "delete service web -n shop --as ada").fails_with("Forbidden");
    curl(&lab, services).args(["--oauth2-bearer", "wrong"]).fails_with("401");
    kubectl(&lab, &format!("get --raw {services}?watch=1&timeoutSeconds=1")).succeeds();

    let events = || {
        Vec::from_iter(
            std::fs::read_to_string(&log).unwrap().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
        )
    };
    let gist = |event: &Value| {
        let fields = [
            "/stage",
            "/verb",
            "/user/username",
            "/impersonatedUser/username",
            "/objectRef/name",
            "/responseStatus/code",
        ];
        Value::from_iter(fields.iter().filter_map(|field| event.pointer(field).cloned()))
    };
    let expected = json!([
        ["ResponseComplete", "create", "admin", "web", 201],
        ["ResponseComplete", "delete", "admin", "ada", "web", 403],
        ["ResponseComplete", "list", 401],
        ["ResponseStarted", "watch", "admin", 200],
        ["ResponseComplete", "watch", "admin", 200],
    ]);
    eventually_is(expected, || Ok(Value::from_iter(events().iter().map(gist))));
    let [created, refused, ..] = &events()[..] else { unreachable!() };
    assert_eq!(
        (&created["kind"], &created["requestObject"]["spec"]["ports"][0]["port"]),
        (&json!("Event"), &json!(80))
    );
    assert!(
        created["responseObject"]["spec"]["clusterIP"].is_string()
            && created["responseObject"]["metadata"]["managedFields"].is_null()
    );
    assert_eq!(refused["annotations"]["authorization.k8s.io/decision"], "forbid");
}
