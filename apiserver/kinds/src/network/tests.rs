use jiff::Timestamp;

use crate::Part;
use crate::testing::{creates, read, updates};

#[test]
fn addresses_and_routes_are_judged() {
    creates("Endpoints", &[("subsets: [{addresses: [{ip: 127.0.0.1}]}]", "subsets[0].addresses[0].ip Invalid")]);
    creates(
        "EndpointSlice",
        &[
            ("addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]", ""),
            ("addressType: IPv6, endpoints: [{addresses: [192.0.2.1]}]", "endpoints[0].addresses Invalid"),
        ],
    );
    let path = |path: &str| {
        format!(
            "spec: {{rules: [{{http: {{paths: [{{{path}, backend: {{service: {{name: a, port: {{number: 80}}}}}}}}]}}}}]}}"
        )
    };
    creates(
        "Ingress",
        &[
            ("", "spec Invalid"),
            (&path("path: /a, pathType: Prefix"), ""),
            (&path("path: a, pathType: Exact"), "spec.rules[0].http.paths[0].path Invalid"),
        ],
    );
    let block = "spec: {ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/16, except: [10.1.0.0/24]}}]}]}";
    creates("NetworkPolicy", &[(block, "spec.ingress[0].from[0].ipBlock.except[0] Invalid")]);
}

#[test]
fn a_range_may_only_gain_the_other_family() {
    updates(
        "ServiceCIDR",
        Part::Main,
        "spec: {cidrs: [10.0.0.0/24]}",
        &[("/24", "/24, 'fd00::/64'", ""), ("/24", "/16", "spec.cidrs[0] Invalid")],
    );
}

#[test]
fn a_line_shows_three_backends_and_counts_the_rest() {
    let two = "addresses: [{ip: 192.0.2.1}, {ip: 192.0.2.2}]";
    for (subsets, expected) in [
        (String::new(), "<none>"),
        (format!("{{{two}}}"), "192.0.2.1,192.0.2.2"),
        (
            format!("{{{two}, ports: [{{port: 1}}, {{port: 2}}]}}, {{{two}}}"),
            "192.0.2.1:1,192.0.2.2:1,192.0.2.1:2 + 3 more...",
        ),
    ] {
        let (kind, endpoints) = read("Endpoints", &format!("subsets: [{subsets}]"));
        assert_eq!(kind.row(&*endpoints, Timestamp::UNIX_EPOCH)[1], expected);
    }
}
