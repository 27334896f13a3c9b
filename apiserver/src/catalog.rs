//! Every resource and subresource that is served. Routing, discovery and OpenAPI all read this one list.

use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use keelson_api::schema::Schema;
use keelson_api::{Resource, ResourceType, names};
use keelson_kinds::Part;

use crate::actions;
use crate::auth::Access;
use crate::cache::Cache;
use crate::http::{Call, Served};
use crate::rest::{self, Objects};
use crate::status::{Error, Result};

const ALL_VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
const ALL_BUT_DELETE_COLLECTION: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];
const PART_VERBS: &[&str] = &["get", "patch", "update"];

pub struct Catalog {
    pub endpoints: Vec<Endpoint>,
    pub openapi: crate::openapi::Documents,
}

pub struct Endpoint {
    /// Gives the path.
    pub resource: &'static ResourceType,
    pub subresource: &'static str,
    /// What is sent and returned.
    pub body: (&'static ResourceType, &'static Schema),
    pub verbs: &'static [&'static str],
    pub handler: Handler,
}

pub type Action = fn(&Call) -> BoxFuture<'_, Result<Response>>;

pub enum Handler {
    Objects(Objects),
    /// Something other than reading or writing an object: a log, a review, a binding.
    Action(Action),
}

impl Endpoint {
    pub fn action<On: Resource, Body: Resource>(
        subresource: &'static str,
        verbs: &'static [&'static str],
        action: Action,
    ) -> Self {
        Self {
            resource: On::TYPE,
            subresource,
            body: (Body::TYPE, Body::schema()),
            verbs,
            handler: Handler::Action(action),
        }
    }

    fn address(&self) -> [&'static str; 4] {
        [self.resource.group, self.resource.version, self.resource.plural, self.subresource]
    }

    /// Checks that the path has the namespace and the name that its verb needs, and no more.
    fn verb_for(&self, access: &Access) -> Result<&'static str> {
        let (has_namespace, has_name) =
            (!access.namespace.is_empty() && access.resource != "namespaces", !access.name.is_empty());
        let selects = ["list", "watch"].contains(&access.verb.as_str());
        let lacks_namespace = self.resource.namespaced && !has_namespace && !selects;
        if access.has_tail || (has_namespace && !self.resource.namespaced) || (lacks_namespace && has_name) {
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
        verb.copied().ok_or_else(Error::method_not_allowed)
    }

    fn objects(subresource: &'static str, verbs: &'static [&'static str], objects: Objects) -> Self {
        let body = (objects.kind.resource(), objects.kind.schema());
        let resource = if subresource == objects.part.subresource() { body.0 } else { objects.shelf.kind.resource() };
        Self { resource, subresource, body, verbs, handler: Handler::Objects(objects) }
    }
}

impl Catalog {
    pub fn new(cache: &Cache) -> Self {
        let mut endpoints = actions::endpoints();
        for shelf in cache.shelves() {
            let whole = Objects { shelf: shelf.clone(), kind: shelf.kind.clone(), view: None, part: Part::Main };
            let verbs = if shelf.kind.info().deletes_collections { ALL_VERBS } else { ALL_BUT_DELETE_COLLECTION };
            let mut resources = vec![whole.clone()];
            for view in shelf.kind.views() {
                let objects = Objects { kind: view.kind(), view: Some(view.clone()), ..whole.clone() };
                match view.subresource() {
                    Some(name) => endpoints.push(Endpoint::objects(name, PART_VERBS, objects)),
                    None => resources.push(objects),
                }
            }
            for objects in resources {
                for &part in objects.kind.info().parts {
                    let verbs = if part == Part::Finalize { &["update"] } else { PART_VERBS };
                    endpoints.push(Endpoint::objects(part.subresource(), verbs, Objects { part, ..objects.clone() }));
                }
                endpoints.push(Endpoint::objects("", verbs, objects));
            }
        }
        endpoints.sort_by_key(Endpoint::address);
        Self { endpoints, openapi: Default::default() }
    }

    /// The endpoints of each group version.
    pub fn versions(&self) -> impl Iterator<Item = &[Endpoint]> {
        self.endpoints.chunk_by(|one, other| one.address()[..2] == other.address()[..2])
    }
}

pub async fn serve(call: &Call) -> Result<Response> {
    let (access, endpoints) = (&call.access, &call.server.catalog.endpoints);
    let address = [&*access.group, &access.version, &access.resource, &access.subresource];
    let endpoint =
        &endpoints[endpoints.binary_search_by(|one| one.address().cmp(&address)).map_err(|_| Error::no_such_path())?];
    let verb = endpoint.verb_for(access)?;
    let response = match &endpoint.handler {
        Handler::Objects(objects) => rest::serve(call, objects).await,
        Handler::Action(action) => action(call).await,
    };
    let Endpoint { resource, subresource, .. } = endpoint;
    Ok((axum::Extension(Served { verb, group: resource.group, resource: resource.plural, subresource }), response)
        .into_response())
}
