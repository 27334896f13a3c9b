//! The way out of a lab that is not isolated.
//!
//! A veth pair joins the hub to the machine. Both translate addresses, so the machine sees one address for each lab,
//! and all labs can use the same ranges inside.

use std::fs;

use anyhow::{Context, Result};

use crate::lab::Lab;
use crate::lab::layout::HUB;
use crate::lab::network::ip;
use crate::system::{namespaces, tools};

pub const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// Rules go through iptables, because only there can they overrule the `FORWARD` policy that Docker and ufw set.
const CHAINS: [(&str, &str); 2] = [("nat", "POSTROUTING"), ("filter", "FORWARD")];

pub fn machine_forwards() -> bool {
    fs::read_to_string(FORWARDING).is_ok_and(|setting| setting.trim() != "0")
}

pub fn create(lab: &Lab) -> Result<()> {
    let slot = claim_link(lab)?;
    // From a range that is set aside for tests, and so is unlikely to be the user's.
    let (link, outer, inner) = (link_name(slot), format!("198.19.{slot}.1"), format!("198.19.{slot}.2"));
    tools::run("ip", &["address", "add", &format!("{outer}/30"), "dev", &link])?;
    tools::run("ip", &["link", "set", &link, "up"])?;
    ip(lab, HUB, &format!("address add {inner}/30 dev uplink\nlink set uplink up\nroute add default via {outer}"))?;
    lab.in_network(HUB, || {
        fs::write(FORWARDING, "1")?;
        iptables("-t nat -A POSTROUTING -o uplink -j MASQUERADE")
    })?;

    fs::write(FORWARDING, "1").context("cannot turn on IP forwarding; --isolated does without")?;
    let tag = format!("-m comment --comment {}", lab.system_name(HUB));
    iptables(&format!("-t nat -I POSTROUTING -s {inner} ! -o {link} {tag} -j MASQUERADE"))?;
    iptables(&format!("-I FORWARD -o {link} {tag} -j DROP"))?;
    iptables(&format!("-I FORWARD -o {link} -m conntrack --ctstate ESTABLISHED,RELATED {tag} -j ACCEPT"))?;
    iptables(&format!("-I FORWARD -i {link} {tag} -j ACCEPT"))?;
    Ok(())
}

/// The kernel gives a link's name to only one caller, which settles a race between two labs.
fn claim_link(lab: &Lab) -> Result<u8> {
    let hub = lab.system_name(HUB);
    for slot in 0..=u8::MAX {
        let link = link_name(slot);
        match tools::run("ip", &["link", "add", &link, "type", "veth", "peer", "name", "uplink", "netns", &hub]) {
            Err(_) if nix::net::if_::if_nametoindex(link.as_str()).is_ok() => {}
            outcome => return outcome.map(|_| slot),
        }
    }
    anyhow::bail!("too many labs have a way out; remove one, or use --isolated")
}

fn link_name(slot: u8) -> String {
    format!("keelson{slot}")
}

/// Forwarding stays on: other software may have come to rely on it.
pub fn remove(lab: &Lab) -> Result<()> {
    let hub = lab.system_name(HUB);
    for (table, chain) in CHAINS {
        for rule in tagged(&iptables(&format!("-t {table} -S {chain}"))?, &hub) {
            iptables(&format!("-t {table} -D {rule}"))?;
        }
    }
    // It would go with the namespace, but only once the last `exec` has ended.
    if namespaces::network_path(&hub).exists()
        && lab.in_network(HUB, || Ok(nix::net::if_::if_nametoindex("uplink").is_ok()))?
    {
        ip(lab, HUB, "link delete uplink")?;
    }
    Ok(())
}

/// The rules in a listing whose comment is `tag`, in the form that deletes them.
fn tagged(listing: &str, tag: &str) -> Vec<String> {
    let rules = listing.lines().filter_map(|line| line.strip_prefix("-A ")).map(|rule| rule.replace('"', ""));
    rules.filter(|rule| rule.contains(&format!(" --comment {tag} "))).collect()
}

fn iptables(arguments: &str) -> Result<String> {
    tools::run("iptables", &["--wait"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_this_labs_rules_are_removed() {
        let listing = "-P FORWARD DROP\n\
                       -A FORWARD -i keelson0 -m comment --comment \"keelson-a-01ff.control-1\" -j ACCEPT\n\
                       -A FORWARD -i keelson1 -m comment --comment \"keelson-b-01ff.control-1\" -j ACCEPT\n\
                       -A FORWARD -j DOCKER-USER\n";
        assert_eq!(
            super::tagged(listing, "keelson-a-01ff.control-1"),
            ["FORWARD -i keelson0 -m comment --comment keelson-a-01ff.control-1 -j ACCEPT"]
        );
    }
}
