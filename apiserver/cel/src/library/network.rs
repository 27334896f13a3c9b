use std::net::IpAddr;

use ipnet::IpNet;

use super::Function;
use crate::cost::Price::{Rewrite, Scan, Unit};
use crate::error::{Outcome, excerpt, failed};
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    ("isIP(string) -> bool", Scan(0), |a| Ok(address(&a[0]).is_ok().into())),
    ("ip(string) -> IP", Scan(0), |a| address(&a[0]).map(Value::Ip)),
    ("ip.isCanonical(string) -> bool", Rewrite, |a| Ok((address(&a[0])?.to_string() == a[0].str()?).into())),
    ("IP.family() -> int", Unit, |a| Ok(Value::Int(if a[0].ip()?.is_ipv4() { 4 } else { 6 }))),
    ("IP.isUnspecified() -> bool", Unit, |a| Ok(a[0].ip()?.is_unspecified().into())),
    ("IP.isLoopback() -> bool", Unit, |a| Ok(a[0].ip()?.is_loopback().into())),
    ("IP.isLinkLocalMulticast() -> bool", Unit, |a| Ok(is_link_local_multicast(a[0].ip()?).into())),
    ("IP.isLinkLocalUnicast() -> bool", Unit, |a| Ok(is_link_local_unicast(a[0].ip()?).into())),
    ("IP.isGlobalUnicast() -> bool", Unit, |a| Ok(is_global_unicast(a[0].ip()?).into())),
    ("isCIDR(string) -> bool", Scan(0), |a| Ok(network(&a[0]).is_ok().into())),
    ("cidr(string) -> CIDR", Scan(0), |a| network(&a[0]).map(Value::Cidr)),
    ("CIDR.containsIP(T) -> bool for IP string", Scan(1), |a| Ok(a[0].cidr()?.contains(&address(&a[1])?).into())),
    ("CIDR.containsCIDR(T) -> bool for CIDR string", Scan(1), |a| Ok(a[0].cidr()?.contains(&network(&a[1])?).into())),
    ("CIDR.ip() -> IP", Unit, |a| Ok(Value::Ip(a[0].cidr()?.addr()))),
    ("CIDR.masked() -> CIDR", Unit, |a| Ok(Value::Cidr(a[0].cidr()?.trunc()))),
    ("CIDR.prefixLength() -> int", Unit, |a| Ok(Value::Int(a[0].cidr()?.prefix_len().into()))),
];

/// Refuses what programs read in different ways: leading zeros, zones, and IPv4 addresses within IPv6.
fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn parse_network(text: &str) -> Option<IpNet> {
    let (address, written) = text.split_once('/')?;
    IpNet::new(parse_address(address)?, written.parse().ok().filter(|length: &u8| length.to_string() == written)?).ok()
}

fn address(value: &Value) -> Outcome<IpAddr> {
    let Value::String(text) = value else { return value.ip() };
    parse_address(text)
        .ok_or_else(|| failed(format!("IP Address {:?} parse error during conversion from string", excerpt(text))))
}

fn network(value: &Value) -> Outcome<IpNet> {
    let Value::String(text) = value else { return value.cidr() };
    parse_network(text)
        .ok_or_else(|| failed(format!("network address {:?} parse error during conversion from string", excerpt(text))))
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Private addresses count too.
fn is_global_unicast(address: IpAddr) -> bool {
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    let is_local = address.is_loopback() || is_link_local_unicast(address);
    !(address.is_unspecified() || address.is_multicast() || is_broadcast || is_local)
}
