use keelson_api::Message;
use keelson_api::meta::ObjectMeta;
use serde_json::{Value, json};

use super::{Item, Scene};

/// Each object's UID is its name. The story is that of the first.
fn story(objects: &[(&str, &str, Value)]) -> String {
    fn add<M: Message>(all: &mut Vec<M>, object: &Value) {
        all.push(M::from_value(object).unwrap());
    }
    let mut scene = Scene::default();
    for (kind, name, mut object) in objects.iter().cloned() {
        (object["metadata"]["name"], object["metadata"]["uid"]) = (json!(name), json!(name));
        match kind {
            "Pod" => add(&mut scene.pods, &object),
            "PersistentVolumeClaim" => add(&mut scene.claims, &object),
            "PersistentVolume" => add(&mut scene.volumes, &object),
            "Service" => add(&mut scene.services, &object),
            "Deployment" => add(&mut scene.deployments, &object),
            "ReplicaSet" => add(&mut scene.replica_sets, &object),
            "Event" => add(&mut scene.events, &object),
            "Node" => add(&mut scene.nodes, &object),
            _ => {}
        }
        let metadata = ObjectMeta::from_value(&object["metadata"]).unwrap();
        scene.items.push(Item { kind: kind.to_owned(), resource: kind.to_lowercase() + "s", metadata });
    }
    scene.explain(&scene.items[0]).map(|finding| finding.to_string()).unwrap_or_default()
}

fn owned_by(owner: &str) -> Value {
    json!({"ownerReferences": [{"uid": owner, "controller": true, "blockOwnerDeletion": true}]})
}

fn event(about: &str, reason: &str, message: &str) -> (&'static str, &'static str, Value) {
    ("Event", "event", json!({"involvedObject": {"uid": about}, "reason": reason, "message": message}))
}

fn pod_with(mut container: Value) -> Value {
    container["name"] = json!("app");
    let spec = json!({"nodeName": "n", "restartPolicy": "Always"});
    json!({"metadata": owned_by("set"), "spec": spec, "status": {"phase": "Running", "containerStatuses": [container]}})
}

#[test]
fn a_rollout_is_followed_to_its_container() {
    let crashed = json!({"restartCount": 4, "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}});
    let status = json!({"replicas": 2, "updatedReplicas": 1, "availableReplicas": 1});
    let found = story(&[
        ("Deployment", "web", json!({"spec": {"replicas": 1}, "status": status})),
        ("ReplicaSet", "set", json!({"metadata": owned_by("web"), "status": {"replicas": 1}})),
        ("Pod", "one", pod_with(crashed)),
    ]);
    let expected = "\
deployment/web has 1 of 1 pods on its newest template, and 1 available.
  replicaset/set has 0 of 1 pods available.
    pod/one has the container app, which has had 4 restarts, and last ran out of memory.
      To do: raise its memory limit.
";
    assert_eq!(found, expected);
}

#[test]
fn each_fault_is_named() {
    let pod = |container| ("Pod", "one", pod_with(container));
    let ended = |code, message| json!({"lastState": {"terminated": {"exitCode": code, "message": message}}});
    let user = ("Pod", "one", json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}}));
    let claim = ("PersistentVolumeClaim", "data", json!({"spec": {"resources": {"requests": {"storage": 9}}}}));
    let service =
        |port| ("Service", "web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"targetPort": port}]}}));
    let labelled = |app| ("Pod", "one", json!({"metadata": {"labels": {"app": app}}}));
    let lost =
        ("Node", "n", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "message": "silent"}]}}));
    for (objects, expected) in [
        (vec![pod(ended(3, "no\u{1b}[2Jconfig"))], "exited with 3: no [2Jconfig"),
        (vec![pod(ended(0, ""))], "make it a Job"),
        (vec![pod(ended(137, "")), event("one", "Unhealthy", "Liveness probe failed")], "stopped for its probe"),
        (
            vec![pod(json!({"state": {"running": {}}})), event("one", "Unhealthy", "Readiness: 503")],
            "fails its probe: Readiness: 503",
        ),
        (vec![pod(json!({"image": "x", "state": {"waiting": {"reason": "ImagePullBackOff"}}}))], "lacks its image x"),
        (vec![pod(json!({})), lost], "node/n is not ready: silent"),
        (vec![("ReplicaSet", "set", json!({})), event("set", "FailedCreate", "quota")], "cannot make pods: quota"),
        (vec![user.clone()], "persistentvolumeclaim/data does not exist"),
        (vec![user.clone(), claim.clone(), event("data", "WaitForFirstConsumer", "")], "pod/one has no node"),
        (
            vec![user, claim, ("PersistentVolume", "v", json!({"status": {"phase": "Available"}}))],
            "is free, but it is too small",
        ),
        (vec![service(json!(80)), labelled("wbe")], "lacks the label app=web"),
        (vec![service(json!("http")), labelled("web")], "port named http"),
        (vec![service(json!(80)), labelled("web")], "pod/one has no node"),
    ] {
        let found = story(&objects);
        assert!(found.contains(expected), "{found}");
    }
    assert_eq!(story(&[("Pod", "one", json!({"status": {"phase": "Succeeded"}}))]), "");
}

#[test]
fn a_deletion_is_followed_to_its_finalizer_and_not_around_a_circle() {
    let going = |mut metadata: Value, finalizer: &str| {
        (metadata["deletionTimestamp"], metadata["finalizers"]) = (json!("2026-01-01T00:00:00Z"), json!([finalizer]));
        json!({"metadata": metadata})
    };
    let found = story(&[
        ("Namespace", "shop", going(json!({}), "")),
        ("Cart", "cart", going(json!({"namespace": "shop"}), "foregroundDeletion")),
        ("Till", "till", going(owned_by("cart"), "shop.test/count")),
    ]);
    assert!(
        found.contains("\n    till/till is being deleted, and waits for the finalizer shop.test/count."),
        "{found}"
    );
    assert_eq!(story(&[("Cart", "cart", going(owned_by("cart"), "foregroundDeletion"))]).lines().count(), 7);
}
