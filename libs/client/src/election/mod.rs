//! One leader among several processes, through a Lease that upstream's programs can compete for too.
//!
//! No clock is compared with another. A standby takes over when the Lease has not changed for its duration on the
//! standby's clock, and a leader stops sooner than that after it began its last successful renewal.

mod mandate;
mod timing;

use std::time::Duration;

use keelson_api::MicroTime;
use keelson_api::coordination::Lease;
use keelson_api::meta::ObjectMeta;
use keelson_process::{CancellationToken, Process};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

pub(crate) use self::mandate::Mandate;
use self::timing::Timing;
use crate::{Api, Cache, Client, Key, Query, Result, ResultExt};

/// The flags of every program that is elected.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ElectionFlags {
    /// How long a standby waits for a silent leader. The leader stops after two thirds of it without a renewal
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    leader_elect_lease_duration: Timing,
}

pub struct Election {
    client: Client,
    api: Api<Lease>,
    key: Key,
    identity: String,
    timing: Timing,
    mandate: Mandate,
    leading: Gauge,
    shutdown: CancellationToken,
}

/// The Lease as we last wrote it.
struct Term {
    lease: Lease,
    renewed: Instant,
}

impl Election {
    /// Stands as `HOSTNAME_UUID`, and shows in the process's metrics whether it leads.
    pub fn new(process: &Process, client: Client, lease: Key, flags: &ElectionFlags) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let timing = flags.leader_elect_lease_duration;
        let gauges = Family::<[(&str, String); 1], Gauge>::default();
        let gauges = process.register("leader_election_master_status", "Whether this process leads", gauges);
        let leading = gauges.get_or_create(&[("name", lease.name.clone())]).clone();
        Self {
            api: client.api().with_timeout(timing.request_timeout()),
            client,
            key: lease,
            identity: format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4()),
            timing,
            mandate: Mandate::default(),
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
        while let Some(term) = self.shutdown.run_until_cancelled(self.acquire()).await {
            tracing::info!(lease = %self.key, identity = self.identity, "leading");
            self.leading.set(1);
            let deposed = tokio::select! {
                // The mandate must begin before the work does.
                biased;
                () = self.hold(term) => true,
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
        if !matches!(timeout(self.timing.request_timeout(), self.release()).await, Ok(Ok(()))) {
            tracing::warn!(lease = %self.key, "cannot give the Lease up; if it is ours, it has to run out");
        }
    }

    async fn acquire(&self) -> Term {
        let cache = Cache::start(self.api.clone(), Query::only(&self.key));
        cache.synced().await;
        let mut free_at = Instant::now();
        loop {
            let seen = cache.get(&self.key);
            let seen = seen.as_deref();
            // The leader of a Lease that was deleted may still be at work, so the last deadline stands.
            if let Some(lease) = seen {
                free_at = Instant::now() + protection(lease, &self.identity);
            }
            while timeout_at(free_at, cache.until(&self.key, |now| now != seen)).await.is_err() {
                match self.write(seen).await {
                    Ok(term) => return term,
                    Err(error) if error.is_conflict() || error.is_already_exists() => {}
                    Err(error) => tracing::warn!(lease = %self.key, %error, "cannot take the lead"),
                }
                free_at = Instant::now() + self.timing.retry_after();
            }
        }
    }

    /// Returns when the lead is lost.
    async fn hold(&self, mut term: Term) {
        loop {
            let deadline = term.renewed + self.timing.renew_deadline();
            self.mandate.extend_to(deadline);
            sleep_until(term.renewed + self.timing.renew_every()).await;
            if !self.mandate.holds() {
                return;
            }
            let Ok(Some(renewed)) = timeout_at(deadline, self.renew(&term.lease)).await else { return };
            term = renewed;
        }
    }

    /// `None` if another holds the Lease.
    async fn renew(&self, held: &Lease) -> Option<Term> {
        let mut outcome = self.write(Some(held)).await;
        loop {
            match outcome {
                Ok(term) => return Some(term),
                Err(error) => tracing::warn!(lease = %self.key, %error, "cannot renew the lead"),
            }
            sleep(self.timing.retry_after()).await;
            outcome = match self.api.get(&self.key).await.optional() {
                Ok(Some(lease)) if holder(&lease) != self.identity => return None,
                Ok(lease) => self.write(lease.as_ref()).await,
                Err(error) => Err(error),
            };
        }
    }

    /// Fails unless the Lease is still as it was `seen`.
    async fn write(&self, seen: Option<&Lease>) -> Result<Term> {
        let renewed = Instant::now();
        let blank = || Lease { metadata: ObjectMeta::named(&self.key.namespace, &self.key.name), ..Lease::default() };
        let lease = claim(seen.cloned().unwrap_or_else(blank), &self.identity, self.timing, MicroTime::now());
        let lease = if seen.is_some() { self.api.update(&lease).await } else { self.api.create(&lease).await }?;
        Ok(Term { lease, renewed })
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

fn holder(lease: &Lease) -> &str {
    lease.spec.holder_identity.as_deref().unwrap_or_default()
}

/// How long the Lease must stay unchanged before `identity` may take it.
fn protection(lease: &Lease, identity: &str) -> Duration {
    if holder(lease).is_empty() || holder(lease) == identity {
        return Duration::ZERO;
    }
    Duration::from_secs(lease.spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0))
}

fn claim(mut lease: Lease, identity: &str, timing: Timing, now: MicroTime) -> Lease {
    if holder(&lease) != identity {
        lease.spec.holder_identity = Some(identity.to_owned());
        lease.spec.acquire_time = Some(now);
        lease.spec.lease_transitions = Some(lease.spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    lease.spec.lease_duration_seconds = Some(timing.lease_seconds);
    lease.spec.renew_time = Some(now);
    lease
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Timing = Timing { lease_seconds: 40 };

    #[test]
    fn only_a_new_holder_starts_a_term() {
        let (early, late) = (MicroTime::default(), MicroTime::now());
        let renewed = claim(claim(Lease::default(), "a", TIMING, early), "a", TIMING, late);
        assert_eq!((renewed.spec.lease_transitions, renewed.spec.acquire_time), (Some(0), Some(early)));
        assert_eq!(claim(renewed, "b", TIMING, late).spec.lease_transitions, Some(1));
    }

    #[test]
    fn a_lease_protects_its_holder_for_its_own_duration() {
        let lease = claim(Lease::default(), "a", TIMING, MicroTime::now());
        assert_eq!([protection(&lease, "b").as_secs(), protection(&lease, "a").as_secs()], [40, 0]);
        assert_eq!(protection(&Lease::default(), "b"), Duration::ZERO);
    }
}
