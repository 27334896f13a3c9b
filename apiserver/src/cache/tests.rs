use std::collections::BTreeMap;

use keelson_api::core::Pod;
use keelson_api::meta::ObjectMeta;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn pods() -> Arc<Shelf> {
    Cache::new(keelson_kinds::stored(), Default::default()).of::<Pod>().clone()
}

/// Puts the pod on `node`, or deletes it.
fn write(shelf: &Shelf, revision: i64, name: &str, node: Option<&str>, now: Instant) {
    let entry = node.map(|node| {
        let mut pod = Pod { metadata: ObjectMeta::named("default", name), ..Pod::default() };
        pod.spec.node_name = node.to_owned();
        Arc::new(Entry::new(&shelf.kind, &mut pod, revision))
    });
    shelf.objects.write().apply(shelf.key("default", name).into(), revision, entry, now);
}

fn on_node(shelf: &Shelf, node: &str) -> Filter {
    Filter::parse(&*shelf.kind, "", &format!("spec.nodeName={node}"), |field| field).unwrap()
}

#[test]
fn a_past_list_and_the_events_since_agree_with_what_was_written() {
    for seed in 0..20 {
        let (shelf, mut random) = (pods(), StdRng::seed_from_u64(seed));
        let (_, mut live) = shelf.objects.write().watch(0, on_node(&shelf, "a")).unwrap();
        let mut states = vec![BTreeMap::new()];
        for revision in 1..=60 {
            let name = format!("pod-{}", random.random_range(0..8));
            let node = [None, Some("a"), Some("b")][random.random_range(0..3)];
            write(&shelf, revision, &name, node, Instant::now());
            let state = states.push_mut(states[states.len() - 1].clone());
            state.remove(&name);
            state.extend(node.map(|node| (name, (revision, node))));
        }
        let on_a = |state: &BTreeMap<String, (i64, &str)>| -> BTreeMap<String, i64> {
            state
                .iter()
                .filter(|(_, (_, node))| *node == "a")
                .map(|(name, (revision, _))| (name.clone(), *revision))
                .collect()
        };
        let replay = |mut state: BTreeMap<String, i64>, events: Vec<Event>| {
            for Event { change, entry, .. } in events {
                assert_eq!(state.remove(&*entry.name).is_none(), change == "ADDED", "seed {seed}");
                state.extend((change != "DELETED").then(|| (entry.name.to_string(), entry.revision)));
            }
            state
        };
        for (revision, state) in (0..).zip(&states) {
            let mut objects = shelf.objects.write();
            let listed: Vec<_> =
                objects.at(revision, &shelf.span("default"), None).unwrap().map(|entry| entry.revision).collect();
            assert_eq!(listed, state.values().map(|(revision, _)| *revision).collect::<Vec<_>>(), "seed {seed}");
            let filter = on_node(&shelf, "a");
            let indexed = objects.at(revision, &shelf.span(""), filter.node(&*shelf.kind)).unwrap();
            let indexed = indexed.filter(|entry| filter.matches(entry)).map(|it| (it.name.to_string(), it.revision));
            assert_eq!(BTreeMap::from_iter(indexed), on_a(state), "seed {seed}");
            let (missed, _) = objects.watch(revision, on_node(&shelf, "a")).unwrap();
            assert_eq!(replay(on_a(state), missed), on_a(&states[60]), "seed {seed}");
        }
        let events = std::iter::from_fn(|| live.try_recv().ok()).collect();
        assert_eq!(replay(BTreeMap::new(), events), on_a(&states[60]), "seed {seed}");
    }
}

#[test]
fn a_slow_watcher_is_closed_without_a_gap() {
    let shelf = pods();
    let (_, mut events) = shelf.objects.write().watch(0, Filter::default()).unwrap();
    let fits = watchers::BUFFER as i64;
    (1..=fits + 1).for_each(|revision| write(&shelf, revision, "web", Some("a"), Instant::now()));
    assert_eq!(events.try_recv().unwrap().entry.revision, 1);
    write(&shelf, fits + 2, "web", Some("a"), Instant::now());
    assert!(std::iter::from_fn(|| events.blocking_recv()).map(|event| event.entry.revision).eq(2..=fits));
}

#[test]
fn history_that_is_forgotten_is_refused() {
    let (shelf, start) = (pods(), Instant::now());
    (1..=150).for_each(|revision| write(&shelf, revision, "web", Some("a"), start));
    let mut objects = shelf.objects.write();
    objects.tidy(start + Duration::from_secs(100));
    assert!(objects.watch(49, Filter::default()).is_none());
    assert_eq!(objects.watch(50, Filter::default()).unwrap().0.len(), 100);
}
