//! Each step shows what the agent does about it. `app1` is the second run of the container `app`.

use serde_json::json;

use super::*;
use crate::pod::situation::{Failure, Job, Problem, Setback, Subject};

fn single(policy: &str) -> World {
    let mut world = World::new(json!({"restartPolicy": policy, "containers": [{"name": "app", "image": "one"}]}));
    assert_eq!(world.settle(), "sandbox0, app0");
    world
}

fn with_sidecars() -> World {
    let init = json!([
        {"name": "proxy", "restartPolicy": "Always", "startupProbe": {}},
        {"name": "setup"},
        {"name": "shipper", "restartPolicy": "Always"},
    ]);
    let mut world =
        World::new(json!({"restartPolicy": "Never", "initContainers": init, "containers": [{"name": "app"}]}));
    assert_eq!(world.settle(), "sandbox0, proxy0");
    world.memory.health.insert("proxy0".into(), Health { started: true, ready: true, failed: None });
    assert_eq!(world.settle(), "setup0");
    assert_eq!(world.exit("setup", 0).settle(), "shipper0, app0");
    world
}

fn app() -> Subject {
    Subject::Container("app".into())
}

#[test]
fn the_policy_decides_what_follows_an_exit() {
    for (policy, code, actions, summary) in [
        ("Always", 0, "app1", "Running app:ready/1"),
        ("OnFailure", 1, "app1", "Running app:ready/1"),
        ("OnFailure", 0, "stop sandbox0, release", "Succeeded app:exit0/0"),
        ("Never", 7, "stop sandbox0, release", "Failed app:exit7/0"),
    ] {
        let mut world = single(policy);
        assert_eq!((world.exit("app", code).settle().as_str(), world.summary().as_str()), (actions, summary));
    }
}

#[test]
fn a_crash_loop_slows_down_and_a_new_image_ends_the_wait() {
    let mut world = single("Always");
    assert_eq!(world.exit("app", 1).settle(), "app1");
    assert_eq!(world.exit("app", 1).wait(9).settle(), "");
    assert_eq!(world.summary(), "Running app:CrashLoopBackOff/1");
    assert_eq!(plan(world.situation()).wake_at, Timestamp::from_second(10).ok());
    assert_eq!(world.wait(1).settle(), "app2, remove app0");
    assert_eq!(world.exit("app", 1).wait(19).settle(), "");
    world.pod.spec.containers[0].image = "two".into();
    assert_eq!(world.settle(), "app3, remove app1");
    world.pod.spec.containers[0].image = "three".into();
    assert_eq!(world.settle(), "stop app3, app4, remove app2");
}

#[test]
fn nothing_starts_before_volumes_and_network() {
    let mut world = World::new(json!({"containers": [{"name": "app"}]}));
    for (volumes, network, host, actions) in
        [(false, true, false, ""), (true, false, false, ""), (true, false, true, "sandbox0, app0")]
    {
        (world.memory.volumes_ready, world.memory.network_ready, world.pod.spec.host_network) =
            (volumes, network, host);
        assert_eq!(world.settle(), actions);
    }
    assert_eq!(world.pod.status.pod_ip, "node");
}

#[test]
fn sidecars_start_in_order_and_stop_in_reverse() {
    let mut world = with_sidecars();
    assert!(world.pod.is_ready());
    assert_eq!(world.exit("shipper", 1).settle(), "shipper1");
    assert_eq!(world.exit("app", 0).settle(), "stop shipper1, stop proxy0, stop sandbox0, release");
    assert_eq!(world.summary(), "Succeeded proxy:exit143/0 setup:exit0/0 shipper:exit143/1 app:exit0/0");
    assert_eq!(with_sidecars().delete(30).settle(), "stop app0, stop shipper0, stop proxy0, stop sandbox0, release");
    assert_eq!(with_sidecars().delete(0).settle(), "stop app0 + stop shipper0 + stop proxy0, stop sandbox0, release");
}

#[test]
fn a_failed_init_container_is_retried_or_fails_the_pod() {
    for (policy, actions, summary) in [
        ("Always", "setup1", "Pending setup:unready/1 app:PodInitializing/0"),
        ("Never", "stop sandbox0, release", "Failed setup:exit3/0 app:PodInitializing/0"),
    ] {
        let mut world = World::new(
            json!({"restartPolicy": policy, "initContainers": [{"name": "setup"}], "containers": [{"name": "app"}]}),
        );
        world.settle();
        assert_eq!((world.exit("setup", 3).settle().as_str(), world.summary().as_str()), (actions, summary));
        assert!(!world.pod.status.holds("Initialized"));
    }
}

#[test]
fn a_dead_sandbox_is_made_again_from_the_first_init_container() {
    let mut world = World::new(
        json!({"restartPolicy": "Always", "initContainers": [{"name": "setup"}], "containers": [{"name": "app"}]}),
    );
    world.settle();
    world.exit("setup", 0).settle();
    assert_eq!(world.kill_sandbox().settle(), "stop app0, stop sandbox0, sandbox1, setup1");
    assert_eq!(world.exit("setup", 0).settle(), "app1");
    assert_eq!(world.pod.status.pod_ip, "10.0.0.1");
    assert_eq!(single("Never").kill_sandbox().settle(), "stop app0, stop sandbox0, release");
}

#[test]
fn containers_that_the_runtime_has_lost_count_as_killed() {
    for (policy, actions, summary) in
        [("Always", "sandbox0, app1", "Running app:ready/1"), ("Never", "release", "Failed app:exit137/0")]
    {
        let mut world = single(policy);
        world.observed = Observed::default();
        assert_eq!((world.settle().as_str(), world.summary().as_str()), (actions, summary));
    }
}

#[test]
fn a_lost_ephemeral_container_is_not_run_again() {
    let mut world = single("Always");
    world.pod.spec.ephemeral_containers = vec![object(json!({"name": "debug"}))];
    assert_eq!(world.settle(), "debug0");
    world.observed = Observed::default();
    assert_eq!(world.settle(), "sandbox0, app1");
    assert!(world.pod.status.ephemeral_container_statuses[0].state.terminated.is_some());
}

#[test]
fn a_start_that_died_with_the_agent_is_no_failure() {
    let failed_to_start = || {
        let mut world = single("Never");
        (world.observed.runs[0].started, world.pod.status) = Default::default();
        world.exit("app", 128).wait(1);
        world
    };
    let mut unreported = failed_to_start();
    unreported.restart_agent();
    assert_eq!((unreported.settle(), unreported.summary()), ("remove app0, app0".into(), "Running app:ready/0".into()));

    let mut reported = failed_to_start();
    reported.settle();
    reported.restart_agent();
    reported.settle();
    assert_eq!(reported.summary(), "Failed app:exit128/0");
}

#[test]
fn a_failed_liveness_probe_restarts_the_container() {
    let mut world = single("Always");
    world.memory.health.get_mut("app0").unwrap().failed = Some(Failure { probe: "liveness", grace_seconds: Some(3) });
    assert!(matches!(&plan(world.situation()).actions[..], [Action::Stop { by, .. }] if by.as_second() == 3));
    assert_eq!(world.settle(), "stop app0, app1");
}

#[test]
fn a_shorter_grace_period_overtakes_a_stop() {
    let mut world = single("Always");
    world.memory.jobs.insert(app(), Job::Stopping { by: Timestamp::from_second(600).unwrap() });
    assert_eq!(world.delete(600).settle(), "");
    let actions = plan(world.wait(5).delete(10).situation()).actions;
    assert!(matches!(&actions[..], [Action::Stop { by, hook: false, .. }] if by.as_second() == 10));
}

#[test]
fn a_failed_pull_backs_off_and_a_slow_one_gives_way() {
    let mut world = single("Always");
    (world.observed.runs, world.pod.status) = Default::default();
    let (job, problem) = (Job::Starting { image: "one".into() }, Problem::new("ErrImagePull", "no"));
    let retry_at = Timestamp::from_second(10).unwrap();
    world.memory.setbacks.insert(app(), Setback { job: job.clone(), problem, count: 1, at: world.now, retry_at });
    assert_eq!((world.settle(), world.summary()), (String::new(), "Pending app:ErrImagePull/0".into()));
    assert_eq!((world.wait(9).settle(), world.summary()), (String::new(), "Pending app:ImagePullBackOff/0".into()));
    world.memory.jobs.insert(app(), job);
    assert_eq!(world.delete(30).settle(), "interrupt, stop sandbox0, release");
    assert_eq!(world.pod.status.phase, "Failed");
}

#[test]
fn a_rejected_pod_shows_its_reason_and_starts_nothing() {
    let mut world = World::new(json!({"containers": [{"name": "app"}]}));
    world.memory.verdict = Some(Problem::new("OutOfcpu", "too much"));
    assert_eq!((world.settle(), world.summary()), ("release".into(), "Failed".into()));
    assert_eq!(world.pod.status.reason, "OutOfcpu");
}

#[test]
fn a_readiness_gate_holds_back_ready_alone() {
    let mut world = single("Always");
    world.pod.spec.readiness_gates = vec![object(json!({"conditionType": "example.com/ok"}))];
    world.settle();
    assert!(world.pod.status.holds("ContainersReady") && !world.pod.is_ready());
    world.pod.status.conditions.push(object(json!({"type": "example.com/ok", "status": "True"})));
    let stored = world.pod.status.clone();
    world.settle();
    let merged = crate::pod::status::merged(&world.pod.status, &stored);
    assert!(merged.holds("Ready") && merged.holds("example.com/ok"));
}

#[test]
fn a_pod_has_room_for_its_containers_at_each_step_of_a_resize() {
    let sized = |bytes: u32| json!({"limits": {"memory": bytes}});
    let restarting = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let containers = json!([{"name": "a", "resources": sized(10)}, {"name": "b", "resources": sized(10), "resizePolicy": restarting}]);
    let mut world = World::new(json!({"restartPolicy": "Always", "containers": containers}));
    world.settle();
    let mut resize = |index: usize, bytes| {
        world.pod.spec.containers[index].resources = crate::testing::object(sized(bytes));
        let steps = world.settle();
        assert_eq!(world.pod.as_sized().spec, world.pod.spec);
        assert!(world.pod.status.condition("PodResizeInProgress").is_none());
        steps
    };
    assert_eq!(resize(0, 50), "pod to 70, a0 to 50, pod to 60");
    assert_eq!(resize(0, 5), "pod to 65, a0 to 5, pod to 15");
    assert_eq!(resize(1, 20), "pod to 35, stop b0, pod to 25, b1");
}

#[test]
fn an_evicted_pod_keeps_its_last_state_and_gives_back_its_disk() {
    let mut world = World::new(json!({"restartPolicy": "Always", "containers": [{"name": "a"}]}));
    world.settle();
    world.memory.eviction = Some(crate::roster::Eviction { message: "low".into(), is_disruption: true });
    world.memory.verdict = Some(crate::pod::situation::Problem::new("Evicted", "low"));
    assert_eq!(world.settle(), "stop a0, stop sandbox0, release, remove a0");
    world.restart_agent();
    world.settle();
    assert_eq!(world.summary(), "Failed a:exit143/0");
    assert!(world.pod.status.reason == "Evicted" && world.pod.status.holds("DisruptionTarget"));
}
