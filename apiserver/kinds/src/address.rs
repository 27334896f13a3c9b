//! IP addresses, ranges and host names, as text.
//!
//! Older fields are *lenient*: they take leading zeros (as decimal), IPv4 written as IPv6, and bits beyond a range's
//! prefix, and only warn. Newer fields are *strict*: they take the canonical form alone.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelson_api::names::{self, Verdict};

/// An IPv4 address that is written as IPv6 comes back as IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    as_written(text).map(|address| address.to_canonical())
}

/// The result keeps any bits beyond the prefix.
pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let (address, length) = (as_written(address)?, decimal(length)?);
    match address.to_canonical() {
        mapped if mapped != address && length >= 96 => IpNet::new(mapped, length - 96).ok(),
        _ => IpNet::new(address, length).ok(),
    }
}

pub fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

fn as_written(text: &str) -> Option<IpAddr> {
    let Some((groups, last)) = text.rsplit_once(':') else { return dotted(text).map(IpAddr::V4) };
    let unpadded = |group: &str| {
        let zeros = group.len() - group.trim_start_matches('0').len();
        group[zeros.min(group.len().saturating_sub(1))..].to_owned()
    };
    let last = if last.contains('.') { dotted(last)?.to_string() } else { unpadded(last) };
    groups.split(':').map(unpadded).chain([last]).collect::<Vec<_>>().join(":").parse().ok()
}

fn dotted(text: &str) -> Option<Ipv4Addr> {
    let octets: Vec<u8> = text.split('.').map(decimal).collect::<Option<_>>()?;
    <[u8; 4]>::try_from(octets).ok().map(Ipv4Addr::from)
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

pub(crate) fn lenient_ip(text: &str) -> Verdict {
    parse_ip(text).map(drop).ok_or_else(|| "must be a valid IP address, such as 10.9.8.7 or 2001:db8::ffff".to_owned())
}

pub(crate) fn lenient_cidr(text: &str) -> Verdict {
    parse_cidr(text).map(drop).ok_or_else(|| "must be a valid CIDR value, such as 10.9.8.0/24 or fd00::/64".to_owned())
}

pub(crate) fn strict_ip(text: &str) -> Verdict {
    lenient_ip(text)?;
    better_ip(text).map_or(Ok(()), |better| Err(format!("must be in canonical form: {better:?}")))
}

pub(crate) fn strict_cidr(text: &str) -> Verdict {
    lenient_cidr(text)?;
    better_cidr(text).map_or(Ok(()), |better| Err(format!("must be in canonical form: {better:?}")))
}

/// A lenient address that means the same on every host.
pub(crate) fn routable_ip(text: &str) -> Verdict {
    lenient_ip(text)?;
    let is_special = parse_ip(text).is_some_and(|address| {
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local() || address.octets().starts_with(&[224, 0, 0]),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[0] & 0xff0f == 0xff02,
        };
        is_link_local || address.is_unspecified() || address.is_loopback()
    });
    if is_special { Err("may not be an unspecified, loopback or link-local address".to_owned()) } else { Ok(()) }
}

/// For an address at `path` that only a lenient field takes.
pub(crate) fn ip_warning(path: &str, text: &str) -> Option<String> {
    better_ip(text).map(|better| format!("{path}: IP address {text:?} is not in canonical form: use {better:?}"))
}

/// For a range at `path` that only a lenient field takes.
pub(crate) fn cidr_warning(path: &str, text: &str) -> Option<String> {
    better_cidr(text).map(|better| format!("{path}: CIDR value {text:?} is not in canonical form: use {better:?}"))
}

fn better_ip(text: &str) -> Option<String> {
    parse_ip(text).map(|address| address.to_string()).filter(|canonical| canonical != text)
}

fn better_cidr(text: &str) -> Option<String> {
    parse_cidr(text).map(|range| range.trunc().to_string()).filter(|canonical| canonical != text)
}

/// Whether `ranges` are all valid, and of both families.
pub(crate) fn is_dual_stack(ranges: &[String]) -> bool {
    let families: Option<Vec<_>> = ranges.iter().map(|range| Some(parse_cidr(range)?.addr().is_ipv4())).collect();
    families.is_some_and(|families| families.contains(&true) && families.contains(&false))
}

/// A domain of two labels or more, with or without the root's dot.
pub(crate) fn full_domain(text: &str) -> Verdict {
    let text = text.strip_suffix('.').unwrap_or(text);
    names::dns_subdomain(text)?;
    if !text.contains('.') {
        return Err("must be a domain of at least two labels".to_owned());
    }
    text.split('.').try_for_each(names::dns_label)
}

pub(crate) fn no_address(host: &str) -> Verdict {
    parse_ip(host).map_or(Ok(()), |_| Err("must be a DNS name, not an IP address".to_owned()))
}

/// How a controller is named.
pub(crate) fn domain_and_path(text: &str) -> Verdict {
    let (domain, path) = text.split_once('/').unwrap_or((text, ""));
    if path.is_empty() || !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:".contains(c)) {
        return Err("must be a domain and a path, such as example.com/controller".to_owned());
    }
    names::dns_subdomain(domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lenient_field_takes_an_odd_form() {
        let addresses =
            [("010.0.0.01", "10.0.0.1"), ("::ffff:1.2.3.04", "1.2.3.4"), ("2001:DB8:00000::1", "2001:db8::1")];
        for (odd, canonical) in addresses {
            assert_eq!(better_ip(odd).as_deref(), Some(canonical));
            assert!(lenient_ip(odd).is_ok() && strict_ip(odd).is_err() && strict_ip(canonical).is_ok(), "{odd}");
        }
        let ranges = [("10.0.0.1/08", "10.0.0.0/8"), ("::ffff:1.2.3.0/120", "1.2.3.0/24"), ("FD00::/64", "fd00::/64")];
        for (odd, canonical) in ranges {
            assert_eq!(better_cidr(odd).as_deref(), Some(canonical));
            assert!(lenient_cidr(odd).is_ok() && strict_cidr(odd).is_err() && strict_cidr(canonical).is_ok(), "{odd}");
        }
    }

    #[test]
    fn no_field_takes_nonsense() {
        for text in ["", "1.2.3", "1.2.3.256", "+1.2.3.4", "1.2.3.4.", "fe80::1%eth0", ":", "0é::1", "1.2.3.4/8"] {
            assert_eq!(parse_ip(text), None, "{text}");
        }
        for text in ["1.2.3.4", "1.2.3.4/", "1.2.3.4/33", "::/129", "::ffff:1.2.3.4/129", "1.2.3.4/+8"] {
            assert_eq!(parse_cidr(text), None, "{text}");
        }
    }

    #[test]
    fn an_address_of_one_host_or_link_is_not_routable() {
        for text in ["0.0.0.0", "127.1.1.1", "169.254.0.1", "224.0.0.9", "::", "::1", "fe80::1", "ff02::1"] {
            assert!(routable_ip(text).is_err(), "{text}");
        }
        assert_eq!(routable_ip("224.0.1.1"), Ok(()));
    }
}
