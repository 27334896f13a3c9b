//! Histograms that discard what they are given.
//!
//! openraft records statistics even without its feature `runtime-stats`, which alone can read them. The crate that it
//! uses builds 26 MiB of tables for that, three times the rest of an idle member's heap. The workspace patches this in.

use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram<T = ()>(Option<T>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p0_1: u64,
    pub p1: u64,
    pub p5: u64,
    pub p10: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

#[derive(Default)]
pub struct AsciiChart;

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn record(&mut self, _value: u64) {}

    pub fn record_n(&mut self, _value: u64, _count: u64) {}

    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

impl fmt::Display for PercentileStats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("not recorded")
    }
}

impl AsciiChart {
    pub fn new() -> Self {
        Self
    }

    #[allow(clippy::should_implement_trait, reason = "openraft calls it by this name")]
    pub fn add(self, _name: &str, _histogram: Histogram) -> Self {
        self
    }

    pub fn detailed(&self) -> impl fmt::Display {
        ""
    }
}
