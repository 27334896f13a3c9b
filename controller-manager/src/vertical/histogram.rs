//! A histogram whose samples lose half their weight each day. Buckets and fields are those of upstream's checkpoints.

use std::collections::BTreeMap;

use keelson_api::Time;
use keelson_api::vertical::Histogram as Stored;

use crate::clock::seconds_between;

const HALF_LIFE_SECONDS: f64 = 86_400.0;
/// Each bucket is this much wider than the one before.
const GROWTH: f64 = 1.05;
const LAST_BUCKET: i32 = 175;
/// What the heaviest bucket is stored as. It leaves room for one sample beside a million.
const STORED_SCALE: f64 = 1e9;

pub struct Histogram {
    first_width: f64,
    weights: BTreeMap<i32, f64>,
}

impl Histogram {
    /// As it weighs at `now`. Amounts are thousandths of a core, or bytes.
    pub fn load(resource: &str, stored: &Stored, now: Time) -> Self {
        let age = stored.reference_timestamp.map_or(0, |then| seconds_between(then, now).max(0));
        let total = stored.total_weight * (-age as f64 / HALF_LIFE_SECONDS).exp2();
        let buckets = stored.bucket_weights.iter().filter(|(_, weight)| **weight > 0);
        let buckets = Vec::from_iter(buckets.filter_map(|(index, weight)| Some((index.parse().ok()?, *weight as f64))));
        let sum: f64 = buckets.iter().map(|(_, weight)| weight).sum();
        let weights = buckets.into_iter().map(|(index, weight)| (index, weight / sum * total)).collect();
        Self { first_width: if resource == "cpu" { 10.0 } else { 1e7 }, weights }
    }

    pub fn store(&self, now: Time) -> Stored {
        let heaviest = self.weights.values().copied().fold(0.0, f64::max);
        let scaled =
            self.weights.iter().map(|(at, weight)| (at.to_string(), (weight / heaviest * STORED_SCALE).round() as i64));
        let bucket_weights = scaled.filter(|(_, weight)| *weight > 0).collect();
        Stored { reference_timestamp: Some(now), bucket_weights, total_weight: self.total() }
    }

    pub fn total(&self) -> f64 {
        self.weights.values().fold(0.0, |sum, weight| sum + weight)
    }

    pub fn add(&mut self, amount: f64, weight: f64) {
        let index = (amount * (GROWTH - 1.0) / self.first_width + 1.0).log(GROWTH) as i32;
        *self.weights.entry(index.clamp(0, LAST_BUCKET)).or_default() += weight;
    }

    /// The end of the bucket up to which that part of the weight lies.
    pub fn percentile(&self, part: f64) -> f64 {
        let mut left = part * self.total();
        let reached = self.weights.iter().find(|(_, weight)| {
            left -= *weight;
            left <= 0.0
        });
        let index = reached.or(self.weights.last_key_value()).map_or(-1, |(index, _)| (*index).min(LAST_BUCKET));
        self.first_width * (GROWTH.powi(index + 1) - 1.0) / (GROWTH - 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_percentile_is_just_above_its_sample() {
        let mut histogram = Histogram::load("cpu", &Stored::default(), at(0));
        assert_eq!(histogram.percentile(0.9), 0.0);
        (1..=100).for_each(|step| histogram.add(f64::from(step) * 100.0, 1.0));
        for (part, sample) in [(0.5, 5000.0), (0.9, 9000.0), (1.0, 10_000.0)] {
            assert!((sample..sample * 1.06).contains(&histogram.percentile(part)), "{part}");
        }
    }

    #[test]
    fn a_stored_sample_weighs_half_after_a_day() {
        let mut histogram = Histogram::load("cpu", &Stored::default(), at(0));
        histogram.add(1000.0, 8.0);
        let mut later = Histogram::load("cpu", &histogram.store(at(0)), at(86_400));
        assert_eq!((later.total(), later.percentile(0.5)), (4.0, histogram.percentile(0.5)));
        later.add(100.0, 5.0);
        assert!(later.percentile(0.5) < 120.0 && later.percentile(0.6) > 1000.0);
    }
}
