//! Servers that the API server calls: a conversion webhook, and aggregated APIs.

use axum::Router;
use axum::extract::Request;
use axum::routing::{get, post};
use base64::prelude::*;
use keelson_e2e::{Lab, Run, eventually, eventually_is};
use keelson_pki::{Authority, ClientAuth, KeyPair, Pem, ServerTls, Subject};
use keelson_process::{Credential, Listener, Peer};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::custom::{define, pie};
use super::{kubectl, raw};

/// Serves on loopback as the Service `default/helper`, until the runtime is dropped. Returns how to reach and trust it.
fn serve(lab: &Lab, routes: Router) -> (Runtime, Value) {
    let authority = Authority::generate("helper").unwrap();
    let issued = authority.issue(&Subject::server("helper", ["helper.default.svc"])).unwrap();
    let credential = KeyPair { certificate: Pem::Data(issued.certificate.into()), key: Pem::Data(issued.key.into()) };
    let proxies = lab
        .kubectl(&["get", "-n", "kube-system", "configmap/extension-apiserver-authentication", "-o"])
        .arg("jsonpath={.data.requestheader-client-ca-file}")
        .succeeds();
    let tls = ServerTls::new(credential, Pem::Data(proxies.into()), ClientAuth::Optional).unwrap();

    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(Listener::bind(([127, 0, 0, 1], 0).into(), tls)).unwrap();
    let service = json!({"namespace": "default", "name": "helper", "port": listener.address().port()});
    runtime.spawn(listener.serve(routes, Default::default()));
    kubectl(lab, "create service externalname helper --external-name localhost").succeeds();
    (runtime, json!({"service": service, "caBundle": BASE64_STANDARD.encode(authority.certificate_pem())}))
}

/// `v2` spells the filling in capitals.
async fn convert(body: String) -> String {
    let request = serde_json::from_str::<Value>(&body).unwrap()["request"].take();
    let mut objects = request["objects"].clone();
    for object in objects.as_array_mut().unwrap() {
        let (to, filling) = (&request["desiredAPIVersion"], object["spec"]["filling"].as_str().unwrap());
        object["spec"]["filling"] =
            if to == "food.example/v2" { filling.to_uppercase() } else { filling.to_lowercase() }.into();
        object["apiVersion"] = to.clone();
    }
    json!({"response": {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}})
        .to_string()
}

#[test]
fn a_webhook_converts_between_versions() {
    let lab = Lab::without_nodes();
    let (helper, reach) = serve(&lab, Router::new().route("/", post(convert)));
    define(
        &lab,
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": reach}}),
    );
    lab.apply(&pie("a", "filling: PLUM"));
    assert_eq!(lab.field("pies.v1.food.example/a", ".spec.filling").unwrap(), "plum");
    assert_eq!(
        kubectl(&lab, "get pies.v2.food.example -o name --field-selector spec.filling=PLUM").succeeds(),
        "pie.food.example/a"
    );

    drop(helper);
    kubectl(&lab, "create -f -")
        .input(&pie("b", "filling: FIG"))
        .fails_with("conversion webhook for Pie.food.example failed");
    assert_eq!(lab.field("pies.v1.food.example", ".items[*].metadata.name").unwrap(), "a");
}

async fn echo(request: Request) -> String {
    let Credential::Verified(proxy) = &request.extensions().get::<Peer>().unwrap().credential else {
        panic!("a stranger")
    };
    let names = ["x-remote-user", "authorization", "impersonate-user"];
    json!([proxy.name, names.map(|name| request.headers().get(name).map(|value| value.to_str().unwrap()))]).to_string()
}

#[test]
fn an_aggregated_api_hears_who_asks_and_fails_alone() {
    let lab = Lab::without_nodes();
    let resources = json!({"resources": [{"name": "echoes", "kind": "Echo", "verbs": ["list"]}]}).to_string();
    let routes =
        Router::new().route("/apis/sound.example/v1", get(resources)).route("/apis/sound.example/v1/echoes", get(echo));
    let (helper, mut spec) = serve(&lab, routes);
    let rest = json!({"group": "sound.example", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1});
    spec.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    lab.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.sound.example"}, "spec": spec}).to_string());
    let available = || lab.field("apiservice/v1.sound.example", ".status.conditions[0].status");
    eventually_is("True", available);
    assert_eq!(kubectl(&lab, "api-resources --api-group sound.example -o name").succeeds(), "echoes.sound.example");

    let ask = "get --raw /apis/sound.example/v1/echoes --as ann";
    kubectl(&lab, ask).fails_with("Forbidden");
    assert_eq!(
        kubectl(&lab, ask).arg("--as-group=system:masters").succeeds(),
        r#"["front-proxy-client",["ann",null,null]]"#
    );

    drop(helper);
    kubectl(&lab, "get --raw /apis/sound.example/v1/echoes").fails_with("ServiceUnavailable");
    eventually_is("False", available);
    assert_eq!(raw(&lab, "/api/v1/namespaces/default")[0]["kind"], "Namespace");
}

#[test]
fn an_autoscaler_follows_each_kind_of_metric_from_an_adapter() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create deployment web --image none").succeeds();
    let pod = eventually(|| lab.field("pods", ".items[0].metadata.name"));
    kubectl(&lab, "patch pod --subresource status -p").args([r#"{"status": {"phase": "Running"}}"#, &pod]).succeeds();
    let (custom, external) = ("/apis/custom.metrics.k8s.io/v1beta1", "/apis/external.metrics.k8s.io/v1beta1");
    let answer = |values: &[&str]| {
        let items =
            Vec::from_iter(values.iter().map(|value| json!({"describedObject": {"name": pod}, "value": value})));
        get(json!({"items": items}).to_string())
    };
    let routes = Router::new()
        .route(&format!("{custom}/namespaces/default/pods/{{any}}/calls"), answer(&["20"]))
        .route(&format!("{custom}/namespaces/default/deployments.apps/web/calls"), answer(&["29500m"]))
        .route(&format!("{external}/namespaces/default/calls"), answer(&["15", "25"]))
        .fallback(async || r#"{"resources": []}"#);
    let (_helper, mut spec) = serve(&lab, routes);
    for group in ["custom.metrics.k8s.io", "external.metrics.k8s.io"] {
        let rest = json!({"group": group, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 1});
        spec.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
        let metadata = json!({"name": format!("v1beta1.{group}")});
        lab.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec}).to_string());
    }

    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    for (kind, replicas) in [("Pods", "2"), ("Object", "3"), ("External", "4")] {
        let mut source = json!({"metric": {"name": "calls"}, "target": {"type": "AverageValue", "averageValue": 10}});
        if kind == "Object" {
            source["describedObject"] = web.clone();
        }
        let spec =
            json!({"scaleTargetRef": web, "maxReplicas": 9, "metrics": [{"type": kind, kind.to_lowercase(): source}]});
        lab.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}).to_string());
        eventually_is(replicas, || lab.field("deployment/web", ".spec.replicas"));
    }
}
