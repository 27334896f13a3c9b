//! What a Lease says, and how a candidate changes it.

use std::time::Duration;

use keelson_api::MicroTime;
use keelson_api::coordination::Lease;

use super::Timing;

pub fn holder(lease: &Lease) -> &str {
    lease.spec.holder_identity.as_deref().unwrap_or_default()
}

/// How long the Lease must stay unchanged before `identity` may take it.
pub fn protection(lease: &Lease, identity: &str) -> Duration {
    if holder(lease).is_empty() || holder(lease) == identity {
        return Duration::ZERO;
    }
    Duration::from_secs(lease.spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0))
}

/// A holder that follows itself starts a new term too, which shuts out the late writes of its last one.
pub fn begin_term(mut lease: Lease, identity: &str, now: MicroTime) -> Lease {
    lease.spec.holder_identity = Some(identity.to_owned());
    lease.spec.acquire_time = Some(now);
    lease.spec.lease_transitions = Some(lease.spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    lease
}

pub fn renewal(mut lease: Lease, timing: Timing, now: MicroTime) -> Lease {
    lease.spec.lease_duration_seconds = Some(timing.lease_seconds);
    lease.spec.renew_time = Some(now);
    lease
}

#[cfg(test)]
mod tests {
    use keelson_api::fence::Term;

    use super::*;

    #[test]
    fn each_claim_starts_a_term_and_no_renewal_does() {
        let now = MicroTime::now();
        let first = begin_term(Lease::default(), "a", now);
        assert_eq!(Term::of(&renewal(first.clone(), Timing::FENCED, now)), Term::of(&first));
        assert_ne!(Term::of(&begin_term(first.clone(), "a", now)), Term::of(&first));
    }

    #[test]
    fn a_lease_protects_its_holder_for_its_own_duration() {
        let now = MicroTime::now();
        let lease = renewal(begin_term(Lease::default(), "a", now), Timing::UNFENCED, now);
        assert_eq!([protection(&lease, "b").as_secs(), protection(&lease, "a").as_secs()], [15, 0]);
        assert_eq!(protection(&Lease::default(), "b"), Duration::ZERO);
    }
}
