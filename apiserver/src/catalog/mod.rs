//! Every resource and subresource that is served. Routing, discovery and OpenAPI all read this one list.

mod edition;
mod endpoint;
mod order;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::apiregistration::APIService;
use parking_lot::Mutex;

pub use edition::Edition;
pub use endpoint::{Endpoint, Handler};
pub use order::{CUSTOM_PRIORITY, priority};

use crate::actions;
use crate::auth::Access;
use crate::cache::Cache;
use crate::openapi::Document;
use crate::outgoing::Remote;
use crate::server::Server;
use crate::status::{Error, Result};

pub struct Catalog {
    /// In the order of their names.
    pub built_in: Vec<Arc<Api>>,
    /// Served only where nothing else has the name. They get no APIService, so that a chart can bring its own.
    pub stand_ins: Vec<Arc<Api>>,
    latest: Mutex<Arc<Edition>>,
}

/// One version of one group.
pub struct Api {
    pub group: String,
    pub version: String,
    /// In the order of their paths.
    pub endpoints: Vec<Endpoint>,
    /// The server that answers instead.
    pub remote: Option<Arc<Remote>>,
    pub openapi: OnceLock<Document>,
}

impl Api {
    fn all(endpoints: Vec<Endpoint>) -> impl Iterator<Item = Arc<Self>> {
        let mut versions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for endpoint in endpoints {
            versions.entry((endpoint.resource.group, endpoint.resource.version)).or_default().push(endpoint);
        }
        versions.into_iter().map(|((group, version), mut endpoints)| {
            endpoints.sort_by_key(Endpoint::address);
            let (group, version) = (group.to_owned(), version.to_owned());
            Arc::new(Self { group, version, endpoints, remote: None, openapi: OnceLock::new() })
        })
    }

    pub fn name(&self) -> (&str, &str) {
        (&self.group, &self.version)
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Such as `apis/apps/v1`.
    pub fn root(&self) -> String {
        format!("{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    /// The name of its APIService.
    pub fn service_name(&self) -> String {
        format!("{}.{}", self.version, self.group)
    }
}

impl Catalog {
    pub fn new(cache: &Cache, has_resource_metrics: bool) -> Self {
        let stored = cache.shelves().flat_map(|shelf| Endpoint::of(shelf.into()));
        let built_in = Api::all(stored.chain(actions::endpoints()).collect()).collect();
        let stand_ins = Api::all(actions::usage::endpoints()).filter(|_| has_resource_metrics).collect();
        Self { built_in, stand_ins, latest: Mutex::default() }
    }

    pub fn built_in(&self, name: (&str, &str)) -> Option<&Arc<Api>> {
        self.built_in.binary_search_by(|api| api.name().cmp(&name)).ok().map(|index| &self.built_in[index])
    }

    /// What is served according to the cache as it is now.
    pub fn edition(&self, cache: &Cache) -> Arc<Edition> {
        let mut latest = self.latest.lock();
        let stamp =
            [cache.of::<CustomResourceDefinition>(), cache.of::<APIService>()].map(|shelf| *shelf.changed.borrow());
        if latest.stamp != Some(stamp) {
            *latest = Arc::new(latest.next(self, cache, stamp));
        }
        latest.clone()
    }
}

pub enum Route {
    /// It is about no resource.
    Path,
    /// The index of an endpoint, and the verb.
    Local(Arc<Api>, usize, &'static str),
    Remote(Arc<Remote>),
}

impl Route {
    pub fn is_relayed(&self) -> bool {
        match self {
            Self::Path => false,
            Self::Local(api, index, _) => matches!(api.endpoints[*index].handler, Handler::Relay(_)),
            Self::Remote(_) => true,
        }
    }
}

pub async fn route(server: &Server, access: &Access) -> Result<Route> {
    let name = if access.resource.is_empty() {
        match access.path.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            ["apis", group, version] | ["openapi", "v3", "apis", group, version] => (group, version),
            _ => return Ok(Route::Path),
        }
    } else {
        (&*access.group, &*access.version)
    };
    if let Some(api) = server.catalog.built_in(name) {
        return within(api, access).unwrap_or_else(|| Err(Error::no_such_path()));
    }
    let find = |edition: Arc<Edition>| within(edition.api(name)?, access);
    match find(server.edition()).filter(|found| !matches!(found, Ok(Route::Path))) {
        Some(found) => found,
        // The client may have heard of a new definition from a server that is ahead of this one.
        None => find(server.fresh_edition().await).unwrap_or_else(|| Err(Error::no_such_path())),
    }
}

fn within(api: &Arc<Api>, access: &Access) -> Option<Result<Route>> {
    if let Some(remote) = &api.remote {
        return Some(Ok(Route::Remote(remote.clone())));
    }
    if access.resource.is_empty() {
        return Some(Ok(Route::Path));
    }
    let address = (&*access.resource, &*access.subresource);
    let index = api.endpoints.binary_search_by(|endpoint| endpoint.address().cmp(&address)).ok()?;
    Some(api.endpoints[index].verb_for(access).map(|verb| Route::Local(api.clone(), index, verb)))
}
