//! Seeded clusters with every kind of rule. Reused work must give what a naive evaluation, and a new engine, would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use keelson_api::core::{Node, Pod, Service};
use keelson_api::{Message, Time};
use keelson_scheduler::{Decision, Engine, Profile};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::{A_WHILE, engine, node, oracle, pod};

const KEYS: [&str; 3] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"];

struct World {
    random: StdRng,
    now: Instant,
    engine: Engine,
    /// Few, so that pods repeat.
    templates: Vec<Pod>,
    nodes: BTreeMap<String, Node>,
    pods: BTreeMap<String, Arc<Pod>>,
    placements: usize,
    victims: usize,
}

fn service() -> Service {
    Service::from_value(&json!({"metadata": {"namespace": "0", "name": "web"}, "spec": {"selector": {"app": "0"}}}))
        .unwrap()
}

impl World {
    fn new(seed: u64, has_priorities: bool) -> Self {
        let (templates, nodes, pods, placements, victims) = Default::default();
        let random = StdRng::seed_from_u64(seed);
        let mut world =
            Self { random, now: Instant::now(), engine: engine(&[]), templates, nodes, pods, placements, victims };
        world.engine.record(&service(), true);
        world.templates = (0..5).map(|_| world.template(has_priorities)).collect();
        (0..8).for_each(|_| world.put_node());
        world
    }

    fn below(&mut self, limit: i32) -> i32 {
        self.random.random_range(0..limit)
    }

    /// What `make` gives, once in so many times.
    fn sometimes(&mut self, times: i32, make: impl FnOnce(&mut Self) -> Value) -> Vec<Value> {
        Vec::from_iter((self.below(times) == 0).then(|| make(self)))
    }

    fn term(&mut self) -> Value {
        let selector = json!({"matchLabels": {"app": self.below(3).to_string()}});
        json!({"topologyKey": KEYS.choose(&mut self.random), "labelSelector": selector})
    }

    fn affinity(&mut self) -> Value {
        let term = |world: &mut Self| {
            let mut term = world.term();
            term["namespaceSelector"] = json!(world.sometimes(3, |_| json!({})).pop());
            term
        };
        let preferred = self.sometimes(4, |it| json!({"weight": 1 + it.below(100), "podAffinityTerm": term(it)}));
        let required = [self.sometimes(5, term), self.sometimes(12, term)].concat();
        json!({
            "requiredDuringSchedulingIgnoredDuringExecution": required,
            "preferredDuringSchedulingIgnoredDuringExecution": preferred,
        })
    }

    fn constraint(&mut self) -> Value {
        let mut constraint = self.term();
        let more = json!({
            "maxSkew": 1 + self.below(2),
            "whenUnsatisfiable": (["DoNotSchedule", "ScheduleAnyway"].choose(&mut self.random)),
            "minDomains": 1 + self.below(3),
            "nodeAffinityPolicy": (["Honor", "Ignore"].choose(&mut self.random)),
            "nodeTaintsPolicy": (["Honor", "Ignore"].choose(&mut self.random)),
        });
        json_patch::merge(&mut constraint, &more);
        constraint
    }

    fn template(&mut self, has_priorities: bool) -> Pod {
        let ssd = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["0"]}]});
        let spec = json!({
            "priority": if has_priorities { self.below(3) } else { 0 },
            "containers": [{
                "image": format!("image:{}", self.below(2)),
                "ports": self.sometimes(6, |_| json!({"hostPort": 80})),
                "resources": {"requests": {"cpu": self.below(3), "memory": format!("{}Gi", self.below(3))}},
            }],
            "tolerations": self.sometimes(3, |_| json!({"key": "team", "operator": "Exists"})),
            "nodeSelector": self.sometimes(5, |_| json!({"disk": "1"})).pop(),
            "topologySpreadConstraints": ([self.sometimes(3, Self::constraint), self.sometimes(4, Self::constraint)].concat()),
            "affinity": {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution":
                    self.sometimes(3, |_| json!({"weight": 5, "preference": ssd}))},
                "podAffinity": self.affinity(),
                "podAntiAffinity": self.affinity(),
            },
        });
        let mut template = Arc::unwrap_or_clone(pod("", spec));
        template.metadata.namespace = (self.below(5) / 4).to_string();
        template.metadata.labels.insert("app".to_owned(), self.below(3).to_string());
        template
    }

    /// Adds a node, or gives one other properties.
    fn put_node(&mut self) {
        let name = self.below(10).to_string();
        let zone = Some(self.below(4)).filter(|zone| *zone > 0).map(|zone| zone.to_string());
        let labels = json!({KEYS[0]: name, KEYS[1]: zone, KEYS[2]: self.below(25).to_string(), "disk": self.below(2).to_string()});
        let effect = ["NoSchedule", "PreferNoSchedule"].choose(&mut self.random);
        let taints = self.sometimes(4, |_| json!({"key": "team", "effect": effect}));
        let images =
            self.sometimes(3, |it| json!({"names": [format!("image:{}", it.below(2))], "sizeBytes": 900 << 20}));
        let room = json!({"cpu": 2 + self.below(5), "memory": format!("{}Gi", 2 + self.below(5)), "pods": 5});
        let node = node(
            &name,
            json!({
                "metadata": {"labels": labels},
                "spec": {"taints": taints, "unschedulable": self.below(10) == 0},
                "status": {"allocatable": room, "images": images},
            }),
        );
        self.engine.apply_node(&node);
        self.nodes.insert(name, node);
    }

    fn write(&mut self, pod: Pod) {
        let pod = Arc::new(pod);
        self.engine.apply_pod(&pod);
        self.pods.insert(pod.metadata.uid.clone(), pod);
    }

    fn delete(&mut self, uid: &str) {
        self.engine.remove_pod(&self.pods.remove(uid).unwrap());
    }

    fn change(&mut self, number: u32) {
        let some_pod = self.pods.values().choose(&mut self.random).map(|pod| Pod::clone(pod));
        match (self.below(16), some_pod) {
            (0 | 1, _) => self.put_node(),
            (2, _) => {
                let name = self.below(10).to_string();
                self.nodes.remove(&name).iter().for_each(|node| self.engine.remove_node(node));
            }
            (3..=6, Some(pod)) => self.delete(&pod.metadata.uid),
            (7, Some(mut pod)) => {
                pod.metadata.labels.insert("app".to_owned(), self.below(3).to_string());
                self.write(pod);
            }
            (8, Some(mut pod)) if !pod.spec.node_name.is_empty() => {
                pod.metadata.deletion_timestamp = Some(Time::now());
                self.write(pod);
            }
            _ => {
                let mut pod = self.templates.choose(&mut self.random).unwrap().clone();
                pod.metadata.uid = number.to_string();
                self.write(pod);
            }
        }
    }

    /// The nodes that the pod fits, once the pods that `is_gone` holds for have left.
    fn fitting(&self, pod: &Pod, is_gone: impl Fn(&Pod) -> bool) -> Vec<&str> {
        let staying = self.pods.values().filter(|it| !is_gone(it));
        let placed = Vec::from_iter(staying.filter_map(|it| Some((&**it, self.nodes.get(&it.spec.node_name)?))));
        let nodes = Vec::from_iter(self.nodes.values());
        nodes.iter().filter(|node| oracle::fits(pod, node, &nodes, &placed)).map(|node| &*node.metadata.name).collect()
    }

    /// What an engine that remembers nothing, and scores every node, chooses.
    fn afresh(&self, pod: &Arc<Pod>) -> Option<String> {
        let in_order = self.engine.cluster().nodes().iter().map(|node| self.nodes[&node.name].clone());
        let mut fresh = engine(&Vec::from_iter(in_order));
        fresh.record(&service(), true);
        self.pods.values().filter(|it| !it.spec.node_name.is_empty()).for_each(|it| fresh.apply_pod(it));
        fresh.explain(&Profile::rules("test"), pod).best().map(str::to_owned)
    }

    /// Carries out all decisions. A victim leaves at once.
    fn settle(&mut self, judge: impl Fn(&Self, &Decision)) {
        loop {
            let Some(decision) = self.engine.decide(self.now) else {
                if self.engine.pending()[1] == 0 {
                    return;
                }
                self.now += A_WHILE;
                continue;
            };
            judge(self, &decision);
            match decision {
                Decision::Place { pod, node } => {
                    let mut bound = Pod::clone(&pod.pod);
                    bound.spec.node_name = node;
                    self.write(bound);
                    self.placements += 1;
                }
                Decision::Unschedulable { diagnosis, .. } => {
                    for victim in diagnosis.nomination.iter().flat_map(|it| &it.victims) {
                        self.delete(victim.uid());
                        self.victims += 1;
                    }
                }
            }
        }
    }
}

/// Gives the numbers of placements and of victims.
fn run(has_priorities: bool, judge: impl Fn(&World, &Decision, u64)) -> (usize, usize) {
    let (mut placements, mut victims) = (0, 0);
    for seed in 0..60 {
        let mut world = World::new(seed, has_priorities);
        for number in 0..150 {
            world.change(number);
            if world.below(2) == 0 {
                world.settle(|world, decision| judge(world, decision, seed));
                for pod in world.pods.values().filter(|pod| pod.spec.node_name.is_empty()) {
                    assert_eq!(world.fitting(pod, |_| false), [""; 0], "seed {seed}: {} waits", pod.metadata.uid);
                }
            }
        }
        (placements, victims) = (placements + world.placements, victims + world.victims);
    }
    (placements, victims)
}

#[test]
fn each_pod_gets_the_best_of_the_nodes_that_it_fits_and_none_that_fits_is_left_waiting() {
    let (placements, _) = run(false, |world, decision, seed| match decision {
        Decision::Place { pod, node } => {
            assert!(world.fitting(&pod.pod, |_| false).contains(&node.as_str()), "seed {seed}");
            assert_eq!(Some(node), world.afresh(&pod.pod).as_ref(), "seed {seed}");
        }
        Decision::Unschedulable { pod, .. } => assert_eq!(world.fitting(&pod.pod, |_| false), [""; 0], "seed {seed}"),
    });
    assert!(placements > 1500, "{placements}");
}

#[test]
fn preemption_takes_only_lesser_pods_and_makes_enough_room() {
    let (_, victims) = run(true, |world, decision, seed| match decision {
        Decision::Place { pod, node } => {
            assert!(world.fitting(&pod.pod, |_| false).contains(&node.as_str()), "seed {seed}");
        }
        Decision::Unschedulable { pod, diagnosis } => {
            let Some(nomination) = diagnosis.nomination.as_ref().filter(|it| !it.victims.is_empty()) else { return };
            assert!(nomination.victims.iter().all(|victim| victim.priority() < pod.priority()), "seed {seed}");
            let is_victim = |other: &Pod| nomination.victims.iter().any(|it| it.uid() == other.metadata.uid);
            assert!(world.fitting(&pod.pod, is_victim).contains(&nomination.node.as_str()), "seed {seed}");
        }
    });
    assert!(victims > 100, "{victims}");
}
