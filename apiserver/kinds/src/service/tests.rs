use keelson_api::Message;
use keelson_api::core::Service;

use super::*;
use crate::owned;
use crate::testing::read;

/// Writes with 10.0.0.2 and the port 30001 taken. The error is the first fault.
fn write(old: Option<&Service>, spec: &str) -> Result<Service, String> {
    let (kind, object) = read("Service", &format!("spec: {{{spec}}}"));
    let mut service: Service = owned(object);
    let pool = Pool {
        families: &["IPv4", "IPv6"],
        ranges: &["10.0.0.0/30".parse().unwrap(), "fd00::/126".parse().unwrap()],
        is_address_taken: &|address| address.to_string() == "10.0.0.2",
        ports: 30000..=30002,
        is_port_taken: &|port| port == 30001,
        luck: 7,
    };
    let (mut faults, old) = (assign(&mut service, old, &pool), old.map(|old| old as _));
    if faults.is_empty() {
        kind.prepare(&mut service, old, Part::Main);
        faults = kind.validate(&service, old, Part::Main);
    }
    faults.first().map_or(Ok(service), |fault| Err(format!("{} {:?}", fault.field, fault.problem)))
}

fn outcome(old: Option<&Service>, spec: &str) -> String {
    let shown =
        |Service { spec, .. }| format!("{} {:?}", spec.cluster_ips.join(","), node_ports(&spec).collect::<Vec<_>>());
    write(old, spec).map_or_else(|fault| fault, shown)
}

#[test]
fn a_new_service_gets_what_is_free() {
    let two = "ports: [{name: a, port: 1}, {name: b, port: 2}]";
    for (spec, expected) in [
        ("ports: [{port: 1}]", "10.0.0.1 []"),
        ("ports: [{port: 1}], ipFamilyPolicy: PreferDualStack", "10.0.0.1,fd00::1 []"),
        ("ports: [{port: 1}], clusterIP: 'fd00::3'", "fd00::3 []"),
        ("ports: [{port: 1}], clusterIP: 10.0.0.2", "spec.clusterIPs Invalid"),
        ("ports: [{port: 1}], clusterIP: 10.0.0.3", "spec.clusterIPs Invalid"),
        ("clusterIP: None", "None []"),
        ("type: ExternalName, externalName: a.example", " []"),
        (&format!("type: NodePort, {two}"), "10.0.0.1 [30000, 30002]"),
        (&format!("type: LoadBalancer, externalTrafficPolicy: Local, {two}"), "spec.healthCheckNodePort Internal"),
        ("type: NodePort, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]", "10.0.0.1 [30000, 30000]"),
        ("type: NodePort, ports: [{port: 1, nodePort: 30001}]", "spec.ports[0].nodePort Invalid"),
        ("ports: [{port: 1, nodePort: 30000}]", "spec.ports[0].nodePort Forbidden"),
    ] {
        assert_eq!(outcome(None, spec), expected, "{spec}");
    }
}

#[test]
fn an_update_keeps_what_was_given_for_as_long_as_the_type_has_it() {
    let old = write(None, "type: NodePort, ports: [{port: 1, nodePort: 30002}]").unwrap();
    let stated = old.spec.to_value().to_string().trim_matches(['{', '}']).to_owned();
    for (spec, expected) in [
        ("type: NodePort, ports: [{port: 2}]", "10.0.0.1 [30002]"),
        ("type: NodePort, ports: [{port: 1}], ipFamilyPolicy: RequireDualStack", "10.0.0.1,fd00::1 [30002]"),
        ("type: NodePort, ports: [{port: 1}], clusterIP: 10.0.0.9", "spec.clusterIPs[0] Invalid"),
        (&stated.replace("NodePort", "ClusterIP"), "10.0.0.1 []"),
        (&stated.replace(r#""NodePort""#, r#""ExternalName", "externalName": "a.example""#), " []"),
    ] {
        assert_eq!(outcome(Some(&old), spec), expected, "{spec}");
    }
}
