//! Gives pods' traffic the node's address when it leaves the cluster, where nobody has a route back to a pod.

use ipnet::Ipv4Net;

/// `nft` applies a script as one change. Only our own chain is touched.
pub fn rules(pods: Ipv4Net, cluster: Ipv4Net) -> String {
    let cluster = cluster.trunc();
    format!(
        "add table ip keelson
add chain ip keelson leaving {{ type nat hook postrouting priority srcnat; }}
flush chain ip keelson leaving
add rule ip keelson leaving ip saddr {pods} ip daddr != {cluster} ip daddr != 224.0.0.0/4 masquerade
"
    )
}
