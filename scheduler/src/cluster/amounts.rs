use std::collections::BTreeMap;

use keelson_api::pod::Resources;

/// Resources as plain numbers, wide enough that no sum of quantities overflows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    pub milli_cpu: i128,
    pub memory: i128,
    pub pods: i128,
    /// Ephemeral storage, huge pages and extended resources. None is zero.
    pub other: BTreeMap<String, i128>,
}

impl From<&Resources> for Amounts {
    fn from(resources: &Resources) -> Self {
        let mut amounts = Self::default();
        for (name, quantity) in resources.iter().filter(|(_, quantity)| !quantity.is_zero()) {
            match name.as_str() {
                "cpu" => amounts.milli_cpu = quantity.milli_value().into(),
                "memory" => amounts.memory = quantity.value().into(),
                "pods" => amounts.pods = quantity.value().into(),
                _ => _ = amounts.other.insert(name.clone(), quantity.value().into()),
            }
        }
        amounts
    }
}

impl Amounts {
    pub fn other(&self, name: &str) -> i128 {
        self.other.get(name).copied().unwrap_or(0)
    }

    /// Of any resource. CPU is in thousandths.
    pub fn of(&self, name: &str) -> i128 {
        match name {
            "cpu" => self.milli_cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.other(name),
        }
    }

    /// Adds with a `sign` of 1, and takes away with -1.
    pub(super) fn add(&mut self, more: &Self, sign: i128) {
        self.milli_cpu += sign * more.milli_cpu;
        self.memory += sign * more.memory;
        self.pods += sign * more.pods;
        for (name, amount) in &more.other {
            *self.other.entry(name.clone()).or_default() += sign * amount;
        }
        self.other.retain(|_, amount| *amount != 0);
    }
}
