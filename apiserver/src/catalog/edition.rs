//! What is served at one moment: the built-in kinds, the custom ones, and other servers' groups.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::apiregistration::APIService;

use super::{Api, Catalog, Endpoint, order};
use crate::cache::Cache;
use crate::custom::Definition;
use crate::openapi::Document;
use crate::outgoing::Remote;

#[derive(Default)]
pub struct Edition {
    /// The last changes to definitions and to APIServices that it knows.
    pub(super) stamp: Option<[i64; 2]>,
    /// In the order in which clients should prefer them.
    pub apis: Vec<Arc<Api>>,
    pub definitions: BTreeMap<String, Arc<Definition>>,
    /// As JSON, and as protobuf.
    pub openapi_v2: [OnceLock<Document>; 2],
}

impl Edition {
    pub fn api(&self, name: (&str, &str)) -> Option<&Arc<Api>> {
        self.apis.iter().find(|api| api.name() == name)
    }

    pub(super) fn next(&self, catalog: &Catalog, cache: &Cache, stamp: [i64; 2]) -> Self {
        let stored = cache.of::<CustomResourceDefinition>().all("").into_iter();
        let definitions: BTreeMap<_, _> = stored
            .map(|entry| (entry.name.to_string(), Definition::read(&entry, self.definitions.get(&*entry.name), cache)))
            .collect();
        for (name, before) in &self.definitions {
            before.retire_unless_in(definitions.get(name));
        }

        let services: Vec<APIService> = cache.of::<APIService>().all("").iter().map(|entry| entry.owned()).collect();
        let remote = services.iter().filter(|service| service.spec.service.is_some()).map(|service| {
            let (group, version) = (service.spec.group.clone(), service.spec.version.clone());
            let remote =
                Some(Remote::new(service, self.api((&group, &version)).and_then(|api| api.remote.as_deref())).into());
            Arc::new(Api { group, version, endpoints: Vec::new(), remote, openapi: OnceLock::new() })
        });
        let custom = definitions.values().flat_map(|definition| definition.served()).flat_map(Endpoint::of);

        let mut apis = catalog.built_in.clone();
        for api in remote.chain(Api::all(custom.collect())).chain(catalog.stand_ins.iter().cloned()) {
            if apis.iter().all(|earlier| earlier.name() != api.name()) {
                apis.push(api);
            }
        }
        order::sort(&mut apis, &services);
        Self { stamp: Some(stamp), apis, definitions, openapi_v2: Default::default() }
    }
}
