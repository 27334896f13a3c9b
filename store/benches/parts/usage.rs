//! What a cluster's running members use, summed.

use std::fs;

use crate::cluster::Cluster;

impl Cluster {
    pub fn cpu_microseconds(&self) -> f64 {
        // User and system time, in hundredths of a second.
        self.total("stat", |stat| {
            let ticks = stat.rsplit(") ").next()?.split(' ').skip(11).take(2);
            ticks.map(|ticks| Some(ticks.parse::<f64>().ok()? * 1e4)).sum()
        })
    }

    pub fn peak_mebibytes(&self) -> f64 {
        let kibibytes = |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        self.total("status", kibibytes) / 1024.0
    }

    fn total(&self, file: &str, number: fn(&str) -> Option<f64>) -> f64 {
        let text = |member| fs::read_to_string(format!("/proc/{}/{file}", self.pid(member))).unwrap();
        self.running().into_iter().map(|member| number(&text(member)).unwrap()).sum()
    }
}
