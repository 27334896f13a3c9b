//! What the node can run short of, and how little is too little.

use std::str::FromStr;

use clap::ValueEnum;
use keelson_api::Quantity;

const DEFAULTS: [Threshold; 4] = [
    Threshold { signal: Signal::Memory, least: Amount::Fixed(100 << 20) },
    Threshold { signal: Signal::NodeSpace, least: Amount::Fixed(256 << 20) },
    Threshold { signal: Signal::ImageSpace, least: Amount::Fixed(256 << 20) },
    Threshold { signal: Signal::Pids, least: Amount::Fixed(256) },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Signal {
    #[value(name = "memory.available")]
    Memory,
    #[value(name = "nodefs.available")]
    NodeSpace,
    #[value(name = "nodefs.inodesFree")]
    NodeInodes,
    #[value(name = "imagefs.available")]
    ImageSpace,
    #[value(name = "imagefs.inodesFree")]
    ImageInodes,
    #[value(name = "pid.available")]
    Pids,
}

impl Signal {
    pub fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::NodeSpace | Self::ImageSpace => "ephemeral-storage",
            Self::NodeInodes | Self::ImageInodes => "inodes",
            Self::Pids => "pids",
        }
    }

    pub fn is_of_disk(self) -> bool {
        !matches!(self, Self::Memory | Self::Pids)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Amount {
    Fixed(u64),
    Percent(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    signal: Signal,
    least: Amount,
}

/// The least that must be free of `capacity`. The last of `stated` for a signal counts, or else its default.
pub fn least(stated: &[Threshold], signal: Signal, capacity: u64) -> u64 {
    match DEFAULTS.iter().chain(stated).rfind(|threshold| threshold.signal == signal).map(|it| it.least) {
        Some(Amount::Fixed(amount)) => amount,
        Some(Amount::Percent(percent)) => (capacity as f64 * percent / 100.0) as u64,
        None => 0,
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, amount) = text.split_once('<').ok_or("expected SIGNAL<AMOUNT, such as memory.available<100Mi")?;
        let signal = Signal::from_str(name, false).map_err(|_| {
            let known =
                Signal::value_variants().iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
            format!("the signals are {}", Vec::from_iter(known).join(", "))
        })?;
        let least = match amount.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..100.0).contains(percent)).map(Amount::Percent),
            None => amount.parse::<Quantity>().ok().and_then(|it| it.value().try_into().ok()).map(Amount::Fixed),
        };
        Ok(Self { signal, least: least.ok_or("expected a quantity, or a percentage below 100, that is not negative")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_threshold_replaces_only_its_own_default() {
        let stated =
            ["memory.available<1Ki", "nodefs.inodesFree<2.5%", "pid.available<0"].map(|text| text.parse().unwrap());
        let all = Signal::value_variants().iter().map(|signal| least(&stated, *signal, 1000));
        assert_eq!(Vec::from_iter(all), [1024, 256 << 20, 25, 256 << 20, 0, 0]);
    }
}
