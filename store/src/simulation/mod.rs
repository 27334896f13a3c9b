//! Whole clusters in one thread, on a simulated clock and network, under seeded faults.
//!
//! The members are the real ones, from the gRPC services down to RocksDB. Each seed runs in a process of its own, where
//! [`entropy`] decides all that would be left to chance, so a failure replays exactly.

mod clients;
mod cluster;
mod entropy;
mod faults;
mod history;
mod network;

use std::env;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing_subscriber::EnvFilter;

use self::clients::Clients;
use self::cluster::Cluster;

/// Which seeds to try, as `FIRST..END`.
const SEEDS: &str = "KEELSON_SIMULATION_SEEDS";
const QUICK_SEEDS: Range<u64> = 0..12;
/// Makes the process simulate this seed itself.
const SEED: &str = "KEELSON_SIMULATION_SEED";
const SUMMARY: &str = "summary: ";
const FAULTS: usize = 10;
/// Once the faults have ended, the cluster has this long to serve every client again.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

/// The disk takes its time, and now and then stalls. A crash meanwhile finds the work undone.
pub async fn blocking<T>(work: impl FnOnce() -> T) -> T {
    pause(if rand::random_ratio(1, 150) { 0..700 } else { 0..6 }).await;
    work()
}

async fn pause(milliseconds: Range<u64>) {
    sleep(Duration::from_millis(rand::random_range(milliseconds))).await;
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate() -> String {
    let mut cluster = Cluster::start([1, 3, 3, 3, 5][rand::random_range(0..5)]);
    let clients = Clients::start(&cluster.network);
    for _ in 0..FAULTS {
        pause(0..1500).await;
        faults::strike(&mut cluster, &clients).await;
    }
    faults::mend(&mut cluster);
    timeout(RECOVERY_LIMIT, clients.finish()).await.expect("the cluster did not recover")
}

fn simulate_here(seed: u64) {
    // A panic in any task is a finding.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        signal_hook::low_level::exit(1);
    }));
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).without_time().init();
    println!("{SUMMARY}{}", entropy::with_seed(seed, simulate));
}

/// Returns a line that sums up all that the clients saw, or all that a failed run said.
fn simulate_apart(seed: u64) -> Result<String, String> {
    // A failing process cannot clean up after itself. In memory, a sync costs no real time.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "simulation::promises_hold_under_faults", "--nocapture"]);
    let output = command.env(SEED, seed.to_string()).env("TMPDIR", folder.path()).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let summary = said.lines().find_map(|line| Some(line.split_once(SUMMARY)?.1.into()));
    summary.filter(|_| output.status.success()).ok_or(said)
}

#[test]
fn promises_hold_under_faults() {
    if let Ok(seed) = env::var(SEED) {
        return simulate_here(seed.parse().expect("a seed is a number"));
    }
    let parse = |text: &str| text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    let seeds = env::var(SEEDS).map_or(QUICK_SEEDS, |text| parse(&text).expect("seeds are given as FIRST..END"));
    let fails = |seed: &u64| {
        let outcome = simulate_apart(*seed);
        println!("seed {seed}: {}", outcome.as_ref().unwrap_or_else(|said| said));
        outcome.is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with {SEED} and RUST_LOG");
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [1, 1, 2].map(|seed| simulate_apart(seed).unwrap());
    assert_eq!(first, again);
    assert_ne!(first, other);
}
