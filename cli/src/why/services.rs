//! Services that lead nowhere.

use keelson_api::IntOrString;
use keelson_api::core::{Pod, Service};

use super::{Finding, Scene};

impl Scene {
    pub(super) fn service(&self, service @ Service { metadata, spec, status }: &Service) -> Option<Finding> {
        if spec.r#type == "ExternalName" {
            return None;
        }
        let own =
            self.slices.iter().filter(|it| it.metadata.label("kubernetes.io/service-name") == Some(&metadata.name));
        let mut ready = own.filter(|slice| slice.endpoints.iter().any(|it| it.conditions.ready != Some(false)));
        let has_endpoints = ready.any(|slice| !slice.ports.is_empty() || spec.ports.is_empty());
        if !has_endpoints {
            return Some(self.without_endpoints(service));
        }
        (spec.r#type == "LoadBalancer" && status.load_balancer.ingress.is_empty()).then(|| {
            Finding::of(service, "has no outside address")
                .mend("see `kubectl describe`; the pool of addresses may be used up")
        })
    }

    fn without_endpoints(&self, service @ Service { spec, .. }: &Service) -> Finding {
        let tell = |why: &str| Finding::of(service, format!("has no ready endpoint: {why}"));
        if spec.selector.is_empty() {
            return tell("it has no selector").mend("give it one, or make an EndpointSlice for it");
        }
        let unmet = |pod: &Pod| {
            Vec::from_iter(spec.selector.iter().filter(|(key, value)| pod.metadata.label(key) != Some(value)))
        };
        let live = || self.pods.iter().filter(|pod| !pod.is_finished() && !pod.metadata.is_deleting());
        let selected = Vec::from_iter(live().filter(|pod| unmet(pod).is_empty()));
        if selected.is_empty() {
            let shares_key = |pod: &&Pod| spec.selector.keys().any(|key| pod.metadata.labels.contains_key(key));
            let nearest = live().filter(shares_key).min_by_key(|pod| unmet(pod).len()).map(|pod| {
                let labels = Vec::from_iter(unmet(pod).iter().map(|(key, value)| format!("{key}={value}")));
                Finding::of(pod, format!("comes nearest, but lacks the label {}", labels.join(" and ")))
            });
            return tell("no pod matches its selector")
                .because(nearest)
                .mend("correct the selector or the pods' labels, or start the pods");
        }
        let has_port = |name: &String| {
            selected
                .iter()
                .flat_map(|pod| pod.spec.all_containers())
                .flat_map(|it| &it.ports)
                .any(|it| it.name == *name)
        };
        let unknown = spec.ports.iter().find_map(|port| match &port.target_port {
            IntOrString::String(name) if !has_port(name) => Some(name),
            _ => None,
        });
        match unknown {
            Some(name) => tell(&format!("none of its pods has a port named {name}")).mend("correct its targetPort"),
            None => tell("none of its pods is ready").because(selected.iter().filter_map(|pod| self.pod(pod))),
        }
    }
}
