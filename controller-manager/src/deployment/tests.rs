//! The real plan against ReplicaSets that are only numbers.

use std::sync::Arc;

use keelson_api::apps::{Deployment, ReplicaSet};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::plan::{Action, Observed, plan};
use super::revision;
use super::sizes::{Bounds, size, sum};
use crate::testing::{at, object};

struct World {
    deployment: Deployment,
    sets: Vec<ReplicaSet>,
    /// Whether pods that were told to stop are still there.
    lingering: bool,
    now: u64,
    created: u32,
}

fn rolling(surge: impl Into<Value>, unavailable: impl Into<Value>) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge.into(), "maxUnavailable": unavailable.into()}})
}

impl World {
    /// With the image `a` rolled out.
    fn new(spec: Value) -> Self {
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"image": "a"}]}});
        let defaults = json!({"template": template, "progressDeadlineSeconds": 600});
        let base = json!({"metadata": {"name": "web", "uid": "web"}, "spec": defaults});
        let deployment = Arc::unwrap_or_clone(object(base, json!({"spec": spec})));
        let mut world = Self { deployment, sets: Vec::new(), lingering: false, now: 1, created: 0 };
        world.converge();
        world
    }

    fn release(&mut self, image: &str) -> &mut Self {
        self.deployment.spec.template.spec.containers[0].image = image.to_owned();
        self
    }

    /// Carries out at most `limit` of the plan's writes, and says whether it had any.
    fn reconcile(&mut self, limit: usize) -> bool {
        let sets: Vec<_> = self.sets.iter().cloned().map(Arc::new).collect();
        let has_pods = |set: &ReplicaSet| self.lingering || set.status.replicas > 0;
        let plan =
            plan(&Observed { deployment: &self.deployment, sets: &sets, has_pods: &has_pods, now: at(self.now) });
        let busy = !plan.actions.is_empty() || plan.deployment != self.deployment;
        if plan.actions.len() < limit {
            self.deployment = plan.deployment;
        }
        plan.actions.into_iter().take(limit).for_each(|action| self.apply(action));
        busy
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::Create(mut set) => {
                self.created += 1;
                (set.metadata.uid, set.metadata.generation) = (self.created.to_string(), 1);
                set.metadata.creation_timestamp = Some(at(self.created.into()));
                self.sets.push(set);
            }
            Action::Update { mut set, .. } => {
                let stored = self.sets.iter_mut().find(|stored| stored.metadata.uid == set.metadata.uid).unwrap();
                set.metadata.generation += i64::from(set.spec != stored.spec);
                *stored = set;
            }
            Action::Delete(set) => self.sets.retain(|stored| stored.metadata.uid != set.metadata.uid),
        }
    }

    /// The ReplicaSet's controller catches up, and `starts` pods become available, unless the image is `broken`.
    fn run_set(&mut self, index: usize, starts: i32) {
        let set = &mut self.sets[index];
        let starts = if set.spec.template.spec.containers[0].image == "broken" { 0 } else { starts };
        set.status.replicas = size(set);
        set.status.available_replicas = (set.status.available_replicas + starts).min(size(set));
        set.status.observed_generation = set.metadata.generation;
    }

    fn converge(&mut self) -> &mut Self {
        for _ in 0..200 {
            (0..self.sets.len()).for_each(|index| self.run_set(index, 1000));
            if !self.reconcile(usize::MAX) {
                return self;
            }
        }
        panic!("it never comes to rest: {:?}", self.sets);
    }

    /// `image#revision=size` of each ReplicaSet, and the reason of the `Progressing` condition.
    fn summary(&self) -> String {
        let image = |set: &ReplicaSet| set.spec.template.spec.containers[0].image.clone();
        let sets = self.sets.iter().map(|set| format!("{}#{}={} ", image(set), revision::number(set), size(set)));
        let progressing = self.deployment.status.conditions.iter().find(|condition| condition.r#type == "Progressing");
        sets.collect::<String>() + &progressing.unwrap().reason
    }
}

#[test]
fn surge_rounds_up_and_unavailability_rounds_down() {
    for (replicas, strategy, expected) in [
        (3, rolling("25%", "25%"), (4, 3)),
        (3, rolling(0, "50%"), (3, 2)),
        (3, rolling("0%", "1%"), (3, 2)),
        (3, rolling(i32::MAX, 9), (i32::MAX, 0)),
        (0, rolling(1, 1), (0, 0)),
        (3, json!({"type": "Recreate"}), (3, 3)),
    ] {
        let bounds = Bounds::of(&World::new(json!({"replicas": replicas, "strategy": strategy})).deployment);
        assert_eq!((bounds.max_total, bounds.min_available), expected, "{strategy}");
    }
}

#[test]
fn rollouts_keep_their_bounds_whenever_they_are_cut_short_or_redirected() {
    for seed in 0..150 {
        let mut random = StdRng::seed_from_u64(seed);
        let (replicas, strategy) =
            (random.random_range(1..9), rolling(random.random_range(0..3), random.random_range(0..3)));
        let mut world = World::new(json!({"replicas": replicas, "strategy": strategy}));
        let bounds = Bounds::of(&world.deployment);
        for step in 0..150 {
            match random.random_range(0..12) {
                0 => _ = world.release(["a", "b", "c", "broken"][random.random_range(0..4)]),
                1..6 => _ = world.reconcile(random.random_range(1..4)),
                _ => world.run_set(random.random_range(0..world.sets.len()), random.random_range(0..3)),
            }
            let (pods, available) =
                (sum(&world.sets, |set| set.status.replicas), sum(&world.sets, |set| set.status.available_replicas));
            assert!(pods <= bounds.max_total && available >= bounds.min_available, "seed {seed}, step {step}");
        }
        let replicas = random.random_range(0..9);
        world.deployment.spec.replicas = Some(replicas);
        world.release("b").converge();
        assert_eq!(
            (world.deployment.status.updated_replicas, sum(&world.sets, size)),
            (replicas, replicas),
            "seed {seed}"
        );
        assert!(world.created <= 4, "seed {seed}: a template got a second ReplicaSet");
    }
}

#[test]
fn a_stuck_rollout_times_out_and_can_be_undone() {
    let mut world = World::new(json!({"replicas": 3, "strategy": rolling("25%", "25%")}));
    assert_eq!(world.release("broken").converge().summary(), "a#1=3 broken#2=1 ReplicaSetUpdated");
    world.now += 601;
    assert_eq!(world.converge().summary(), "a#1=3 broken#2=1 ProgressDeadlineExceeded");
    assert_eq!(world.release("a").converge().summary(), "a#3=3 broken#2=0 NewReplicaSetAvailable");
    assert_eq!(world.sets[0].metadata.annotations["deployment.kubernetes.io/revision-history"], "1");
    assert_eq!(world.deployment.metadata.annotations[revision::REVISION], "3");
}

#[test]
fn scaling_in_the_middle_of_a_rollout_keeps_the_proportions() {
    let mut world = World::new(json!({"replicas": 10, "strategy": rolling(3, 2)}));
    assert_eq!(world.release("broken").converge().summary(), "a#1=8 broken#2=5 ReplicaSetUpdated");
    world.deployment.spec.replicas = Some(15);
    world.reconcile(1);
    world.reconcile(usize::MAX);
    assert_eq!(world.summary(), "a#1=11 broken#2=7 ReplicaSetUpdated");
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll() {
    let mut world = World::new(json!({"replicas": 1, "strategy": rolling(1, 0)}));
    (world.deployment.spec.paused, world.deployment.spec.replicas) = (true, Some(2));
    assert_eq!(world.release("b").converge().summary(), "a#1=2 DeploymentPaused");
    world.deployment.spec.paused = false;
    assert_eq!(world.converge().summary(), "a#1=0 b#2=2 NewReplicaSetAvailable");
}

#[test]
fn recreate_waits_for_the_last_old_pod() {
    let mut world = World::new(json!({"replicas": 2, "strategy": {"type": "Recreate"}}));
    world.lingering = true;
    assert_eq!(world.release("b").converge().summary(), "a#1=0 ReplicaSetUpdated");
    world.lingering = false;
    assert_eq!(world.converge().summary(), "a#1=0 b#2=2 NewReplicaSetAvailable");
}

#[test]
fn history_is_trimmed_by_revision() {
    let mut world = World::new(json!({"replicas": 1, "strategy": rolling(1, 0), "revisionHistoryLimit": 2}));
    for image in ["b", "c", "a", "d"] {
        world.release(image).converge();
    }
    assert_eq!(world.summary(), "a#4=0 c#3=0 d#5=1 NewReplicaSetAvailable");
}

#[test]
fn a_replica_set_with_another_controllers_hash_is_taken_as_it_is() {
    let mut world = World::new(json!({"replicas": 2, "strategy": rolling(1, 0)}));
    world.sets[0].metadata.name = "web-5d8f6c7b9".to_owned();
    world.sets[0].spec.template.metadata.labels.insert("pod-template-hash".to_owned(), "5d8f6c7b9".to_owned());
    assert!(!world.reconcile(usize::MAX));
}

#[test]
fn a_collision_leads_to_another_name_and_any_name_fits() {
    let World { mut deployment, sets, .. } = World::new(json!({"strategy": rolling(1, 0)}));
    assert!(!revision::is_collision(&deployment, &sets[0]));
    deployment.metadata.uid = "reborn".to_owned();
    assert!(revision::is_collision(&deployment, &sets[0]));
    deployment.status.collision_count = Some(1);
    assert_ne!(revision::new_set(&deployment, 1).metadata.name, sets[0].metadata.name);
    deployment.metadata.name = "a.".repeat(126) + "a";
    assert_eq!(keelson_api::names::dns_subdomain(&revision::new_set(&deployment, 1).metadata.name), Ok(()));
}
