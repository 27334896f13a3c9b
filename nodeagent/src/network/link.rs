//! The link that has the node's address.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Link {
    pub name: String,
    pub mtu: u64,
    /// The hosts that are reached with no router.
    pub subnet: Ipv4Net,
}

impl Link {
    pub async fn with(address: Ipv4Addr) -> Result<Self> {
        let links = serde_json::from_slice(&super::tool("ip", &["-json", "-4", "address"], "").await?)?;
        Self::among(&links, address).with_context(|| format!("no link of this machine has the --node-ip {address}"))
    }

    fn among(links: &Value, address: Ipv4Addr) -> Option<Self> {
        links.as_array()?.iter().find_map(|link| {
            let own = link["addr_info"].as_array()?.iter().find(|it| it["local"] == address.to_string())?;
            let subnet = Ipv4Net::new(address, own["prefixlen"].as_u64()?.try_into().ok()?).ok()?.trunc();
            // Loopback's is more than a bridge takes.
            Some(Self {
                name: link["ifname"].as_str()?.to_owned(),
                mtu: link["mtu"].as_u64()?.min(u16::MAX.into()),
                subnet,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_is_found_by_the_address() {
        let own = json!({"ifname": "wg0", "mtu": 1420, "addr_info": [{"local": "192.0.2.7", "prefixlen": 24}]});
        let links = json!([{"ifname": "eth0", "mtu": 1500, "addr_info": []}, own]);
        let expected = Link { name: "wg0".into(), mtu: 1420, subnet: "192.0.2.0/24".parse().unwrap() };
        assert_eq!([7, 8].map(|last| Link::among(&links, [192, 0, 2, last].into())), [Some(expected), None]);
    }
}
