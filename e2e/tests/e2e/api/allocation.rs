use std::collections::HashSet;

use keelson_e2e::{Lab, Run};

use super::kubectl;

#[test]
fn two_servers_give_out_each_address_and_port_once() {
    let small = ["--flag", "apiserver:--service-node-port-range=30000-30007"];
    let lab = Lab::up(&[&["--nodes", "0", "--control-planes", "2"][..], &small].concat());
    let create = |index: usize| {
        let (server, name) = (format!("apiserver-{}", index % 2 + 1), format!("s{index}"));
        lab.kubectl_at(&server, &["create", "service", "nodeport", &name, "--tcp", "80"]).attempt()
    };
    let outcomes = std::thread::scope(|scope| {
        let all: Vec<_> = (0..12).map(|index| scope.spawn(move || create(index))).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
    });
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(refusals.len() == 4 && refusals.iter().all(|why| why.contains("range is full")), "{refusals:?}");

    let all = |kind, path| lab.field(kind, path).unwrap().split_whitespace().map(str::to_owned).collect::<HashSet<_>>();
    assert_eq!(all("services", ".items[*].spec.ports[0].nodePort").len(), 8);
    let addresses = all("services", ".items[*].spec.clusterIP");
    assert_eq!((addresses.len(), &addresses), (9, &all("ipaddresses", ".items[*].metadata.name")));

    kubectl(&lab, "delete services -l app").succeeds();
    assert_eq!(all("ipaddresses", ".items[*].spec.parentRef.name"), ["kubernetes".to_owned()].into());
    create(0).unwrap();
}
