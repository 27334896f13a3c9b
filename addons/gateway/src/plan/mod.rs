//! From the cluster's objects to a routing table, and to what each object's status should say. It does no I/O.

mod conditions;
mod ingress;
mod listeners;
mod references;
mod routes;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keelson_api::Time;
use keelson_api::core::{Namespace, ObjectReference, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_api::meta::ObjectMeta;
use keelson_api::networking::{Ingress, IngressClass};
use keelson_client::{ApiResource, Key};
use rustls::sign::CertifiedKey;
use serde_json::Value;

use crate::api::{ClassSpec, GatewaySpec, GrantSpec, GrpcMatch, HttpMatch, Kind, Object, RouteSpec};
use crate::table::Table;

pub const CONTROLLER: &str = "keelson.dev/gateway";
pub const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

/// What routes refer to.
pub trait Lookup {
    fn service(&self, key: &Key) -> Option<(Arc<Service>, Vec<Arc<EndpointSlice>>)>;
    fn certificate(&self, secret: &Key) -> Result<Arc<CertifiedKey>, String>;
    fn namespace(&self, name: &str) -> Option<Arc<Namespace>>;
}

#[derive(Default)]
pub struct Objects {
    pub ingress_classes: Vec<Arc<IngressClass>>,
    pub ingresses: Vec<Arc<Ingress>>,
    pub classes: Vec<Object<ClassSpec>>,
    pub gateways: Vec<Object<GatewaySpec>>,
    pub http_routes: Vec<Object<RouteSpec<HttpMatch>>>,
    pub grpc_routes: Vec<Object<RouteSpec<GrpcMatch>>>,
    pub grants: Vec<Object<GrantSpec>>,
    /// Where the gateway is reached: addresses, or host names.
    pub front: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    pub table: Table,
    /// Only those that differ from what their objects have.
    pub statuses: Vec<Status>,
    /// An Ingress has no conditions to say these in.
    pub warnings: Vec<(ObjectReference, String)>,
    /// The Services that it rests on, whether they exist or not.
    pub services: BTreeSet<Key>,
}

#[derive(Clone)]
pub struct Status {
    pub resource: ApiResource,
    pub key: Key,
    pub resource_version: String,
    pub value: Value,
}

struct Planner<'a> {
    objects: &'a Objects,
    lookup: &'a dyn Lookup,
    now: Time,
    plan: Plan,
    /// The number of routes on each listener, by its Gateway and its name.
    attached: BTreeMap<(Key, String), usize>,
}

/// A condition's reason and message.
type Fault = (&'static str, String);

impl Objects {
    /// Whether anything is asked of this gateway.
    pub fn are_served(&self) -> bool {
        self.ingresses.iter().any(|it| self.owns_ingress(it)) || self.gateways.iter().any(|it| self.owns_gateway(it))
    }

    /// Of two claims to the same thing, the older object's holds.
    pub fn plan(mut self, lookup: &dyn Lookup, now: Time) -> Plan {
        self.ingresses.sort_by_key(|it| it.metadata.creation_timestamp);
        self.gateways.sort_by_key(|it| it.metadata.creation_timestamp);
        self.http_routes.sort_by_key(|it| it.metadata.creation_timestamp);
        self.grpc_routes.sort_by_key(|it| it.metadata.creation_timestamp);
        let mut planner = Planner { objects: &self, lookup, now, plan: Plan::default(), attached: BTreeMap::new() };
        planner.add_classes();
        planner.add_ingresses();
        let gateways = planner.open_listeners();
        planner.add_routes(Kind::GrpcRoute, &self.grpc_routes, &gateways);
        planner.add_routes(Kind::HttpRoute, &self.http_routes, &gateways);
        gateways.iter().for_each(|gateway| planner.report_gateway(gateway));
        planner.plan.table.values_mut().for_each(|port| port.sort());
        planner.plan
    }
}

impl Planner<'_> {
    fn report(&mut self, resource: ApiResource, metadata: &ObjectMeta, old: &Value, mut value: Value) {
        conditions::stamp(&mut value, old, metadata.generation, self.now);
        // A field that is not ours stays as it is, as it does under the patch.
        let is_same = |(field, new): (&String, &Value)| {
            old[field] == *new || (old[field].is_null() && *new == Value::Array(Vec::new()))
        };
        if !value.as_object().into_iter().flatten().all(is_same) {
            let (key, resource_version) =
                (Key::new(&metadata.namespace, &metadata.name), metadata.resource_version.clone());
            self.plan.statuses.push(Status { resource, key, resource_version, value });
        }
    }
}
