//! One leader among several processes, through a Lease that upstream's programs can compete for too.
//!
//! No clock is compared with another. A standby takes over when the Lease has not changed for its duration on the
//! standby's clock. Where the API server enforces the fence, it refuses the old leader's writes from then on. Elsewhere
//! the Lease is long, and a leader stops well before that time has passed since it began its last renewal.

mod lease;
mod mandate;
mod timing;

use std::time::Duration;

use keelson_api::MicroTime;
use keelson_api::coordination::Lease;
use keelson_api::fence::Term;
use keelson_api::meta::ObjectMeta;
use keelson_process::{CancellationToken, Process};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::lease::{begin_term, holder, protection, renewal};
pub(crate) use self::mandate::Mandate;
use self::timing::Timing;
use crate::{Api, Backoff, Cache, Client, Key, Query, Result, ResultExt};

const RETRY: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(1) };
/// How long a clean exit tries to hand the Lease over.
const RELEASE_LIMIT: Duration = Duration::from_secs(4);

/// The flags of every program that is elected.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ElectionFlags {
    /// How long a standby waits for a silent leader [default: 2s with the fence, and 15s without]
    #[arg(long, value_name = "DURATION")]
    leader_elect_lease_duration: Option<Timing>,
    /// Have API servers that can do so refuse the writes of a leader that has been replaced
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    leader_elect_fence: bool,
}

pub struct Election {
    client: Client,
    api: Api<Lease>,
    key: Key,
    identity: String,
    fenced: Timing,
    unfenced: Timing,
    mandate: Mandate,
    /// How long the last write of the Lease took.
    last_write: Mutex<Duration>,
    leading: Gauge,
    shutdown: CancellationToken,
}

/// The Lease as we last wrote it.
struct Held {
    lease: Lease,
    timing: Timing,
    renewed: Instant,
}

impl Election {
    /// Stands as `HOSTNAME_UUID`, and shows in the process's metrics whether it leads.
    pub fn new(process: &Process, client: Client, lease: Key, flags: &ElectionFlags) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let chosen = flags.leader_elect_lease_duration;
        let gauges = Family::<[(&str, String); 1], Gauge>::default();
        let gauges = process.register("leader_election_master_status", "Whether this process leads", gauges);
        let leading = gauges.get_or_create(&[("name", lease.name.clone())]).clone();
        Self {
            api: client.api(),
            client,
            key: lease,
            identity: format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4()),
            fenced: chosen.map_or(Timing::FENCED, |chosen| Timing { is_fenced: true, ..chosen }),
            unfenced: chosen.unwrap_or(Timing::UNFENCED),
            mandate: Mandate::new(flags.leader_elect_fence),
            last_write: Mutex::default(),
            leading,
            shutdown: process.shutdown(),
        }
    }

    /// The client for the leader's work. It reads at any time, and writes only while this process leads.
    pub fn client(&self) -> Client {
        self.client.under(self.mandate.clone())
    }

    /// Runs `lead` whenever this process leads, and drops it when it no longer does. When the process shuts down, or
    /// if `lead` returns, it hands the Lease over and returns.
    pub async fn run<F: Future<Output = ()>>(&self, mut lead: impl FnMut() -> F) {
        while let Some(held) = self.shutdown.run_until_cancelled(self.acquire()).await {
            tracing::info!(lease = %self.key, identity = self.identity, fenced = held.timing.is_fenced, "leading");
            self.leading.set(1);
            let deposed = tokio::select! {
                // The mandate must begin before the work does.
                biased;
                () = self.hold(held) => true,
                () = self.shutdown.cancelled() => false,
                () = lead() => false,
            };
            self.mandate.revoke();
            self.leading.set(0);
            if !deposed {
                break;
            }
            tracing::warn!(lease = %self.key, "lost the lead, and standing by");
        }
        if !matches!(timeout(RELEASE_LIMIT, self.release()).await, Ok(Ok(()))) {
            tracing::warn!(lease = %self.key, "cannot give the Lease up; if it is ours, it has to run out");
        }
    }

    async fn acquire(&self) -> Held {
        let cache = Cache::start(self.api.clone(), Query::only(&self.key));
        cache.synced().await;
        let mut wait = Duration::ZERO;
        loop {
            let seen = cache.get(&self.key);
            let seen = seen.as_deref();
            // The leader of a Lease that was deleted may still be at work, so its protection stands.
            wait = seen.map_or(wait, |lease| protection(lease, &self.identity));
            tokio::select! {
                biased;
                () = cache.until(&self.key, |now| now != seen) => continue,
                () = self.sit_out(wait) => {}
            }
            for failures in 0.. {
                match self.claim(seen, failures).await {
                    Ok(held) => return held,
                    Err(error) if error.is_conflict() || error.is_already_exists() => {}
                    Err(error) => tracing::warn!(lease = %self.key, %error, "cannot take the lead"),
                }
                if timeout(self.unfenced.retry_after(), cache.until(&self.key, |now| now != seen)).await.is_ok() {
                    break;
                }
            }
        }
    }

    /// A leader cannot renew while the store is away. So the second half of its time begins only once a read has
    /// shown that the store serves.
    async fn sit_out(&self, protection: Duration) {
        if protection.is_zero() {
            return;
        }
        sleep(protection / 2).await;
        let mut failures = 0;
        while self.leases(self.fenced, failures).get(&self.key).await.optional().is_err() {
            failures += 1;
            sleep(RETRY.spread_after(failures)).await;
        }
        sleep(protection / 2).await;
    }

    /// Fails unless the Lease is still as it was `seen`.
    async fn claim(&self, seen: Option<&Lease>, failures: u32) -> Result<Held> {
        let blank = || Lease { metadata: ObjectMeta::named(&self.key.namespace, &self.key.name), ..Lease::default() };
        self.write(begin_term(seen.cloned().unwrap_or_else(blank), &self.identity, MicroTime::now()), failures).await
    }

    /// Returns when the lead is lost.
    async fn hold(&self, mut held: Held) {
        loop {
            let deadline = held.renewed + held.timing.renew_deadline();
            self.mandate.grant(&Term::of(&held.lease), deadline, held.timing.is_fenced);
            // From the answer on: a fenced write needs a gap between renewals, however slow the store is.
            let begins_term = timeout(held.timing.renew_every(), self.mandate.wants_new_term()).await.is_ok();
            if Instant::now() >= deadline {
                return;
            }
            let Ok(Some(renewed)) = timeout_at(deadline, self.renew(&held, begins_term)).await else { return };
            if renewed.timing != held.timing {
                tracing::info!(lease = %self.key, fenced = renewed.timing.is_fenced, "the API server in use has changed");
            }
            held = renewed;
        }
    }

    /// `None` if the lead is lost.
    async fn renew(&self, held: &Held, begins_term: bool) -> Option<Held> {
        let old = Term::of(&held.lease);
        let next = |lease: Lease| match begins_term && Term::of(&lease) == old {
            true => begin_term(lease, &self.identity, MicroTime::now()),
            false => lease,
        };
        let (term, mut failures) = (Term::of(&next(held.lease.clone())), 0);
        let mut outcome = self.write(next(held.lease.clone()), failures).await;
        loop {
            match outcome {
                Ok(renewed) => return Some(renewed).filter(|renewed| Term::of(&renewed.lease) == term),
                Err(error) if error.is_conflict() => {}
                Err(error) if failures == 0 => tracing::warn!(lease = %self.key, %error, "cannot renew the lead"),
                Err(error) => tracing::debug!(lease = %self.key, %error, "still cannot renew the lead"),
            }
            failures += 1;
            sleep(held.timing.retry_after()).await;
            outcome = match self.leases(held.timing, failures).get(&self.key).await.optional() {
                Ok(lease) => self.write(lease.map(next).filter(|lease| Term::of(lease) == term)?, failures).await,
                Err(error) => Err(error),
            };
        }
    }

    async fn write(&self, lease: Lease, failures: u32) -> Result<Held> {
        let is_fenced = self.mandate.is_fenced() && self.client.is_fenced().await?;
        let timing =
            if self.mandate.relies_on_fence(is_fenced, self.unfenced.lease()) { self.fenced } else { self.unfenced };
        let (renewed, api) = (Instant::now(), self.leases(timing, failures));
        let lease = renewal(lease, timing, MicroTime::now());
        let is_new = lease.metadata.resource_version.is_empty();
        let lease = if is_new { api.create(&lease).await } else { api.update(&lease).await }?;
        *self.last_write.lock() = renewed.elapsed();
        Ok(Held { lease, timing, renewed })
    }

    fn leases(&self, timing: Timing, failures: u32) -> Api<Lease> {
        self.api.clone().with_timeout(timing.request_timeout(failures, *self.last_write.lock()))
    }

    /// A standby looks too: shutdown may have cut short a claim that landed.
    async fn release(&self) -> Result<()> {
        loop {
            let current = self.api.get(&self.key).await.optional()?;
            let Some(mut lease) = current.filter(|lease| holder(lease) == self.identity) else { return Ok(()) };
            (lease.spec.holder_identity, lease.spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            match self.api.update(&lease).await {
                // A renewal that we gave up on has landed.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
