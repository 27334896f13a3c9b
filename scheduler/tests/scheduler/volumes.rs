//! Claims decide nodes.

use std::sync::Arc;
use std::time::Instant;

use keelson_api::core::{PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::storage::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass};
use keelson_client::Client;
use keelson_scheduler::plugins::VolumeBinding;
use keelson_scheduler::{Decision, Engine, Profile, Reservation, Surrounding};
use serde_json::{Value, json};

use crate::{A_WHILE, node, pod};

/// The nodes a and b, each in the zone of its name, and a class that waits for pods.
struct World {
    engine: Engine,
    profile: Arc<Profile>,
    held: Vec<Reservation>,
    now: Instant,
}

impl World {
    fn new(mut class: Value) -> Self {
        let client = Client::in_process(|| unreachable!("nothing is bound here"));
        let profile = Arc::new(Profile::rules("test").with(VolumeBinding::new(&client)));
        let mut world = Self { engine: Engine::new(profile.clone()), profile, held: Vec::new(), now: Instant::now() };
        for name in ["a", "b"] {
            world
                .engine
                .apply_node(&node(name, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": name}}})));
        }
        (class["metadata"], class["volumeBindingMode"]) = (json!({"name": "late"}), json!("WaitForFirstConsumer"));
        world.add::<StorageClass>(class);
        world
    }

    fn add<K: Surrounding>(&mut self, object: Value) {
        self.engine.record(&K::from_value(&object).unwrap(), true);
    }

    fn volume(&mut self, name: &str, node: &str) {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let spec = json!({
            "storageClassName": "late", "capacity": {"storage": 5}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        self.add::<PersistentVolume>(
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}),
        );
    }

    fn claim(&mut self, name: &str, changes: Value) {
        let spec = json!({"storageClassName": "late", "resources": {"requests": {"storage": 5}}});
        let mut claim = json!({"metadata": {"name": name, "uid": name}, "spec": spec});
        json_patch::merge(&mut claim, &changes);
        self.add::<PersistentVolumeClaim>(claim);
    }

    fn place(&mut self, name: &str, claim: &str) -> String {
        self.engine.apply_pod(&user(name, claim));
        self.next()
    }

    fn next(&mut self) -> String {
        self.now += A_WHILE;
        match self.engine.decide(self.now) {
            Some(Decision::Place { pod, node }) => {
                self.held.push(Reservation::take(&self.profile, &pod, &node).unwrap());
                node
            }
            Some(Decision::Unschedulable { diagnosis, .. }) => diagnosis.to_string(),
            None => String::new(),
        }
    }
}

fn user(name: &str, claim: &str) -> Arc<Pod> {
    pod(name, json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

fn bound_to(volume: &str) -> Value {
    json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": volume}})
}

#[tokio::test]
async fn a_volume_is_promised_once_and_a_new_one_wakes_whoever_waits() {
    let mut world = World::new(json!({"provisioner": "kubernetes.io/no-provisioner"}));
    world.volume("first", "b");
    assert!(world.place("one", "x").contains(r#"persistentvolumeclaim "x" not found"#));
    world.claim("x", json!({}));
    world.claim("y", json!({}));
    assert_eq!(world.next(), "b");
    assert_eq!(world.place("sharing", "x"), "b");
    assert!(world.place("two", "y").contains("2 node(s) didn't find available persistent volumes"));
    world.volume("second", "a");
    assert_eq!(world.next(), "a");
}

#[tokio::test]
async fn a_volume_is_made_only_where_it_may_be_and_there_is_room() {
    let in_b = json!([{"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": ["b"]}]}]);
    let mut world = World::new(json!({"provisioner": "d", "allowedTopologies": in_b}));
    world.add::<CSIDriver>(json!({"metadata": {"name": "d"}, "spec": {"storageCapacity": true}}));
    world.claim("x", json!({}));
    for (room, expected) in [(4, "1 node(s) did not have enough free storage"), (5, "b")] {
        world.add::<CSIStorageCapacity>(json!({"storageClassName": "late", "nodeTopology": {}, "capacity": room}));
        let found = world.place("one", "x");
        assert!(found == expected || expected != "b" && found.contains(expected), "{found}");
    }
    world.claim("y", json!({"spec": {"storageClassName": ""}}));
    assert!(world.place("two", "y").contains("unbound immediate"));
}

#[tokio::test]
async fn zones_counts_and_sole_users_are_respected() {
    let mut world = World::new(json!({"provisioner": "d"}));
    for name in ["x", "y"] {
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": "b__c"}});
        world.add::<PersistentVolume>(
            json!({"metadata": metadata, "spec": {"csi": {"driver": "d", "volumeHandle": name}}}),
        );
        let mut claim = bound_to(name);
        claim["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
        world.claim(name, claim);
    }
    world.add::<CSINode>(
        json!({"metadata": {"name": "b"}, "spec": {"drivers": [{"name": "d", "allocatable": {"count": 1}}]}}),
    );
    assert_eq!(world.place("one", "x"), "b");
    assert!(world.place("full", "y").contains("1 node(s) exceed max volume count"));
    world.engine.remove_pod(&user("full", "y"));
    assert!(world.place("rival", "x").contains("ReadWriteOncePod"));
    world.engine.remove_pod(&user("one", "x"));
    assert_eq!(world.next(), "b");
}
