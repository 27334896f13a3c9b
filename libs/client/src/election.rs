//! One leader among several processes, through a Lease that upstream's programs can compete for too.
//!
//! No clock is compared with another. A standby takes over when the Lease has not changed for its duration on the
//! standby's clock, and a leader stops sooner than that after it began its last successful renewal.

use std::time::Duration;

use keelson_api::MicroTime;
use keelson_api::coordination::Lease;
use keelson_api::meta::ObjectMeta;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{Api, Cache, Client, Key, Query, Result, ResultExt};

const LEASE_SECONDS: i32 = 15;
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Short enough to try another server before the deadline.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    api: Api<Lease>,
    key: Key,
    identity: String,
}

/// The Lease as we last wrote it.
struct Term {
    lease: Lease,
    renewed: Instant,
}

impl Election {
    /// Stands as `HOSTNAME_UUID`.
    pub fn new(client: &Client, lease: Key) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let identity = format!("{}_{}", host.to_string_lossy(), uuid::Uuid::new_v4());
        Self { api: client.api().with_timeout(REQUEST_TIMEOUT), key: lease, identity }
    }

    /// Runs `lead` whenever this process leads, and drops it when it no longer does, so `lead` must not leave tasks
    /// behind. On `shutdown`, or if `lead` returns, it hands the Lease over and returns.
    pub async fn run<F: Future<Output = ()>>(&self, shutdown: &CancellationToken, mut lead: impl FnMut() -> F) {
        while let Some(mut term) = shutdown.run_until_cancelled(self.acquire()).await {
            tracing::info!(lease = %self.key, identity = self.identity, "leading");
            tokio::select! {
                // After a pause of the whole process, the deadline must be seen before any work goes on.
                biased;
                () = self.hold(&mut term) => {
                    tracing::warn!(lease = %self.key, "lost the lead, and standing by");
                    continue;
                }
                () = shutdown.cancelled() => {}
                () = lead() => {}
            }
            if !matches!(timeout(REQUEST_TIMEOUT, self.release()).await, Ok(Ok(()))) {
                tracing::warn!(lease = %self.key, "cannot hand over; a standby takes the lead when the Lease runs out");
            }
            return;
        }
    }

    async fn acquire(&self) -> Term {
        let cache = Cache::start(self.api.clone(), Query::only(&self.key));
        cache.synced().await;
        let mut free_at = Instant::now();
        loop {
            let seen = cache.get(&self.key);
            // The leader of a Lease that was deleted may still be at work, so the last deadline stands.
            if let Some(lease) = &seen {
                free_at = Instant::now() + protection(lease, &self.identity);
            }
            let take = async {
                sleep_until(free_at).await;
                loop {
                    match self.write(seen.as_deref()).await {
                        Ok(term) => return term,
                        Err(error) if error.code() == Some(409) => {}
                        Err(error) => tracing::warn!(lease = %self.key, %error, "cannot take the lead"),
                    }
                    sleep(RETRY_AFTER).await;
                }
            };
            tokio::select! {
                term = take => return term,
                () = cache.until(&self.key, |now| now != seen.as_deref()) => {}
            }
        }
    }

    /// Returns when the lead is lost.
    async fn hold(&self, term: &mut Term) {
        loop {
            sleep_until(term.renewed + RENEW_EVERY).await;
            let deadline = term.renewed + RENEW_DEADLINE;
            if Instant::now() >= deadline {
                return;
            }
            let Ok(Some(renewed)) = timeout_at(deadline, self.renew(&term.lease)).await else { return };
            *term = renewed;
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
            sleep(RETRY_AFTER).await;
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
        let lease = claim(seen.cloned().unwrap_or_else(blank), &self.identity, MicroTime::now());
        let lease = if seen.is_some() { self.api.update(&lease).await } else { self.api.create(&lease).await }?;
        Ok(Term { lease, renewed })
    }

    async fn release(&self) -> Result<()> {
        loop {
            let mut lease = self.api.get(&self.key).await?;
            if holder(&lease) != self.identity {
                return Ok(());
            }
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
    Duration::from_secs(lease.spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS).max(0) as u64)
}

fn claim(mut lease: Lease, identity: &str, now: MicroTime) -> Lease {
    if holder(&lease) != identity {
        lease.spec.holder_identity = Some(identity.to_owned());
        lease.spec.acquire_time = Some(now);
        lease.spec.lease_transitions = Some(lease.spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    lease.spec.lease_duration_seconds = Some(LEASE_SECONDS);
    lease.spec.renew_time = Some(now);
    lease
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_holder_starts_a_term() {
        let (early, late) = (MicroTime::default(), MicroTime::now());
        let renewed = claim(claim(Lease::default(), "a", early), "a", late);
        assert_eq!((renewed.spec.lease_transitions, renewed.spec.acquire_time), (Some(0), Some(early)));
        assert_eq!(claim(renewed, "b", late).spec.lease_transitions, Some(1));
    }

    #[test]
    fn a_lease_protects_its_holder_for_its_own_duration() {
        let mut lease = claim(Lease::default(), "a", MicroTime::now());
        lease.spec.lease_duration_seconds = Some(40);
        assert_eq!([protection(&lease, "b").as_secs(), protection(&lease, "a").as_secs()], [40, 0]);
        assert_eq!(protection(&Lease::default(), "b"), Duration::ZERO);
    }
}
