//! Plays the runtime and the worker, so that a pod's whole life is tested through `plan` and `status` alone.

mod stories;

use jiff::{SignedDuration, Timestamp};
use keelson_api::core::{ContainerStatus, Pod};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::plan::{Action, plan};
use super::situation::{Health, Memory, Situation, Stage, container_named};
use super::status::{Host, status};
use crate::config::resources::Limits;
use crate::runtime::{Observed, Run, Sandbox, State};
use crate::testing::object;

const MAX_ROUNDS: usize = 100;

struct World {
    pod: Pod,
    observed: Observed,
    memory: Memory,
    now: Timestamp,
}

impl World {
    fn new(spec: Value) -> Self {
        let (pod, observed, memory, now) =
            (object(json!({"spec": spec})), Observed::default(), Memory::default(), Timestamp::UNIX_EPOCH);
        let mut world = Self { pod, observed, memory, now };
        world.restart_agent();
        world
    }

    fn situation(&self) -> Situation<'_> {
        Situation { pod: &self.pod, observed: &self.observed, memory: &self.memory, now: self.now }
    }

    /// The agent forgets all but what it reads back from the pod's status.
    fn restart_agent(&mut self) {
        let Memory { health, gone, pod_limits, .. } = std::mem::take(&mut self.memory);
        self.memory =
            Memory { volumes_ready: true, network_ready: true, gone, health, pod_limits, ..Memory::default() };
        self.observed.sandboxes.iter_mut().for_each(|sandbox| sandbox.released = false);
        self.observed.forgive_cut_starts(self.now, &self.pod.status);
    }

    /// Acts until the plan is empty. Actions of one round are joined by `+`.
    fn settle(&mut self) -> String {
        let mut rounds = Vec::new();
        for _ in 0..MAX_ROUNDS {
            if self.situation().is_ending() {
                self.memory.ending_since.get_or_insert(self.now);
            }
            self.pod.status = status(
                self.situation(),
                &Host { address: "node", runtime: "test", ..Host::default() },
                &self.pod.status,
            );
            let actions = plan(self.situation()).actions;
            if actions.is_empty() {
                return rounds.join(", ");
            }
            rounds.push(actions.into_iter().map(|action| self.apply(action)).collect::<Vec<_>>().join(" + "));
        }
        panic!("the plan never settles: {rounds:?}")
    }

    fn apply(&mut self, action: Action) -> String {
        let Observed { sandboxes, runs } = &mut self.observed;
        match action {
            Action::ResizePod { to } => {
                self.memory.pod_limits = Some(to);
                format!("pod to {}", to.memory_bytes.unwrap())
            }
            Action::Resize { id, to, .. } => {
                runs.iter_mut().filter(|run| run.id == id).for_each(|run| run.limits = Some(to));
                format!("{id} to {}", to.memory_bytes.unwrap())
            }
            Action::StartSandbox { attempt, limits } => {
                self.memory.pod_limits = Some(limits);
                assert!(sandboxes.iter().all(|old| old.released) && runs.iter().all(|run| !run.is_alive()));
                let (id, addresses) = (format!("sandbox{attempt}"), vec![format!("10.0.0.{attempt}")]);
                sandboxes.insert(0, Sandbox { id: id.clone(), attempt, ready: true, addresses, ..Sandbox::default() });
                id
            }
            Action::StopSandbox { id } => {
                assert!(runs.iter().all(|run| !run.is_alive()), "a container would lose its grace");
                sandboxes.iter_mut().filter(|it| it.id == id).for_each(|it| (it.ready, it.released) = (false, true));
                format!("stop {id}")
            }
            Action::RemoveSandbox { id } => {
                sandboxes.retain(|sandbox| sandbox.id != id);
                format!("remove {id}")
            }
            Action::Start { name, image, attempt, streak } => {
                assert!(runs.iter().all(|run| run.name != name || (!run.is_alive() && run.attempt < attempt)));
                let (id, sandbox) = (format!("{name}{attempt}"), sandboxes[0].id.clone());
                let container = container_named(&self.pod, &name).unwrap();
                let (started, limits) =
                    (container.startup_probe.is_none(), Some(Limits::of_container(&self.pod, &container)));
                self.memory.health.insert(id.clone(), Health { started, ready: started, failed: None });
                let run =
                    Run { id: id.clone(), sandbox, name, attempt, streak, asked_image: Some(image), ..Run::default() };
                runs.insert(0, Run { state: State::Running, started: Some(self.now), limits, ..run });
                id
            }
            Action::Stop { name, id, .. } => {
                self.exit(&name, 143);
                format!("stop {id}")
            }
            Action::Remove { id, .. } => {
                runs.retain(|run| run.id != id);
                format!("remove {id}")
            }
            Action::Interrupt { .. } => {
                self.memory.jobs.remove(&action.subject());
                "interrupt".to_owned()
            }
            Action::Release => {
                self.memory.stage = Stage::Released;
                "release".to_owned()
            }
            Action::Erase => {
                (self.observed, self.memory.stage) = (Observed::default(), Stage::Erased);
                "erase".to_owned()
            }
        }
    }

    fn exit(&mut self, name: &str, code: i32) -> &mut Self {
        for run in self.observed.runs.iter_mut().filter(|run| run.name == name && run.is_alive()) {
            (run.state, run.exit_code, run.finished) = (State::Exited, code, Some(self.now));
        }
        self
    }

    fn wait(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    fn kill_sandbox(&mut self) -> &mut Self {
        self.observed.sandboxes.iter_mut().for_each(|sandbox| sandbox.ready = false);
        self
    }

    fn delete(&mut self, grace_seconds: i64) -> &mut Self {
        self.pod.metadata.deletion_timestamp = Some(self.now.into());
        self.pod.metadata.deletion_grace_period_seconds = Some(grace_seconds);
        self
    }

    /// The phase, and for each container its state and restarts.
    fn summary(&self) -> String {
        let describe = |it: &ContainerStatus| {
            let state = match (&it.state.waiting, &it.state.terminated) {
                (Some(waiting), _) => waiting.reason.clone(),
                (_, Some(end)) => format!("exit{}", end.exit_code),
                _ => if it.ready { "ready" } else { "unready" }.to_owned(),
            };
            format!(" {}:{state}/{}", it.name, it.restart_count)
        };
        let status = &self.pod.status;
        status.phase.clone()
            + &status.init_container_statuses.iter().chain(&status.container_statuses).map(describe).collect::<String>()
    }
}

#[test]
fn any_life_keeps_the_invariants_and_leaves_nothing() {
    const NAMES: [&str; 5] = ["a", "b", "c", "x", "y"];
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let policy = ["Always", "OnFailure", "Never"][random.random_range(0..3)];
        let init = NAMES[..random.random_range(0..=3)].iter();
        let init: Vec<_> = init
            .map(|name| json!({"name": name, "restartPolicy": random.random_bool(0.5).then_some("Always")}))
            .collect();
        let mut world = World::new(
            json!({"restartPolicy": policy, "initContainers": init, "containers": [{"name": "x"}, {"name": "y"}]}),
        );
        world.settle();
        for _ in 0..30 {
            let before = world.pod.clone();
            match random.random_range(0..12) {
                0 => _ = world.kill_sandbox(),
                1 | 2 => _ = world.wait(random.random_range(0..200)),
                _ => _ = world.exit(NAMES[random.random_range(0..5)], random.random_bool(0.3).into()),
            }
            world.settle();
            let (was, is) = (&before.status, &world.pod.status);
            assert!(!before.is_finished() || was.phase == is.phase, "seed {seed}: a finished pod came back");
            assert!(policy != "Always" || !world.pod.is_finished(), "seed {seed}");
            assert!(!world.pod.is_finished() || world.observed.alive().next().is_none(), "seed {seed}");
            for (was, is) in was.container_statuses.iter().zip(&is.container_statuses) {
                assert!(
                    was.restart_count <= is.restart_count && (policy != "Never" || is.restart_count == 0),
                    "seed {seed}"
                );
            }
            let plain_init =
                |run: &&Run| world.pod.spec.init_containers.iter().any(|it| it.name == run.name && !it.is_sidecar());
            let exclusive = world.observed.alive().filter(plain_init).count();
            assert!(exclusive + usize::from(world.observed.alive().any(|run| run.name == "x")) <= 1, "seed {seed}");

            let (running, settled) = (world.observed.runs.clone(), is.clone());
            world.restart_agent();
            world.settle();
            assert_eq!(
                (&world.observed.runs, &world.pod.status),
                (&running, &settled),
                "seed {seed}: adoption changed something"
            );
        }
        world.memory.gone = true;
        world.settle();
        assert_eq!(world.memory.stage, Stage::Erased, "seed {seed}");
    }
}
