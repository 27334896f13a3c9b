use std::sync::Arc;
use std::time::Duration;

use keelson_api::Message;
use keelson_api::batch::Job;
use keelson_api::core::Pod;
use serde_json::{Value, json};

use super::attempt::{self, Failures};
use super::plan::{Plan, plan};
use crate::testing::{at, object, pod_in};

fn job(spec: Value, status: Value) -> Arc<Job> {
    let stated = json!({"parallelism": 2, "completions": 3, "backoffLimit": 2});
    let base = json!({"metadata": {"name": "sum"}, "spec": stated, "status": {"startTime": at(1).to_string()}});
    object(base, json!({"spec": spec, "status": status}))
}

/// Each word is a pod's name and its state. A digit is an index, each `'` an earlier failure of that index, and `.`
/// says that the finalizer is gone. A failed pod has the exit code 7.
fn pods(job: &Job, words: &str) -> Vec<Arc<Pod>> {
    let pod = |word: &str| {
        let failures = Failures { counted: word.matches('\'').count() as i32, ignored: 0 };
        let indexed = word[..1].parse().map(|index| attempt::new_indexed_pod(job, index, failures));
        let mut pod = indexed.unwrap_or_else(|_| attempt::new_pod(job));
        (pod.metadata.name, pod.metadata.uid) = (word.to_owned(), word[..1].to_owned());
        pod.metadata.finalizers.retain(|_| !word.contains('.'));
        let exit = word.contains('!').then(|| json!([{"name": "main", "state": {"terminated": {"exitCode": 7}}}]));
        object(pod_in(word, pod).to_value(), json!({"status": {"containerStatuses": exit}}))
    };
    words.split_whitespace().map(pod).collect()
}

fn step(job: &Job, words: &str, now: u64) -> Plan {
    plan(job, &pods(job, words), at(now))
}

/// What is done to pods, and the conditions that then hold.
fn summary(job: &Job, words: &str) -> String {
    let Plan { status, release, track, dismiss, abort, create, .. } = step(job, words, 1000);
    let lists = [("release", release), ("track", track), ("dismiss", dismiss), ("abort", abort)];
    let done = lists.iter().flat_map(|(verb, pods)| pods.iter().map(move |pod| format!("{verb} {}", pod.metadata.uid)));
    let index = |pod| attempt::index(job, pod).map_or(String::new(), |index| index.to_string());
    let made =
        create.iter().map(|pod| format!("+{}{}", index(pod), "'".repeat(Failures::before(pod).total() as usize)));
    let holding = status.conditions.iter().filter(|condition| condition.status == "True");
    let holding = holding.map(|condition| format!("{}:{}", condition.r#type, condition.reason));
    done.chain(made).chain(holding).collect::<Vec<_>>().join(" ")
}

fn check(cases: &[(Value, Value, &str, &str)]) {
    for (spec, status, words, expected) in cases {
        assert_eq!(summary(&job(spec.clone(), status.clone()), words), *expected, "{spec} {status} {words}");
    }
}

#[test]
fn as_many_pods_run_as_are_allowed_and_still_needed() {
    let none = json!({});
    check(&[
        (none.clone(), none.clone(), "", "+ +"),
        (none.clone(), json!({"succeeded": 2}), "", "+"),
        (none.clone(), none.clone(), "a b? c", "dismiss b"),
        (none.clone(), none.clone(), "a b.", "track b"),
        (none.clone(), none.clone(), "a b~", "release b +"),
        (json!({"podReplacementPolicy": "Failed"}), none.clone(), "a b~", ""),
        (json!({"completions": null}), json!({"succeeded": 1}), "a", ""),
        (json!({"suspend": true}), none.clone(), "a", "dismiss a Suspended:JobSuspended"),
        (json!({"completionMode": "Indexed"}), json!({"completedIndexes": "1"}), "", "+0 +2"),
        (json!({"completionMode": "Indexed"}), none.clone(), "0 0? 5", "dismiss 5 dismiss 0"),
    ]);
}

#[test]
fn a_pod_is_counted_once_wherever_the_writes_stop() {
    let counts = |status: Value, words| {
        let Plan { status, release, .. } = step(&job(json!({}), status), words, 1000);
        (status.succeeded, status.uncounted_terminated_pods.unwrap().succeeded.len(), release.len())
    };
    let noted = json!({"uncountedTerminatedPods": {"succeeded": ["a"]}});
    assert_eq!(counts(json!({}), "a="), (0, 1, 1));
    assert_eq!(counts(noted.clone(), "a="), (0, 1, 1));
    assert_eq!(counts(noted.clone(), "a=."), (1, 0, 0));
    assert_eq!(counts(noted, ""), (1, 0, 0));
    assert_eq!(counts(json!({"succeeded": 1}), "a=."), (1, 0, 0));
}

#[test]
fn a_verdict_comes_at_once_and_the_end_after_the_last_pod() {
    let (none, reached) = (json!({}), "SuccessCriteriaMet:CompletionsReached");
    let late = json!({"conditions": [{"type": "FailureTarget", "status": "True", "reason": "Late"}]});
    let any_one = json!({"completionMode": "Indexed", "successPolicy": {"rules": [{"succeededIndexes": "1-2", "succeededCount": 1}]}});
    let restarting = job(json!({"template": {"spec": {"restartPolicy": "OnFailure"}}}), none.clone());
    check(&[
        (none.clone(), json!({"succeeded": 2}), "a=", &format!("release a {reached}")),
        (none.clone(), json!({"succeeded": 3}), "a=.", &format!("{reached} Complete:CompletionsReached")),
        (none.clone(), json!({"failed": 2}), "a! b", "release a abort b FailureTarget:BackoffLimitExceeded"),
        (json!({"activeDeadlineSeconds": 999}), none.clone(), "a", "abort a FailureTarget:DeadlineExceeded"),
        (none.clone(), late.clone(), "a~.", "FailureTarget:Late"),
        (none.clone(), late, "a!.", "FailureTarget:Late Failed:Late"),
        (any_one.clone(), none.clone(), "0= 1", "release 0 +2"),
        (any_one, none, "0 1=", "release 1 dismiss 0 SuccessCriteriaMet:SuccessPolicy"),
    ]);
    let restarted =
        object(pods(&restarting, "a")[0].to_value(), json!({"status": {"containerStatuses": [{"restartCount": 2}]}}));
    assert_eq!(plan(&restarting, &[restarted], at(5)).status.conditions[0].reason, "BackoffLimitExceeded");
}

#[test]
fn the_first_failure_rule_that_fits_decides() {
    let rule = |action, operator| json!({"action": action, "onExitCodes": {"operator": operator, "values": [7]}});
    let policy = |rules: &[Value]| json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}});
    check(&[
        (policy(&[rule("Ignore", "In"), rule("FailJob", "In")]), json!({}), "a! b", "release a +"),
        (
            policy(&[rule("Ignore", "NotIn"), rule("FailJob", "In")]),
            json!({}),
            "a!",
            "release a FailureTarget:PodFailurePolicy",
        ),
        (policy(&[rule("Ignore", "NotIn")]), json!({}), "a!", "release a FailureTarget:BackoffLimitExceeded"),
    ]);
}

#[test]
fn an_index_keeps_its_last_failure_until_a_successor_carries_the_count() {
    let spec = json!({"completionMode": "Indexed", "completions": 2, "backoffLimit": 99, "backoffLimitPerIndex": 1});
    let mut strict = spec.clone();
    strict["maxFailedIndexes"] = json!(0);
    check(&[
        (spec.clone(), json!({}), "0! 1", "+0'"),
        (spec.clone(), json!({}), "0! 0' 1", "release 0"),
        (spec.clone(), json!({}), "0!. 0'! 1", "release 0"),
        (spec, json!({"failedIndexes": "0"}), "1=", "release 1 FailureTarget:FailedIndexes"),
        (strict, json!({}), "0'! 1", "release 0 abort 1 FailureTarget:MaxFailedIndexesExceeded"),
    ]);
}

#[test]
fn the_pause_doubles_with_each_failure() {
    let pause = |words| step(&job(json!({"backoffLimit": 9}), json!({})), words, 1).again;
    assert_eq!(
        ["a!.", "a!. b!. c!.", "a!~."].map(pause),
        [Some(10), Some(40), None].map(|it| it.map(Duration::from_secs))
    );
}

#[test]
fn a_job_that_resumes_starts_its_deadline_again() {
    let suspended = json!({"conditions": [{"type": "Suspended", "status": "True"}]});
    let plan = step(&job(json!({"activeDeadlineSeconds": 60}), suspended), "", 1000);
    assert_eq!((plan.status.start_time, plan.again), (Some(at(1000)), Some(Duration::from_secs(60))));
    assert_eq!((plan.status.conditions[0].status.as_str(), plan.create.len()), ("False", 2));
}
