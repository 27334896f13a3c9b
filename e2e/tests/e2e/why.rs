//! `keelson why`, about faults that real programs have reported.

use keelson_e2e::{IMAGE, Lab, Run, eventually};
use serde_json::json;

#[test]
fn it_follows_a_workload_a_service_a_claim_and_a_namespace_to_their_causes() {
    let lab = Lab::with_nodes(&["--nodes", "1"]);
    let says = |subject: &str, words: &str| {
        eventually(|| {
            let answer = lab.keelson(&["why", subject]).attempt()?;
            if answer.contains(words) { Ok(()) } else { Err(answer) }
        })
    };
    lab.kubectl(&["create", "deployment", "web", "--image", IMAGE]).succeeds();
    lab.kubectl(&["expose", "deployment", "web", "--port", "8080"]).succeeds();
    says("svc/web", "shows no fault");
    lab.kubectl(&["set", "resources", "deployment/web", "--requests", "cpu=9000"]).succeeds();
    says("deployment/web", "lower the request for cpu");

    lab.kubectl(&["create", "deployment", "broken", "--image", IMAGE, "--", "sh", "-c", "exit 3"]).succeeds();
    lab.kubectl(&["expose", "deployment", "broken", "--port", "8080"]).succeeds();
    says("service/broken", "exited with 3");

    let spec = json!({"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    lab.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec})
            .to_string(),
    );
    says("pvc/data", "no storage class fast");

    lab.kubectl(&["create", "namespace", "shop"]).succeeds();
    lab.apply("---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: shop, finalizers: [shop.test/count]}}");
    lab.kubectl(&["delete", "namespace", "shop", "--wait=false"]).succeeds();
    says("ns/shop", "configmap/held is being deleted, and waits for the finalizer shop.test/count");
    lab.keelson(&["why", "gadget/one"]).fails_with("no kind \"gadget\"");
}
