//! A pod's names: its hostname, its hosts file and its resolver's settings.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use keelson_api::core::Pod;
use keelson_proto_cri::DnsConfig;

/// The C library ignores any more.
const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_LABEL: usize = 63;
const MAX_KERNEL_HOSTNAME: usize = 64;

pub struct ClusterDns {
    pub servers: Vec<IpAddr>,
    pub domain: String,
}

pub fn parse_resolv_conf(text: &str) -> DnsConfig {
    let mut config = DnsConfig::default();
    for line in text.trim_start_matches('\u{feff}').lines() {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        match words.next() {
            Some("nameserver") => config.servers.extend(words.next().map(str::to_owned)),
            Some("search" | "domain") => {
                let domains = words.map(|domain| domain.trim_end_matches('.')).filter(|domain| !domain.is_empty());
                config.searches = domains.map(str::to_owned).collect();
            }
            Some("options") => words.for_each(|option| set_option(&mut config, option.to_owned())),
            _ => {}
        }
    }
    config
}

fn set_option(config: &mut DnsConfig, option: String) {
    config.options.retain(|old| old.split(':').next() != option.split(':').next());
    config.options.push(option);
}

pub fn wants_cluster_dns(pod: &Pod) -> bool {
    match pod.spec.dns_policy.as_str() {
        "ClusterFirstWithHostNet" => true,
        "None" | "Default" => false,
        _ => !pod.spec.host_network,
    }
}

/// Also returns the servers and domains that are one too many.
pub fn resolver(pod: &Pod, cluster: &ClusterDns, node: DnsConfig) -> (DnsConfig, Vec<String>) {
    let domain = &cluster.domain;
    let mut config = if pod.spec.dns_policy == "None" {
        DnsConfig::default()
    } else if wants_cluster_dns(pod) && !cluster.servers.is_empty() {
        let searches = [format!("{}.svc.{domain}", pod.metadata.namespace), format!("svc.{domain}"), domain.clone()];
        DnsConfig {
            servers: cluster.servers.iter().map(IpAddr::to_string).collect(),
            searches: searches.into_iter().chain(node.searches).collect(),
            options: vec!["ndots:5".to_owned()],
        }
    } else {
        node
    };
    if let Some(own) = &pod.spec.dns_config {
        config.servers.extend(own.nameservers.iter().cloned());
        config.searches.extend(own.searches.iter().cloned());
        for option in &own.options {
            let value = option.value.iter().filter(|value| !value.is_empty());
            set_option(&mut config, value.fold(option.name.clone(), |name, value| format!("{name}:{value}")));
        }
    }
    let mut left_out = Vec::new();
    for (list, most) in [(&mut config.servers, MAX_SERVERS), (&mut config.searches, MAX_SEARCHES)] {
        let mut seen = HashSet::new();
        list.retain(|item| seen.insert(item.clone()));
        left_out.extend(list.drain(most.min(list.len())..));
    }
    (config, left_out)
}

/// The short name, and the full one of a pod that has a subdomain.
fn names(pod: &Pod, domain: &str) -> (String, Option<String>) {
    let Pod { metadata, spec, .. } = pod;
    let name = if spec.hostname.is_empty() { &metadata.name } else { &spec.hostname };
    let short = name[..name.floor_char_boundary(MAX_LABEL)].trim_end_matches(['-', '.']).to_owned();
    let full = format!("{short}.{}.{}.svc.{domain}", spec.subdomain, metadata.namespace);
    (short, (!spec.subdomain.is_empty()).then_some(full))
}

pub fn hostname(pod: &Pod, domain: &str) -> Result<String> {
    let (short, full) = names(pod, domain);
    let name = full.filter(|_| pod.spec.set_hostname_as_fqdn == Some(true)).unwrap_or(short);
    ensure!(name.len() <= MAX_KERNEL_HOSTNAME, "the hostname {name} is longer than {MAX_KERNEL_HOSTNAME} characters");
    Ok(name)
}

/// `node` is the node's own file, which a pod on the node's network starts from.
pub fn hosts_file(pod: &Pod, domain: &str, addresses: &[String], node: &str) -> String {
    let mut text =
        format!("# Kubernetes-managed hosts file{}.\n", if pod.spec.host_network { " (host network)" } else { "" });
    if pod.spec.host_network {
        text += node.trim_end();
        text += "\n";
    } else {
        text += "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";
        let (short, full) = names(pod, domain);
        let names = full.map_or_else(|| short.clone(), |full| format!("{full}\t{short}"));
        text.extend(addresses.iter().map(|address| format!("{address}\t{names}\n")));
    }
    text.extend(pod.spec.host_aliases.iter().map(|alias| format!("{}\t{}\n", alias.ip, alias.hostnames.join("\t"))));
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn pod(spec: Value) -> Pod {
        object(json!({"metadata": {"namespace": "ns", "name": "web"}, "spec": spec}))
    }

    #[test]
    fn each_policy_has_its_resolver() {
        let node =
            "\u{feff}nameserver 192.0.2.1 # ours\r\nsearch old\r\nsearch lan. .\r\n; options no\r\noptions edns0\r\n";
        let cluster = ClusterDns { servers: vec!["10.96.0.10".parse().unwrap()], domain: "c.l".into() };
        let own = json!({"nameservers": ["10.96.0.10", "192.0.2.9"], "options": [{"name": "ndots", "value": "2"}]});
        for (spec, expected) in [
            (json!({"dnsPolicy": "ClusterFirst"}), "10.96.0.10|ns.svc.c.l svc.c.l c.l lan|ndots:5"),
            (json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true}), "192.0.2.1|lan|edns0"),
            (json!({"dnsPolicy": "Default"}), "192.0.2.1|lan|edns0"),
            (json!({"dnsPolicy": "None", "dnsConfig": own}), "10.96.0.10 192.0.2.9||ndots:2"),
            (json!({"dnsConfig": own}), "10.96.0.10 192.0.2.9|ns.svc.c.l svc.c.l c.l lan|ndots:2"),
        ] {
            let DnsConfig { servers, searches, options } = resolver(&pod(spec), &cluster, parse_resolv_conf(node)).0;
            assert_eq!([servers, searches, options].map(|list| list.join(" ")).join("|"), expected);
        }
    }

    #[test]
    fn a_fourth_server_is_left_out_and_named() {
        let cluster = ClusterDns { servers: Vec::new(), domain: String::new() };
        let pod = pod(json!({"dnsConfig": {"nameservers": ["192.0.2.2", "192.0.2.3", "192.0.2.4"]}}));
        let (config, left_out) = resolver(&pod, &cluster, parse_resolv_conf("nameserver 192.0.2.1"));
        assert_eq!((config.servers.len(), left_out), (3, vec!["192.0.2.4".to_owned()]));
    }

    #[test]
    fn names_fit_the_kernel() {
        let mut long = pod(json!({}));
        long.metadata.name = format!("{}-tail", "a".repeat(62));
        assert_eq!(hostname(&long, "c.l").unwrap(), "a".repeat(62));
        let full = pod(json!({"subdomain": "all", "setHostnameAsFQDN": true}));
        assert_eq!(hostname(&full, "c.l").unwrap(), "web.all.ns.svc.c.l");
        assert!(hostname(&full, &"d".repeat(60)).is_err());
        assert!(hosts_file(&full, "c.l", &["10.0.0.1".into()], "").ends_with("10.0.0.1\tweb.all.ns.svc.c.l\tweb\n"));
    }

    #[test]
    fn a_hosts_file_says_whose_it_is_and_ends_with_the_aliases() {
        let file = |host_network: bool| {
            let aliases = json!([{"ip": "192.0.2.9", "hostnames": ["a", "b"]}]);
            let pod = pod(json!({"hostNetwork": host_network, "hostAliases": aliases}));
            hosts_file(&pod, "c.l", &["10.0.0.1".into()], "192.0.2.1 node")
        };
        assert_eq!(file(true), "# Kubernetes-managed hosts file (host network).\n192.0.2.1 node\n192.0.2.9\ta\tb\n");
        assert_eq!(
            file(false),
            "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n\
             10.0.0.1\tweb\n192.0.2.9\ta\tb\n"
        );
    }
}
