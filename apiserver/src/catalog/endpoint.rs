//! One resource or subresource, and what answers for it.

use axum::extract::Request;
use axum::response::Response;
use futures::future::BoxFuture;
use keelson_api::core::Namespace;
use keelson_api::schema::Schema;
use keelson_api::{Resource, ResourceType, names};
use keelson_kinds::Part;

use crate::auth::Access;
use crate::http::{Call, Served};
use crate::rest::{Objects, Source};
use crate::status::{Error, Result};

const ALL_VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
const ALL_BUT_DELETE_COLLECTION: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];
const PART_VERBS: &[&str] = &["get", "patch", "update"];

pub struct Endpoint {
    /// Gives the path.
    pub resource: &'static ResourceType,
    pub subresource: &'static str,
    /// What is sent and returned.
    pub body: (&'static ResourceType, &'static Schema),
    pub verbs: &'static [&'static str],
    pub short_names: &'static [&'static str],
    pub handler: Handler,
}

pub enum Handler {
    Objects(Objects),
    /// Something other than reading or writing an object: a log, a review, a binding.
    Action(fn(&Call) -> BoxFuture<'_, Result<Response>>),
    /// Passes the request on to another server, with its body unread.
    Relay(fn(&Call, Request) -> BoxFuture<'_, Result<Response>>),
}

impl Endpoint {
    /// All that a stored kind has.
    pub fn of(source: Source) -> Vec<Self> {
        let verbs = if source.kind.info().deletes_collections { ALL_VERBS } else { ALL_BUT_DELETE_COLLECTION };
        let whole = Objects::from(source);
        let (mut endpoints, mut resources) = (Vec::new(), vec![whole.clone()]);
        for view in whole.kind.views() {
            let objects = Objects { kind: view.kind(), view: Some(view.clone()), ..whole.clone() };
            match view.subresource() {
                Some(name) => endpoints.push(Self::objects(name, PART_VERBS, objects)),
                None => resources.push(objects),
            }
        }
        for objects in resources {
            for &part in objects.kind.info().parts {
                let verbs = if part == Part::Finalize { &["update"] } else { PART_VERBS };
                endpoints.push(Self::objects(part.subresource(), verbs, Objects { part, ..objects.clone() }));
            }
            endpoints.push(Self::objects("", verbs, objects));
        }
        endpoints
    }

    fn objects(subresource: &'static str, verbs: &'static [&'static str], objects: Objects) -> Self {
        let (body, short_names) = ((objects.kind.resource(), objects.kind.schema()), objects.kind.info().short_names);
        let resource = if subresource == objects.part.subresource() { body.0 } else { objects.source.kind.resource() };
        Self { resource, subresource, body, verbs, short_names, handler: Handler::Objects(objects) }
    }

    pub(super) fn address(&self) -> (&'static str, &'static str) {
        (self.resource.plural, self.subresource)
    }

    pub fn served(&self, verb: &'static str) -> Served {
        Served { verb, group: self.resource.group, resource: self.resource.plural, subresource: self.subresource }
    }

    /// Checks that the path has the namespace and the name that its verb needs, and no more.
    pub(super) fn verb_for(&self, access: &Access) -> Result<&'static str> {
        let (has_namespace, has_name) =
            (!access.namespace.is_empty() && self.resource != Namespace::TYPE, !access.name.is_empty());
        let selects = ["list", "watch"].contains(&access.verb.as_str());
        let lacks_namespace = self.resource.namespaced && !has_namespace && !selects;
        let has_spare_tail = access.has_tail && self.subresource != "proxy";
        if has_spare_tail || (has_namespace && !self.resource.namespaced) || (lacks_namespace && has_name) {
            return Err(Error::no_such_path());
        }
        let name_fits = match access.verb.as_str() {
            "create" => has_name != self.subresource.is_empty(),
            "update" | "patch" => has_name,
            _ => true,
        };
        let verb = self.verbs.iter().find(|verb| **verb == access.verb && name_fits && !lacks_namespace);
        // Both become part of a key in the store.
        for name in [&access.namespace, &access.name].into_iter().filter(|_| !selects) {
            names::path_segment(name).map_err(|why| Error::bad_request(format!("invalid name {name:?}: {why}")))?;
        }
        // A proxy passes on any method.
        verb.copied().or((self.subresource == "proxy").then_some("other")).ok_or_else(Error::method_not_allowed)
    }
}
