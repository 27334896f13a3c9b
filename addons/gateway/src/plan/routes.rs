//! Attaches HTTPRoutes and GRPCRoutes to listeners.

use std::collections::BTreeSet;

use keelson_client::Key;
use serde_json::json;

use super::conditions::{condition, stating};
use super::listeners::{Gateway, Opened};
use super::rules::Matcher;
use super::{CONTROLLER, Fault, Planner};
use crate::api::{GROUP, Kind, Object, Parent, RouteSpec};

impl Planner<'_> {
    pub(super) fn add_routes<M: Matcher>(
        &mut self,
        kind: Kind,
        routes: &[Object<RouteSpec<M>>],
        gateways: &[Gateway<'_>],
    ) {
        for route in routes {
            let own = route.spec.parent_refs.iter().flatten().filter(|it| it.group == GROUP && it.kind == "Gateway");
            let own = Vec::from_iter(own.filter_map(|parent| {
                let key = Key::new(parent.namespace.as_ref().unwrap_or(&route.metadata.namespace), &parent.name);
                Some((parent, gateways.iter().find(|gateway| gateway.key == key)?))
            }));
            let stated = route.status["parents"].as_array().into_iter().flatten();
            let mut parents = Vec::from_iter(stated.filter(|it| it["controllerName"] != CONTROLLER).cloned());
            let rules = if own.is_empty() { Default::default() } else { self.translate(kind, route) };
            let mut counted = BTreeSet::new();
            for (parent, gateway) in own {
                let unusable = rules.unsupported.clone().filter(|_| rules.routes.is_empty());
                let found = self.attach(kind, route, parent, gateway).and_then(|found| unusable.map_or(Ok(found), Err));
                for (listener, hostnames) in found.iter().flatten() {
                    counted.insert((gateway.key.clone(), listener.stated.name.clone()));
                    let Some(port) = self.plan.table.get_mut(&listener.stated.port).filter(|_| listener.is_served)
                    else {
                        continue;
                    };
                    hostnames
                        .iter()
                        .for_each(|host| port.routes.entry(host).or_default().extend(rules.routes.iter().cloned()));
                }
                let mut conditions = vec![
                    condition("Accepted", found.as_ref().err()),
                    condition("ResolvedRefs", rules.unresolved.as_ref()),
                ];
                let partly = rules.unsupported.iter().filter(|_| found.is_ok());
                conditions.extend(partly.map(|(reason, why)| stating("PartiallyInvalid", true, reason, why)));
                parents.push(json!({"parentRef": parent, "controllerName": CONTROLLER, "conditions": conditions}));
            }
            counted.into_iter().for_each(|listener| *self.attached.entry(listener).or_default() += 1);
            // Another controller may have put its own entries last, and neither must keep reordering.
            let place = |it: &serde_json::Value| {
                let old = route.status["parents"].as_array()?;
                old.iter().position(|old| {
                    old["parentRef"] == it["parentRef"] && old["controllerName"] == it["controllerName"]
                })
            };
            parents.sort_by_key(|it| place(it).unwrap_or(usize::MAX));
            self.report(kind.resource(), &route.metadata, &route.status, json!({"parents": parents}));
        }
    }

    /// The listeners that take the route, each with the hosts that it serves the route for.
    fn attach<'a, 'b, M>(
        &self,
        kind: Kind,
        route: &'a Object<RouteSpec<M>>,
        parent: &Parent,
        gateway: &'a Gateway<'b>,
    ) -> Result<Vec<(&'a Opened<'b>, Vec<&'a str>)>, Fault> {
        let mut listeners = Vec::from_iter(&gateway.listeners);
        let mut keep = |test: &dyn Fn(&Opened<'_>) -> bool, reason, why: &str| {
            listeners.retain(|it| test(it));
            if listeners.is_empty() { Err((reason, why.to_owned())) } else { Ok(()) }
        };
        let is_named = |it: &Opened<'_>| {
            parent.section_name.as_ref().is_none_or(|name| *name == it.stated.name)
                && parent.port.is_none_or(|port| port == it.stated.port)
        };
        keep(&is_named, "NoMatchingParent", "the Gateway has no such listener")?;
        let is_allowed =
            |it: &Opened<'_>| it.kinds.contains(&kind) && self.allows(gateway, it.stated, &route.metadata.namespace);
        keep(&is_allowed, "NotAllowedByListeners", "no listener allows routes of this kind from this namespace")?;
        let own = route.spec.hostnames.as_deref().unwrap_or_default();
        let shares_host = |it: &Opened<'_>| !common(it.stated.hostname.as_deref(), own).is_empty();
        keep(&shares_host, "NoMatchingListenerHostname", "no listener serves one of these hostnames")?;
        Ok(listeners.into_iter().map(|it| (it, common(it.stated.hostname.as_deref(), own))).collect())
    }
}

/// The hosts that both a listener and a route mean.
fn common<'a>(listener: Option<&'a str>, route: &'a [String]) -> Vec<&'a str> {
    let listener = listener.unwrap_or_default();
    let covers = |wide: &str, name: &str| {
        wide.is_empty() || wide == name || wide.strip_prefix('*').is_some_and(|domain| name.ends_with(domain))
    };
    let narrower =
        |own: &'a String| covers(listener, own).then_some(own.as_str()).or(covers(own, listener).then_some(listener));
    if route.is_empty() { vec![listener] } else { route.iter().filter_map(narrower).collect() }
}
