//! From a reference to a Service's endpoints, or to a certificate.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use keelson_api::core::ServicePort;
use keelson_api::discovery::EndpointConditions;
use keelson_client::Key;

use super::{Fault, Planner};
use crate::api::{GROUP, GrantSpec, Kind, Reference};
use crate::table::Backend;

const HTTP2: [&str; 3] = ["kubernetes.io/h2c", "h2c", "grpc"];

impl Planner<'_> {
    /// The object that `from`, in `namespace`, means. `other_kind` is the reason if it is no `kind` of the core group.
    pub(super) fn resolve(
        &self,
        (from, namespace): (Kind, &str),
        reference: &Reference,
        kind: &str,
        other_kind: &'static str,
    ) -> Result<Key, Fault> {
        let key = Key::new(reference.namespace.as_deref().unwrap_or(namespace), &reference.name);
        if !reference.group.is_empty() || reference.kind.as_ref().is_some_and(|stated| stated != kind) {
            return Err((other_kind, format!("{key} must be a {kind}")));
        }
        let permits = |GrantSpec { from: grantees, to }: &GrantSpec| {
            grantees.iter().any(|it| it.group == GROUP && it.kind == from.name() && it.namespace == namespace)
                && to.iter().any(|it| {
                    it.group.is_empty() && it.kind == kind && it.name.as_ref().is_none_or(|it| *it == key.name)
                })
        };
        let mut grants = self.objects.grants.iter().filter(|grant| grant.metadata.namespace == key.namespace);
        if key.namespace != namespace && !grants.any(|grant| permits(&grant.spec)) {
            return Err((
                "RefNotPermitted",
                format!("no ReferenceGrant in {} allows the use of the {kind} {}", key.namespace, key.name),
            ));
        }
        Ok(key)
    }

    /// The ready endpoints, or else those that still serve while they end.
    pub(super) fn backend(&mut self, key: &Key, is_meant: impl Fn(&ServicePort) -> bool) -> Result<Backend, Fault> {
        self.plan.services.insert(key.clone());
        let missing = |why: &str| ("BackendNotFound", format!("the Service {key} {why}"));
        let (service, slices) = self.lookup.service(key).ok_or_else(|| missing("does not exist"))?;
        if service.spec.r#type == "ExternalName" {
            return Err(missing("is an ExternalName, which could lead anywhere, and is not followed"));
        }
        let port = service.spec.ports.iter().find(|port| port.protocol == "TCP" && is_meant(port));
        let port = port.ok_or_else(|| missing("has no such port"))?;
        let endpoints = |is_fit: fn(&EndpointConditions) -> bool| {
            let of_slices = slices.iter().flat_map(|slice| {
                let own = slice.ports.iter().find(|it| it.name.as_deref().unwrap_or_default() == port.name);
                let number = own.and_then(|it| u16::try_from(it.port?).ok());
                let fit = slice.endpoints.iter().filter(move |it| is_fit(&it.conditions));
                fit.filter_map(move |it| Some(SocketAddr::new(it.addresses.first()?.parse().ok()?, number?)))
            });
            Vec::from_iter(BTreeSet::from_iter(of_slices))
        };
        let ready = Some(endpoints(|it| it.ready != Some(false))).filter(|ready| !ready.is_empty());
        Ok(Backend {
            endpoints: ready
                .unwrap_or_else(|| endpoints(|it| it.serving != Some(false) && it.terminating == Some(true))),
            speaks_http2: port.app_protocol.as_deref().is_some_and(|protocol| HTTP2.contains(&protocol)),
        })
    }
}
