//! A seeded cluster in which pods and nodes come and go, watches lag, and bindings are slow or fail.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelson_api::core::{Node, Pod};
use keelson_scheduler::{Decision, Engine, PodInfo};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::{A_WHILE, engine, node, pod};

const RESOURCES: [&str; 3] = ["cpu", "memory", "example.com/gpu"];
const PODS_PER_NODE: usize = 4;

struct World {
    random: StdRng,
    now: Instant,
    engine: Engine,
    /// Every node that may exist, and whether it does.
    nodes: BTreeMap<String, (Node, bool)>,
    pods: BTreeMap<String, Arc<Pod>>,
    /// What the pod watch has yet to deliver: a pod, and whether it still exists.
    watch: VecDeque<(Arc<Pod>, bool)>,
    bindings: Vec<(Arc<PodInfo>, String)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let nodes = ["a", "b", "c"].map(|name| {
            let mut room = json!({"pods": PODS_PER_NODE});
            RESOURCES.iter().for_each(|name| room[name] = json!(random.random_range(2..8)));
            (name.to_owned(), (node(name, json!({"status": {"allocatable": room}})), false))
        });
        let (pods, watch, bindings) = Default::default();
        Self { random, now: Instant::now(), engine: engine(&[]), nodes: nodes.into(), pods, watch, bindings }
    }

    fn step(&mut self, number: u32) {
        match self.random.random_range(0..12) {
            0 => self.toggle_node(),
            1 | 2 => self.create_pod(number),
            3 => self.delete_pod(),
            4 => self.now += Duration::from_secs(1),
            5 | 6 => _ = self.decide(),
            7 => self.finish_binding(false),
            8 => self.finish_binding(true),
            _ => self.deliver(),
        }
    }

    fn toggle_node(&mut self) {
        let (node, exists) = self.nodes.values_mut().choose(&mut self.random).unwrap();
        *exists = !*exists;
        if *exists { self.engine.apply_node(node) } else { self.engine.remove_node(node) }
    }

    fn create_pod(&mut self, number: u32) {
        let mut container = json!({"ports": [{"hostPort": self.random.random_range(0..6) / 4 * 80}]});
        RESOURCES
            .iter()
            .for_each(|name| container["resources"]["requests"][name] = json!(self.random.random_range(0..3)));
        let priority = self.random.random_range(0..3);
        self.write(pod(&number.to_string(), json!({"containers": [container], "priority": priority})));
    }

    fn write(&mut self, pod: Arc<Pod>) {
        self.pods.insert(pod.metadata.uid.clone(), pod.clone());
        self.watch.push_back((pod, true));
    }

    fn delete_pod(&mut self) {
        let chosen = self.pods.keys().choose(&mut self.random).cloned();
        self.watch.extend(chosen.and_then(|uid| self.pods.remove(&uid)).map(|pod| (pod, false)));
    }

    fn deliver(&mut self) {
        match self.watch.pop_front() {
            Some((pod, true)) => self.engine.apply_pod(&pod),
            Some((pod, false)) => self.engine.remove_pod(&pod),
            None => {}
        }
    }

    fn decide(&mut self) -> bool {
        let decision = self.engine.decide(self.now);
        match &decision {
            Some(Decision::Place { pod, node }) => self.bindings.push((pod.clone(), node.clone())),
            Some(Decision::Unschedulable { diagnosis, .. }) => {
                let victims = diagnosis.nomination.iter().flat_map(|it| &it.victims);
                self.watch.extend(victims.filter_map(|it| self.pods.remove(it.uid())).map(|pod| (pod, false)));
            }
            None => {}
        }
        decision.is_some()
    }

    fn finish_binding(&mut self, succeeds: bool) {
        let Some(index) = (0..self.bindings.len()).choose(&mut self.random) else { return };
        let (info, node) = self.bindings.swap_remove(index);
        let Some(mut pod) = self.pods.get(info.uid()).filter(|_| succeeds).cloned() else {
            self.engine.not_bound(&info, self.now);
            return;
        };
        assert_eq!(pod.spec.node_name, "", "a pod was bound twice");
        Arc::make_mut(&mut pod).spec.node_name = node;
        self.write(pod);
    }

    /// The rules, evaluated naively from the objects themselves.
    fn fits(&self, node: &Node, more: Option<&Arc<Pod>>) -> bool {
        let there = self.pods.values().filter(|pod| pod.spec.node_name == node.metadata.name).chain(more);
        let containers: Vec<_> = there.map(|pod| &pod.spec.containers[0]).collect();
        let sum = |name| containers.iter().map(|container| container.resources.requests[name].value()).sum::<i64>();
        containers.len() <= PODS_PER_NODE
            && containers.iter().filter(|container| container.ports[0].host_port > 0).count() <= 1
            && RESOURCES.into_iter().all(|name| sum(name) <= node.status.allocatable[name].value())
    }

    fn calm_down(&mut self) {
        while !self.watch.is_empty() || !self.bindings.is_empty() || self.decide() {
            self.deliver();
            self.finish_binding(true);
            if self.engine.pending()[1] > 0 {
                self.now += A_WHILE;
            }
        }
    }
}

#[test]
fn no_node_is_overfilled_and_no_pod_that_fits_is_left_waiting() {
    let (mut bound, mut waiting) = (0, 0);
    for seed in 0..100 {
        let mut world = World::new(seed);
        for number in 0..300 {
            world.step(number);
            assert!(world.nodes.values().all(|(node, _)| world.fits(node, None)), "seed {seed}, step {number}");
        }
        world.now += A_WHILE;
        world.calm_down();
        for pod in world.pods.values() {
            let has_room = world.nodes.values().any(|(node, exists)| *exists && world.fits(node, Some(pod)));
            assert!(!(pod.spec.node_name.is_empty() && has_room), "seed {seed}: pod {} waits", pod.metadata.uid);
            *(if pod.spec.node_name.is_empty() { &mut waiting } else { &mut bound }) += 1;
        }
    }
    assert!(bound > 300 && waiting > 300, "the seeds must fill nodes: {bound} bound, {waiting} waiting");
}
