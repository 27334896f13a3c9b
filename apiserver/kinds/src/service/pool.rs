//! What there is to give out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::address::family_of;

pub struct Pool<'a> {
    /// `IPv4`, `IPv6` or both. The first is the cluster's default.
    pub families: &'a [&'a str],
    pub ranges: &'a [IpNet],
    pub is_address_taken: &'a dyn Fn(IpAddr) -> bool,
    pub ports: RangeInclusive<u16>,
    pub is_port_taken: &'a dyn Fn(u16) -> bool,
    /// Where the search begins, so that two servers seldom choose alike.
    pub luck: u64,
}

/// Without the network's own address, and IPv4's broadcast address.
fn usable(range: &IpNet) -> RangeInclusive<u128> {
    match range {
        IpNet::V4(range) => {
            u128::from(range.network().to_bits()) + 1..=u128::from(range.broadcast().to_bits().saturating_sub(1))
        }
        IpNet::V6(range) => range.network().to_bits().saturating_add(1)..=range.broadcast().to_bits(),
    }
}

/// All of `range`, starting anywhere above its first `low` numbers. Those come last, as people ask for them by name.
fn search(range: RangeInclusive<u128>, low: impl Fn(u128) -> u128, luck: u64) -> impl Iterator<Item = u128> {
    let (first, end) = (*range.start(), range.end().saturating_add(1).max(*range.start()));
    let band = first.saturating_add(low(end - first)).min(end);
    let start = band + u128::from(luck).checked_rem(end - band).unwrap_or(0);
    (start..end).chain(band..start).chain(first..band)
}

impl Pool<'_> {
    pub(super) fn free_address(&self, family: &str) -> Option<IpAddr> {
        self.ranges.iter().filter(|range| family_of(range.addr()) == family).find_map(|range| {
            let address = |bits| match range {
                IpNet::V4(_) => IpAddr::V4(Ipv4Addr::from_bits(bits as u32)),
                IpNet::V6(_) => IpAddr::V6(Ipv6Addr::from_bits(bits)),
            };
            let mut all = search(usable(range), |size| (size / 16 + 1).clamp(16, 256), self.luck).map(address);
            all.find(|address| !(self.is_address_taken)(*address))
        })
    }

    pub(super) fn check_address(&self, address: IpAddr) -> Result<(), String> {
        let bits = match address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        if !self.ranges.iter().any(|range| range.contains(&address) && usable(range).contains(&bits)) {
            let ranges: Vec<_> = self.ranges.iter().map(IpNet::to_string).collect();
            return Err(format!(
                "the provided IP ({address}) is not in the valid range. The range of valid IPs is {}",
                ranges.join(", ")
            ));
        }
        if (self.is_address_taken)(address) { Err("provided IP is already allocated".to_owned()) } else { Ok(()) }
    }

    pub(super) fn free_port(&self, chosen: &[i32]) -> Option<i32> {
        let range = u128::from(*self.ports.start())..=u128::from(*self.ports.end());
        let mut all = search(range, |size| (size / 32).clamp(16, 128), self.luck).map(|port| port as i32);
        all.find(|port| self.check_port(*port, chosen).is_ok())
    }

    pub(super) fn check_port(&self, port: i32, chosen: &[i32]) -> Result<(), String> {
        let (first, last) = (self.ports.start(), self.ports.end());
        match u16::try_from(port).ok().filter(|port| self.ports.contains(port)) {
            None => Err(format!("provided port is not in the valid range. The range of valid ports is {first}-{last}")),
            Some(number) if chosen.contains(&port) || (self.is_port_taken)(number) => {
                Err("provided port is already allocated".to_owned())
            }
            Some(_) => Ok(()),
        }
    }
}
