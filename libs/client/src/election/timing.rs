//! An election's intervals, which all follow from the Lease's duration.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;

const LEASE_SECONDS: RangeInclusive<i32> = 2..=3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub(super) lease_seconds: i32,
}

impl Timing {
    /// The rest of the Lease is the margin for writes that are still on their way.
    pub(super) fn renew_deadline(self) -> Duration {
        self.share(2, 3)
    }

    pub(super) fn renew_every(self) -> Duration {
        self.share(2, 15)
    }

    pub(super) fn retry_after(self) -> Duration {
        self.share(1, 30)
    }

    /// Short enough to try another server before the deadline.
    pub(super) fn request_timeout(self) -> Duration {
        self.share(4, 15)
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
            Some(lease_seconds) if LEASE_SECONDS.contains(&lease_seconds) => Ok(Self { lease_seconds }),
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
    fn a_duration_is_whole_seconds_within_limits() {
        assert_eq!("1m30s".parse(), Ok(Timing { lease_seconds: 90 }));
        for text in ["", "15", "1s", "-5s", "2500ms", "2h"] {
            assert_eq!(text.parse::<Timing>().unwrap_err(), "give whole seconds from 2s to 3600s", "{text}");
        }
    }
}
