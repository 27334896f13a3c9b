//! What a plugin sees, and in which order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use keelson_scheduler::*;
use parking_lot::Mutex;
use serde_json::json;

use crate::{node, pod};

/// Logs each call, and refuses at the point that it is told to.
struct Probe {
    log: Arc<Mutex<Vec<&'static str>>>,
    fails_at: &'static str,
}

impl Probe {
    fn pass(&self, point: &'static str) -> Result<(), Refusal> {
        self.log.lock().push(point);
        Refusal::unless(point != self.fails_at, point)
    }

    fn step(&self, point: &'static str) -> Option<Step<'_>> {
        Some(async move { Ok(self.pass(point)?) }.boxed())
    }
}

impl Plugin for Probe {
    fn pre_enqueue(&self, _: &PodInfo) -> Result<(), Refusal> {
        self.pass("pre_enqueue")
    }

    fn pre_filter<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Result<Option<Filter<'a>>, Refusal> {
        self.pass("pre_filter").map(|()| filter(|_| self.pass("filter")))
    }

    fn make_room(&self, _: &PodInfo, _: &mut Trial<'_>, _: &Diagnosis) -> Option<Result<Nomination, String>> {
        self.log.lock().push("make_room");
        None
    }

    fn post_filter(&self, _: &PodInfo, _: &Cluster, _: &Diagnosis) {
        self.log.lock().push("post_filter");
    }

    fn pre_score<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        self.log.lock().push("pre_score");
        score(|_| self.pass("score").is_ok().into())
    }

    fn normalize(&self, _: &mut [i64]) {
        self.log.lock().push("normalize");
    }

    fn reserve(&self, _: &PodInfo, _: &str) -> Result<(), Refusal> {
        self.pass("reserve")
    }

    fn unreserve(&self, _: &PodInfo, _: &str) {
        self.log.lock().push("unreserve");
    }

    fn permit(&self, _: &PodInfo, _: &str) -> Permit {
        let verdict = if self.fails_at == "wait" { std::future::pending().boxed() } else { async { Ok(()) }.boxed() };
        self.pass("permit").map_or_else(Permit::Deny, |()| Permit::Wait { verdict, timeout: Duration::from_secs(9) })
    }

    fn pre_bind<'a>(&'a self, _: &'a PodInfo, _: &'a str) -> Option<Step<'a>> {
        self.step("pre_bind")
    }

    fn bind<'a>(&'a self, _: &'a PodInfo, _: &'a str) -> Option<Step<'a>> {
        self.step("bind")
    }

    fn post_bind(&self, _: &PodInfo, _: &str) {
        self.log.lock().push("post_bind");
    }
}

#[tokio::test(start_paused = true)]
async fn each_point_comes_in_order_and_a_late_failure_unreserves() {
    let chosen = "pre_enqueue pre_filter filter pre_score score normalize reserve";
    for (fails_at, expected) in [
        ("nowhere", format!("{chosen} permit pre_bind bind post_bind")),
        ("pre_enqueue", "pre_enqueue".to_owned()),
        ("pre_filter", "pre_enqueue pre_filter make_room post_filter".to_owned()),
        ("filter", "pre_enqueue pre_filter filter make_room post_filter".to_owned()),
        ("reserve", chosen.to_owned()),
        ("permit", format!("{chosen} permit unreserve")),
        ("wait", format!("{chosen} permit unreserve")),
        ("pre_bind", format!("{chosen} permit pre_bind unreserve")),
        ("bind", format!("{chosen} permit pre_bind bind unreserve")),
    ] {
        let log = Arc::default();
        let profile = Arc::new(Profile::empty("test").with(Probe { log: Arc::clone(&log), fails_at }));
        let mut engine = Engine::new(profile.clone());
        ["a", "b"].into_iter().for_each(|name| engine.apply_node(&node(name, json!({}))));
        engine.apply_pod(&pod("web", json!({})));
        if let Some(Decision::Place { pod, node }) = engine.decide(Instant::now()) {
            let outcome = async { Reservation::take(&profile, &pod, &node)?.bind().await }.await;
            assert_eq!(outcome.is_ok(), fails_at == "nowhere");
        }
        log.lock().dedup();
        assert_eq!(log.lock().join(" "), expected, "failing at {fails_at}");
    }
}

/// Logs its number when it unreserves. The third refuses to reserve.
struct Numbered(u8, Arc<Mutex<Vec<u8>>>);

impl Plugin for Numbered {
    fn reserve(&self, _: &PodInfo, _: &str) -> Result<(), Refusal> {
        Refusal::unless(self.0 != 3, "full")
    }

    fn unreserve(&self, _: &PodInfo, _: &str) {
        self.1.lock().push(self.0);
    }
}

#[test]
fn those_that_reserved_unreserve_in_reverse_order() {
    let log = Arc::default();
    let profile =
        (1..=4).fold(Profile::empty("test"), |profile, number| profile.with(Numbered(number, Arc::clone(&log))));
    assert!(Reservation::take(&Arc::new(profile), &Arc::new(PodInfo::new(pod("web", json!({})))), "a").is_err());
    assert_eq!(*log.lock(), [2, 1]);
}
