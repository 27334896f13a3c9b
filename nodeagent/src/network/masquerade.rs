//! Gives pods' traffic the node's address when it leaves the cluster, where nobody has a route back to a pod.

use ipnet::Ipv4Net;

use super::nft::{Entries, Table};

const CHAIN: &str = "leaving";

pub fn table() -> Table<()> {
    Table::new("ip", "keelson", CHAIN)
}

pub fn rules(pods: Ipv4Net, cluster: Ipv4Net) -> Entries {
    let rule = format!("ip saddr {pods} ip daddr != {} ip daddr != 224.0.0.0/4 masquerade", cluster.trunc());
    let mut entries = Entries::default();
    entries.chain(CHAIN, ["type nat hook postrouting priority 100".to_owned(), rule]);
    entries
}
