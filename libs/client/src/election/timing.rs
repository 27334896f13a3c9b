//! An election's intervals, which all follow from the Lease's duration.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

use crate::Backoff;

const LEASE_SECONDS: RangeInclusive<i32> = 2..=3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub(super) lease_seconds: i32,
    /// Whether the API server refuses the writes of a deposed leader, so that nothing rests on the leader's clock.
    pub(super) is_fenced: bool,
}

impl Timing {
    pub(super) const FENCED: Self = Self { lease_seconds: 2, is_fenced: true };
    pub(super) const UNFENCED: Self = Self { lease_seconds: 15, is_fenced: false };

    pub(super) fn lease(self) -> Duration {
        self.share(1, 1)
    }

    /// Without the fence, the rest of the Lease is the margin for writes that are still on their way. With it, a
    /// leader may as well sit out a short outage, since it will hear of a successor.
    pub(super) fn renew_deadline(self) -> Duration {
        if self.is_fenced { self.lease().max(Self::UNFENCED.renew_deadline()) } else { self.share(2, 3) }
    }

    /// Renewals are most of what an idle control plane does. They must come before a standby's check, halfway through.
    pub(super) fn renew_every(self) -> Duration {
        if self.is_fenced { self.share(2, 5) } else { self.share(2, 15) }
    }

    pub(super) fn retry_after(self) -> Duration {
        self.share(1, 30)
    }

    /// Short enough to try another server before the Lease runs out. It grows with `failures` and with the time that
    /// the `last_write` took, in case all servers are slow: leaving one moves every watch, which slows them more.
    pub(super) fn request_timeout(self, failures: u32, last_write: Duration) -> Duration {
        let shortest = self.share(4, 15);
        let longest = shortest.max(self.renew_deadline() / 4);
        Backoff { first: (4 * last_write).clamp(shortest, longest), longest }.after(failures.saturating_add(1))
    }

    fn share(self, numerator: u32, denominator: u32) -> Duration {
        Duration::from_secs(self.lease_seconds.unsigned_abs().into()) * numerator / denominator
    }
}

impl FromStr for Timing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let whole = text.parse::<SignedDuration>().ok().filter(|duration| duration.subsec_nanos() == 0);
        match whole.and_then(|duration| i32::try_from(duration.as_secs()).ok()) {
            Some(lease_seconds) if LEASE_SECONDS.contains(&lease_seconds) => {
                Ok(Self { lease_seconds, is_fenced: false })
            }
            _ => Err(format!("give whole seconds from {}s to {}s", LEASE_SECONDS.start(), LEASE_SECONDS.end())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstreams_duration_gives_upstreams_intervals() {
        let timing: Timing = "15s".parse().unwrap();
        assert_eq!([timing.renew_deadline(), timing.renew_every()], [10, 2].map(Duration::from_secs));
    }

    #[test]
    fn a_fenced_leader_grows_patient_with_slow_servers() {
        let timeout =
            |failures, last| Timing::FENCED.request_timeout(failures, Duration::from_millis(last)).as_millis();
        assert_eq!([0, 1, 2, 3, 9].map(|failures| timeout(failures, 5)), [533, 1066, 2133, 2500, 2500]);
        assert_eq!([100, 300, 2000].map(|last| timeout(0, last)), [533, 1200, 2500]);
    }

    #[test]
    fn a_duration_is_whole_seconds_within_limits() {
        assert_eq!("1m30s".parse(), Ok(Timing { lease_seconds: 90, is_fenced: false }));
        for text in ["", "15", "1s", "-5s", "2500ms", "2h"] {
            assert_eq!(text.parse::<Timing>().unwrap_err(), "give whole seconds from 2s to 3600s", "{text}");
        }
    }
}
