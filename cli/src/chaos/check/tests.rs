//! A sound history passes, and each check finds the violations that are planted in it.

use std::time::Duration;

use super::{check_traffic, judge};
use crate::chaos::history::{
    Call, Ending, History, JobCounts, Outcome, Owner, PodNews, PodState, Probe, Stream, Traffic, Value,
};

fn value(count: u64, by: &str) -> Value {
    Value { count, by: by.into() }
}

fn call((start, end): (f64, f64), writes: Option<Value>, outcome: Outcome) -> Call {
    Call { server: "apiserver-1".into(), start, end, key: "key".into(), writes, outcome }
}

fn read(times: (f64, f64), count: u64, by: &str) -> Call {
    call(times, None, Outcome::Read(value(count, by)))
}

fn pod(name: &str, set: &str, node: &str) -> PodState {
    PodState { name: name.into(), set: set.into(), node: node.into(), ..PodState::default() }
}

fn member(uid: &str, node: &str, finished: bool) -> PodNews {
    let (uid, hostname) = (uid.into(), "member-0".into());
    PodNews::Seen(PodState { uid, hostname, finished, owner: Owner::StatefulSet, ..pod("member-0", "member", node) })
}

fn ended(name: &str, succeeded: bool) -> PodNews {
    PodNews::Seen(PodState {
        uid: name.into(),
        finished: true,
        succeeded,
        owner: Owner::Job,
        ..pod(name, "job", "node-1")
    })
}

fn sound() -> History {
    let calls = vec![
        call((0.0, 1.0), Some(value(1, "a")), Outcome::Written(11)),
        call((2.0, 5.0), Some(value(2, "b")), Outcome::Written(12)),
        // Reads that overlap a write see either value.
        read((2.5, 3.0), 2, "b"),
        read((2.6, 4.0), 1, "a"),
        call((4.0, 6.0), Some(value(2, "c")), Outcome::Conflict),
        // This one lands long after its caller has given up.
        call((7.0, 8.0), Some(value(3, "d")), Outcome::Unknown("no answer".into())),
        read((9.0, 9.5), 2, "b"),
        read((10.0, 11.0), 3, "d"),
        call((12.0, 13.0), Some(value(4, "e")), Outcome::Failed("not sent".into())),
    ];
    let stream = |after, versions: &[u64]| {
        let events = versions.iter().map(|version| (*version, "key".into())).collect();
        Stream { server: "apiserver-1".into(), after, through: 20, events }
    };
    let pods = vec![
        PodNews::Seen(pod("p1", "set-1", "node-1")),
        PodNews::Seen(PodState { deleting: true, ..pod("p1", "set-1", "node-1") }),
        PodNews::Seen(pod("p2", "set-1", "")),
        PodNews::Gone("p1".into()),
        PodNews::Seen(pod("p2", "set-1", "node-1")),
        PodNews::Reset,
        PodNews::Seen(PodState { finished: true, ..pod("p3", "set-1", "node-1") }),
        PodNews::Seen(pod("p4", "set-1", "node-1")),
        member("never bound", "", false),
        member("first", "node-1", false),
        member("first", "node-1", true),
        member("second", "node-2", false),
        ended("j1", false),
        ended("j2", true),
        ended("j2", true),
    ];
    let probe = |(second, fails): (usize, bool)| Probe {
        start: second as f64,
        end: second as f64 + 0.5,
        failure: fails.then(|| "refused".into()),
    };
    History {
        calls,
        streams: vec![stream(10, &[11, 12, 15]), stream(11, &[12, 15])],
        pods,
        set_size: 1,
        node_slots: 1,
        jobs: [("job".into(), JobCounts { wanted: 1, succeeded: 1, failed: 1 })].into(),
        probes: [false, true, true, false, true, false].into_iter().enumerate().map(probe).collect(),
        ending: Some(Ending { obstacles: Vec::new(), values: Some([("key".into(), value(3, "d"))].into()) }),
        ..History::default()
    }
}

/// Each violation as `CHECK: SUMMARY`, with the number of facts that prove it.
fn violations(history: &History) -> Vec<(String, usize)> {
    let verdicts = judge(history, Some(Duration::from_secs(2))).into_iter();
    verdicts
        .filter_map(|verdict| {
            verdict.violation.map(|found| (format!("{}: {}", verdict.check, found.summary), found.evidence.len()))
        })
        .collect()
}

#[track_caller]
fn assert_finds(expected: &str, facts: usize, plant: impl FnOnce(&mut History)) {
    let mut history = sound();
    plant(&mut history);
    let found = violations(&history);
    assert!(found.iter().any(|(text, count)| text.contains(expected) && *count == facts), "{found:?}");
}

#[test]
fn a_sound_history_passes_every_check() {
    assert_eq!(judge(&sound(), Some(Duration::ZERO)).len(), 9);
    assert_eq!(violations(&sound()), []);
}

#[test]
fn histories_that_are_not_linearizable_are_found() {
    assert_finds("went back in time", 2, |history| history.calls.push(read((3.5, 3.6), 1, "a")));
    assert_finds("went back in time", 2, |history| history.calls.push(read((14.0, 15.0), 0, "")));
    assert_finds("nobody wrote", 1, |history| history.calls.push(read((14.0, 15.0), 4, "x")));
    assert_finds("before it was written", 2, |history| history.calls.push(read((6.0, 6.5), 3, "d")));
    assert_finds("linearizable: a refused write", 2, |history| history.calls.push(read((14.0, 15.0), 4, "e")));
    assert_finds("replaced the same value", 2, |history| history.calls[4].outcome = Outcome::Written(13));
    assert_finds("nothing had changed", 1, |history| history.calls[8].outcome = Outcome::Conflict);
    assert_finds("already gone", 2, |history| {
        (history.calls[0].start, history.calls[0].end, history.calls[3].end) = (3.5, 3.9, 4.0)
    });
}

#[test]
fn a_lost_write_is_found() {
    let end_with = |last: Option<Value>| {
        move |history: &mut History| {
            history.ending.as_mut().unwrap().values = Some(last.into_iter().map(|last| ("key".into(), last)).collect());
        }
    };
    assert_finds("an acknowledged write is gone", 2, end_with(None));
    assert_finds("an acknowledged write is gone", 2, end_with(Some(value(1, "a"))));
    assert_finds("lost: a refused write took effect", 2, end_with(Some(value(4, "e"))));
}

#[test]
fn a_broken_watch_is_found() {
    assert_finds("missed an event", 2, |history| _ = history.streams[0].events.remove(0));
    // Only the other watch knows of the write whose outcome was unknown.
    assert_finds("missed an event", 2, |history| _ = history.streams[1].events.pop());
    assert_finds("went back", 2, |history| history.streams[0].events.swap(0, 1));
    assert_finds("repeated", 2, |history| history.streams[0].events.push((15, "key".into())));
    assert_finds("began too early", 1, |history| history.streams[1].after = 12);
}

#[test]
fn a_pod_too_many_is_found() {
    assert_finds("set-1 had 2 pods", 2, |history| history.pods.push(PodNews::Seen(pod("p5", "set-1", ""))));
    assert_finds("node-1 had 2 pods", 2, |history| history.pods.push(PodNews::Seen(pod("p5", "set-2", "node-1"))));
    assert_finds("node-1 had 2 pods", 2, |history| _ = history.pods.remove(3));
}

#[test]
fn two_pods_of_one_identity_are_found() {
    assert_finds("member-0 was made again while it ran on node-2", 2, |history| {
        history.pods.extend([PodNews::Gone("member-0".into()), member("third", "", false)]);
    });
}

#[test]
fn a_wrong_count_is_found() {
    let count = |succeeded, failed| {
        move |history: &mut History| _ = history.jobs.insert("job".into(), JobCounts { wanted: 1, succeeded, failed })
    };
    assert_finds("counts 1 pods that succeeded, and 2 did", 2, |history| history.pods.push(ended("j3", true)));
    assert_finds("counts 0 pods that failed, and 1 did", 1, count(1, 0));
    assert_finds("wants 1 completions, and got 2", 2, count(2, 1));

    let mut history = sound();
    count(1, 2)(&mut history);
    assert_eq!(violations(&history), [], "the watch listed again, and may have missed a pod");
    assert_finds("counts 2 pods that failed, and 1 did", 1, |unbroken| {
        count(1, 2)(unbroken);
        unbroken.pods.drain(..5);
    });
}

#[test]
fn a_cluster_or_an_application_that_stays_down_is_found() {
    assert_finds("did not settle", 1, |history| {
        history.ending.as_mut().unwrap().obstacles.push("store-1 is silent".into())
    });
    assert_finds("failed for 3.5 s", 2, |history| history.probes[3].failure = Some("refused".into()));
}

#[test]
fn a_request_may_fail_only_between_a_fault_of_a_node_and_the_rolling_update() {
    for (excused_from, start, passes) in
        [(None, 15.0, false), (Some(10.0), 5.0, false), (Some(10.0), 15.0, true), (Some(10.0), 25.0, false)]
    {
        let visits = [Vec::new(), vec![Probe { start, end: start + 1.0, failure: Some("no answer".into()) }]];
        assert_eq!(
            check_traffic(&Traffic { visits, excused_from, rolled_from: Some(20.0) }).is_ok(),
            passes,
            "{start}"
        );
    }
}
