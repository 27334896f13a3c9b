//! The real controllers, caches and client, in simulated time, against an API server that lags, fails and loses its
//! answers, while a user keeps changing the workloads and the leader keeps crashing. A seed fixes the whole history.
//!
//! `SEEDS=100..200` runs other seeds. With `TRACE=NAME`, it prints each write to an object whose name starts so.

mod clock;
mod nodes;
mod outcome;
mod safety;
mod server;
mod store;
mod user;
mod workloads;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use keelson_controller_manager::Manager;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::server::Server;
use crate::store::{Change, Store};

/// Longer than the longest pause of a controller: a Job's, after many failures.
const QUIET: Duration = Duration::from_mins(11);
const LIMIT: Duration = Duration::from_hours(2);

/// Each manager stands by with warm caches, leads, and crashes.
async fn lead_in_turn(server: Server) {
    let start = |number| Manager::for_workloads(server.client(number), clock::now, 0);
    let mut standby = start(0);
    for number in 0.. {
        let leader = std::mem::replace(&mut standby, start(number + 1));
        tokio::select! {
            biased;
            () = server.deposed(number) => {}
            () = leader.lead() => unreachable!("a leader works until it is dropped"),
        }
    }
}

async fn simulate(mut random: Rng, store: Arc<Mutex<Store>>) -> Result<()> {
    workloads::install(&mut store.lock(), &mut random);
    let server = Server::start(store.clone(), random.fork());
    tokio::spawn(nodes::run(store.clone(), random.fork()));
    tokio::spawn(lead_in_turn(server.clone()));
    user::meddle(&store, random).await;

    server.calm_down();
    let calm_since = clock::elapsed();
    loop {
        let (at, request) = server.last_write();
        let Some(left) = (at + QUIET).checked_sub(clock::elapsed()).filter(|left| !left.is_zero()) else { break };
        ensure!(at < calm_since + LIMIT, "the controllers never go quiet: {request}");
        sleep(left).await;
    }
    server.invalid().map_or(Ok(()), |request| Err(anyhow!("a controller wrote what is not valid: {request}")))
}

/// The history, and the first thing that is wrong with it.
fn run(seed: u64) -> (Vec<Change>, Result<()>) {
    // The client draws its pauses from this thread's generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let store = Arc::new(Mutex::new(Store::new()));
    let ended = runtime.block_on(async {
        clock::start();
        simulate(Rng::with_seed(seed), store.clone()).await
    });
    let store = store.lock();
    let verdict = safety::check(&store.history).and(ended).and_then(|()| outcome::check(&store));
    (store.history.clone(), verdict)
}

fn seeds() -> Range<u64> {
    let stated = std::env::var("SEEDS").unwrap_or_else(|_| "0..8".to_owned());
    let (first, end) = stated.split_once("..").expect("SEEDS is a range, such as 7..8");
    first.parse().unwrap()..end.parse().unwrap()
}

fn check(seeds: impl Iterator<Item = u64>) {
    let traced = std::env::var("TRACE").ok();
    let failure = |seed| {
        let (history, verdict) = run(seed);
        let is_traced =
            |change: &&Change| traced.as_ref().is_some_and(|name| change.new.metadata().name.starts_with(name));
        history.iter().filter(is_traced).for_each(|change| println!("{change}: {}", change.difference()));
        verdict.err().map(|why| format!("seed {seed}: {why:#}"))
    };
    let failures: Vec<String> = seeds.filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn even_seeds_keep_every_bound_and_converge() {
    check(seeds().filter(|seed| seed % 2 == 0));
}

#[test]
fn odd_seeds_keep_every_bound_and_converge() {
    check(seeds().filter(|seed| seed % 2 == 1));
}

#[test]
fn a_seed_repeats_its_history() {
    let [first, second] = [(); 2].map(|()| Vec::from_iter(run(seeds().start).0.iter().map(Change::to_string)));
    assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None);
}
