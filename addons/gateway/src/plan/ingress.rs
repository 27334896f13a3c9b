//! Ingresses. Each is served on port 80, and on 443 to the hosts that have a certificate.

use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use keelson_api::networking::{Ingress, IngressBackend};
use keelson_api::{Message, Resource};
use keelson_client::Key;
use serde_json::json;

use super::{CONTROLLER, DEFAULT_CLASS, Objects, Planner};
use crate::table::{Action, Changes, Match, Path, Route, Share};

const PLAIN: u16 = 80;
const SECURE: u16 = 443;

impl Objects {
    pub(super) fn owns_ingress(&self, ingress: &Ingress) -> bool {
        let named =
            ingress.spec.ingress_class_name.as_deref().or(ingress.metadata.annotation("kubernetes.io/ingress.class"));
        self.ingress_classes.iter().filter(|class| class.spec.controller == CONTROLLER).any(|class| match named {
            Some(name) => name == class.metadata.name,
            None => class.metadata.annotation(DEFAULT_CLASS) == Some("true"),
        })
    }
}

impl Planner<'_> {
    pub(super) fn add_ingresses(&mut self) {
        let objects = self.objects;
        let (own, others): (Vec<_>, Vec<_>) = objects.ingresses.iter().partition(|it| objects.owns_ingress(it));
        if own.iter().any(|ingress| !ingress.spec.tls.is_empty()) {
            self.plan.table.entry(SECURE).or_default().has_tls = true;
        }
        let front = objects
            .front
            .iter()
            .map(|it| if it.parse::<IpAddr>().is_ok() { json!({"ip": it}) } else { json!({"hostname": it}) });
        let front = Vec::from_iter(front);
        let served =
            if front.is_empty() { json!({"loadBalancer": null}) } else { json!({"loadBalancer": {"ingress": front}}) };
        let shown = |ingress: &Ingress| {
            if ingress.status.load_balancer.ingress.is_empty() { json!({}) } else { ingress.status.to_value() }
        };
        for ingress in own {
            self.add_ingress(ingress);
            self.report(Ingress::TYPE.into(), &ingress.metadata, &shown(ingress), served.clone());
        }
        // It has been given to another class.
        for ingress in others.into_iter().filter(|ingress| shown(ingress) == served) {
            self.report(Ingress::TYPE.into(), &ingress.metadata, &served, json!({"loadBalancer": null}));
        }
    }

    fn add_ingress(&mut self, ingress: &Ingress) {
        self.plan.table.entry(PLAIN).or_default();
        for tls in &ingress.spec.tls {
            match self.lookup.certificate(&Key::new(&ingress.metadata.namespace, &tls.secret_name)) {
                Ok(certificate) => {
                    let certificates = &mut self.plan.table.entry(SECURE).or_default().certificates;
                    for host in tls.hosts.iter().map(String::as_str).chain(tls.hosts.is_empty().then_some("")) {
                        certificates.entry(host).or_insert_with(|| certificate.clone());
                    }
                }
                Err(why) => self.plan.warnings.push((ingress.object_reference(), why)),
            }
        }
        for rule in &ingress.spec.rules {
            for stated in rule.http.iter().flat_map(|http| &http.paths) {
                let is_exact = stated.path_type.as_deref() == Some("Exact");
                let path = if is_exact { Path::Exact(stated.path.clone()) } else { Path::prefix(&stated.path) };
                self.add_path(ingress, &rule.host, path, &stated.backend);
            }
        }
        if let Some(backend) = &ingress.spec.default_backend {
            for host in ingress.spec.rules.iter().map(|rule| rule.host.as_str()).chain([""]) {
                self.add_path(ingress, host, Path::Any, backend);
            }
        }
    }

    fn add_path(&mut self, ingress: &Ingress, host: &str, path: Path, backend: &IngressBackend) {
        let found = match &backend.service {
            Some(stated) => self.backend(&Key::new(&ingress.metadata.namespace, &stated.name), |port| {
                if stated.port.name.is_empty() {
                    port.port == stated.port.number
                } else {
                    port.name == stated.port.name
                }
            }),
            None => Err(("", "only a Service can be a backend".to_owned())),
        };
        let backend = found.map_err(|(_, why)| {
            self.plan.warnings.push((ingress.object_reference(), why));
            StatusCode::SERVICE_UNAVAILABLE
        });
        let then =
            Action { shares: vec![Share { weight: 1, changes: Changes::default(), backend }], ..Action::default() };
        let route =
            Route { when: Arc::new(Match { path, ..Match::default() }), then: Arc::new(then), is_shallow: true };
        for (_, port) in self.plan.table.iter_mut().filter(|(number, _)| [PLAIN, SECURE].contains(number)) {
            port.routes.entry(host).or_default().push(route.clone());
        }
    }
}
