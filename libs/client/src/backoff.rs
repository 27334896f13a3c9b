use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// How long to wait after this many failures, counted from one.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }

    /// Between half of that and all of it, so that clients that failed together do not return together.
    pub fn spread_after(self, failures: u32) -> Duration {
        self.after(failures).mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(10) };
        assert_eq!([1, 2, 4, 5, u32::MAX].map(|failures| backoff.after(failures).as_secs()), [1, 2, 8, 10, 10]);
    }
}
