//! Somebody who will not leave the workloads alone.

use std::time::Duration;

use fastrand::Rng;
use keelson_api::apps::Deployment;
use keelson_api::json;
use keelson_api::meta::DeleteOptions;
use keelson_kinds::Part;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::nodes;
use crate::store::{NODE, Store, USER};
use crate::workloads::{self, BATTERED, BROKEN, GUARDED, JOBS, NODES, is_active};

const STEPS: u32 = 120;

/// At the end, each workload is left in a state that it can reach, and nothing more is due.
pub async fn meddle(store: &Mutex<Store>, mut random: Rng) {
    for step in 0..STEPS {
        sleep(Duration::from_millis(random.u64(..5000))).await;
        act(&mut store.lock(), step, &mut random);
    }
    let mut store = store.lock();
    GUARDED.iter().for_each(|(plural, name)| set_image(&mut store, plural, name, "last"));
    edit(&mut store, "deployments", "web", json!({"spec": {"paused": false}}));
    edit(&mut store, "jobs", "patient", json!({"spec": {"suspend": false}}));
    edit(&mut store, "cronjobs", "minutely", json!({"spec": {"suspend": true}}));
}

fn act(store: &mut Store, step: u32, random: &mut Rng) {
    let ((plural, name), image) = (random.choice(BATTERED).unwrap(), format!("image-{}", random.u32(..4)));
    match random.u32(..20) {
        0..3 => {
            let (plural, name) = random.choice(GUARDED).unwrap();
            set_image(store, plural, name, if random.u32(..4) == 0 { BROKEN } else { &image });
        }
        3 | 4 => set_image(store, plural, name, &image),
        5..8 if plural != "daemonsets" => edit(store, plural, name, json!({"spec": {"replicas": random.u32(..7)}})),
        5..8 => {
            let labels = json!({"roam": random.bool().then_some("here")});
            edit(store, "nodes", random.choice(NODES).unwrap(), json!({"metadata": {"labels": labels}}));
        }
        8 => edit(store, "deployments", "web", json!({"spec": {"paused": random.bool()}})),
        9 => {
            edit(store, "jobs", "patient", json!({"spec": {"suspend": random.bool(), "parallelism": random.u32(1..5)}}))
        }
        10 => {
            // A change before the controller's first look counts as part of the template.
            let configured = store.objects.get::<Deployment>("configured").unwrap();
            if configured.metadata.annotation("keelson.dev/config-seen").is_some() {
                edit(store, "configmaps", "settings", json!({"data": {"step": step.to_string()}}));
            }
        }
        11 => {
            let propagation_policy = random.choice(["Background", "Foreground", "Orphan"]).map(str::to_owned);
            _ = store.delete(USER, plural, name, &DeleteOptions { propagation_policy, ..DeleteOptions::default() });
        }
        12..15 if store.objects.find(plural, name).is_err() => workloads::create(store, plural, name, random),
        12..15 => {}
        _ => harm_a_pod(store, random),
    }
}

fn harm_a_pod(store: &mut Store, random: &mut Rng) {
    let app = random.choice([&BATTERED.map(|(_, name)| name)[..], &JOBS].concat()).unwrap();
    let Some(mut pod) = random.choice(Vec::from_iter(workloads::pods_of(&store.objects, app))).cloned() else {
        return;
    };
    if random.u32(..3) == 0 && is_active(&pod) && !pod.spec.node_name.is_empty() {
        nodes::end(&mut pod, "Failed");
        store.put(NODE, "pods", Box::new(pod));
    } else {
        store.delete(USER, "pods", &pod.metadata.name, &DeleteOptions::default()).unwrap();
    }
}

fn set_image(store: &mut Store, plural: &str, name: &str, image: &str) {
    edit(
        store,
        plural,
        name,
        json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": image}]}}}}),
    );
}

fn edit(store: &mut Store, plural: &str, name: &str, patch: Value) {
    let Ok(old) = store.objects.find(plural, name) else { return };
    let (mut whole, mut object) = (json::to_value(&*old), store.kinds[plural].blank());
    json_patch::merge(&mut whole, &patch);
    json::decode_value(&whole, &mut *object).unwrap();
    store.update(USER, plural, object, Part::Main).unwrap();
}
