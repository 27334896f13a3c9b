//! Ingresses: routes for HTTP from outside the cluster.

use std::collections::BTreeSet;

use jiff::Timestamp;
use keelson_api::names::{self, Verdict};
use keelson_api::networking::{HTTPIngressPath, Ingress, IngressBackend, IngressRule, IngressStatus};
use serde_json::Value;

use crate::address;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(crate) struct Ingresses;

impl Strategy for Ingresses {
    type Object = Ingress;
    const INFO: Info = Info {
        short_names: &["ing"],
        folder: Some("ingress"),
        parts: &[Part::Status],
        has_generation: true,
        ..Info::PLAIN
    };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Class", "The IngressClass that serves it."),
        Column::text("Hosts", "The hosts that its rules name."),
        Column::text("Address", "Where it is served."),
        Column::text("Ports", "The ports that are open."),
        AGE,
    ];

    fn prepare_create(ingress: &mut Ingress) {
        ingress.status = IngressStatus::default();
    }

    fn prepare_update(ingress: &mut Ingress, old: &Ingress, part: Part) {
        match part {
            Part::Status => ingress.spec = old.spec.clone(),
            _ => ingress.status = old.status.clone(),
        }
    }

    fn is_new_generation(ingress: &Ingress, old: &Ingress) -> bool {
        ingress.spec != old.spec
    }

    fn validate(ingress: &Ingress, at: At<'_>) {
        validate_spec(ingress, at.field("spec"));
        if let (Some(annotated), Some(class)) = classes(ingress)
            && annotated != class
        {
            at.field("annotations").field(CLASS_ANNOTATION).invalid(annotated, "must match spec.ingressClassName");
        }
    }

    /// An update may move from the annotation to the field, so there the two may differ.
    fn validate_change(ingress: &Ingress, _old: &Ingress, part: Part, at: At<'_>) {
        if part == Part::Main {
            return validate_spec(ingress, at.field("spec"));
        }
        at.field("status.loadBalancer.ingress").each(&ingress.status.load_balancer.ingress, |entry, at| {
            at.field("ip").follows_if_set(&entry.ip, address::lenient_ip);
            at.field("hostname").follows_if_set(&entry.hostname, names::dns_subdomain);
            at.field("hostname").follows(&entry.hostname, address::no_address);
        });
    }

    fn warnings(ingress: &Ingress, old: Option<&Ingress>) -> Vec<String> {
        let is_outdated = old.is_none() && matches!(classes(ingress), (Some(_), None));
        let warning = || format!("annotation {CLASS_ANNOTATION:?} is deprecated; use spec.ingressClassName");
        Vec::from_iter(is_outdated.then(warning))
    }

    fn row(ingress: &Ingress, now: Timestamp) -> Vec<Value> {
        let addresses: BTreeSet<&str> = (ingress.status.load_balancer.ingress.iter())
            .map(|entry| if entry.ip.is_empty() { &*entry.hostname } else { &entry.ip })
            .filter(|address| !address.is_empty())
            .collect();
        cells![
            ingress.metadata.name,
            ingress.spec.ingress_class_name.as_deref().unwrap_or("<none>"),
            hosts(&ingress.spec.rules),
            Vec::from_iter(addresses).join(","),
            if ingress.spec.tls.is_empty() { "80" } else { "80, 443" },
            age(ingress.metadata.creation_timestamp, now),
        ]
    }
}

/// The class that the annotation names, and the one that the field does.
fn classes(ingress: &Ingress) -> (Option<&String>, Option<&String>) {
    (ingress.metadata.annotations.get(CLASS_ANNOTATION), ingress.spec.ingress_class_name.as_ref())
}

fn validate_spec(Ingress { spec, .. }: &Ingress, at: At<'_>) {
    match &spec.default_backend {
        Some(backend) => validate_backend(backend, at.field("defaultBackend")),
        None if spec.rules.is_empty() => at.invalid("", "needs rules or a defaultBackend"),
        None => {}
    }
    at.field("rules").each(&spec.rules, |rule, at| {
        at.field("host").follows(&rule.host, address::no_address);
        at.field("host").follows_if_set(&rule.host, host_pattern);
        if let Some(http) = &rule.http {
            if http.paths.is_empty() {
                at.field("http.paths").required("");
            }
            at.field("http.paths").each(&http.paths, validate_path);
        }
    });
    at.field("tls").each(&spec.tls, |tls, at| {
        at.field("hosts").each(&tls.hosts, |host, at| at.follows(host, host_pattern));
        at.field("secretName").follows_if_set(&tls.secret_name, names::dns_subdomain);
    });
    spec.ingress_class_name.iter().for_each(|name| at.field("ingressClassName").follows(name, names::dns_subdomain));
}

fn validate_path(route: &HTTPIngressPath, at: At<'_>) {
    let Some(path_type) = route.path_type.as_deref() else { return at.field("pathType").required("") };
    match path_type {
        "Exact" | "Prefix" => at.field("path").follows(&route.path, plain_path),
        "ImplementationSpecific" => at.field("path").follows_if_set(&route.path, absolute_path),
        other => at.field("pathType").one_of(other, &["Exact", "ImplementationSpecific", "Prefix"]),
    }
    validate_backend(&route.backend, at.field("backend"));
}

fn validate_backend(backend: &IngressBackend, at: At<'_>) {
    match (&backend.service, &backend.resource) {
        (Some(service), None) => {
            at.field("service.name").present_and_follows(&service.name, names::letter_label);
            match (service.port.name.as_str(), service.port.number) {
                ("", 0) => at.required("needs a port's name or number"),
                ("", number) => at.field("service.port.number").within(number, 1, 65535),
                (name, 0) => at.field("service.port.name").follows(name, names::port_name),
                _ => at.invalid("", "cannot have both a port's name and its number"),
            }
        }
        (None, Some(target)) => {
            validate_reference(target.api_group.as_deref(), &target.kind, &target.name, at.field("resource"))
        }
        _ => at.invalid("", "needs either a service or a resource"),
    }
}

pub(super) fn validate_reference(group: Option<&str>, kind: &str, name: &str, at: At<'_>) {
    group.iter().for_each(|group| at.field("apiGroup").follows(group, names::dns_subdomain));
    at.field("kind").present_and_follows(kind, names::path_segment);
    at.field("name").present_and_follows(name, names::path_segment);
}

/// A host name, whose first label may be `*`.
fn host_pattern(host: &str) -> Verdict {
    names::dns_subdomain(&host.strip_prefix("*.").map_or_else(|| host.to_owned(), |rest| format!("a.{rest}")))
}

fn absolute_path(path: &str) -> Verdict {
    if path.starts_with('/') { Ok(()) } else { Err("must be an absolute path".to_owned()) }
}

/// A path that no server would rewrite before it matches.
fn plain_path(path: &str) -> Verdict {
    absolute_path(path)?;
    let is_odd = ["//", "%2f", "%2F"].iter().any(|odd| path.contains(odd));
    if is_odd || path.split('/').any(|step| step == "." || step == "..") {
        return Err("may not contain '//', an escaped '/', or a step of '.' or '..'".to_owned());
    }
    Ok(())
}

/// The first three hosts. The rest is counted in rules, as upstream's is.
fn hosts(rules: &[IngressRule]) -> String {
    const SHOWN: usize = 3;
    let named = rules.iter().enumerate().filter(|(_, rule)| !rule.host.is_empty()).take(SHOWN);
    let (places, shown): (Vec<usize>, Vec<&str>) = named.map(|(place, rule)| (place, &*rule.host)).unzip();
    match places[..] {
        [] => "*".to_owned(),
        [_, _, last] if last + 1 < rules.len() => format!("{} + {} more...", shown.join(","), rules.len() - SHOWN),
        _ => shown.join(","),
    }
}
