//! Custom objects are stored in whichever version was current when they were written, and served in any.

use std::sync::Arc;

use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::{Object, ResourceType};
use keelson_custom::{Custom, Version};
use keelson_kinds::{Kind, owned};
use tokio_util::sync::CancellationToken;

use super::{Kinds, webhook};
use crate::cache::Entry;
use crate::server::Server;
use crate::status::{Error, Result, Subject};
use crate::storage::{Guard, Then};

/// An object remembers this many of its converted forms.
const REMEMBERED: usize = 2;

/// Between the store and one version.
#[derive(Clone)]
pub struct Lens {
    kinds: Arc<Kinds>,
    version: Arc<Version>,
}

impl Lens {
    pub(super) fn new(kinds: Arc<Kinds>, version: Arc<Version>) -> Self {
        Self { kinds, version }
    }

    pub fn retired(&self) -> CancellationToken {
        self.kinds.retired.clone()
    }

    pub async fn show(&self, server: &Server, mut entries: Vec<Arc<Entry>>) -> Result<Vec<Arc<Entry>>> {
        let kind: Arc<dyn Kind> = self.version.clone();
        let mut missing = Vec::new();
        for entry in &mut entries {
            let known = entry.shown.lock().iter().find(|shown| Arc::ptr_eq(&shown.kind, &kind)).cloned();
            match known {
                Some(shown) => *entry = shown,
                None => missing.push(entry),
            }
        }
        let stored = missing.iter().map(|entry| self.complete(entry.owned())).collect();
        for (entry, mut object) in missing.into_iter().zip(self.convert(server, stored, &self.version).await?) {
            let shown = Arc::new(Entry::new(&kind, &mut object, entry.revision).sharing_with(entry));
            let mut known = entry.shown.lock();
            known.truncate(REMEMBERED - 1);
            known.insert(0, shown.clone());
            drop(known);
            *entry = shown;
        }
        Ok(entries)
    }

    pub fn storage(&self) -> &Version {
        self.kinds.versions.iter().find(|version| version.is_storage).unwrap_or(&self.version)
    }

    pub async fn store(&self, server: &Server, object: Box<dyn Object>) -> Result<Box<dyn Object>> {
        Ok(Box::new(self.convert(server, vec![owned(object)], self.storage()).await?.remove(0)))
    }

    /// An object of any version, in this one.
    pub async fn adopt(&self, server: &Server, object: Box<dyn Object>) -> Result<Box<dyn Object>> {
        Ok(Box::new(self.convert(server, vec![owned(object)], &self.version).await?.remove(0)))
    }

    /// Its schema may have changed since it was stored.
    fn complete(&self, mut object: Custom) -> Custom {
        let stored_as = object.text("apiVersion").rsplit('/').next().unwrap_or_default();
        if let Some(version) = self.kinds.versions.iter().find(|version| version.resource().version == stored_as) {
            // What cannot be read stays as it is, so that its owner can mend it.
            _ = version.prune(&mut object);
            version.fill_defaults(&mut object);
        }
        object
    }

    async fn convert(&self, server: &Server, mut objects: Vec<Custom>, to: &Version) -> Result<Vec<Custom>> {
        let api_version = to.resource().api_version();
        let mut others: Vec<_> = objects.iter_mut().filter(|object| object.text("apiVersion") != api_version).collect();
        if let Some(hook) = self.kinds.webhook.as_ref().filter(|_| !others.is_empty()) {
            webhook::convert(server, hook, &mut others, &api_version).await.map_err(|error| {
                let ResourceType { group, kind, .. } = to.resource();
                Error::internal(format!("conversion webhook for {kind}.{group} failed: {error:#}"))
            })?;
        }
        for object in others {
            object.rest.insert("apiVersion".to_owned(), api_version.as_str().into());
            to.prune(object).map_err(Error::internal)?;
        }
        Ok(objects)
    }

    /// A create must not slip in behind the deletion of its definition, or the object would outlive it.
    pub fn guard_definition(&self, server: &Server, name: &str) -> Result<Guard> {
        let edition = server.edition();
        let current =
            edition.definitions.get(&self.kinds.name).filter(|current| current.outline.metadata.uid == self.kinds.uid);
        let current = current.ok_or_else(Error::no_such_path)?;
        if current.outline.metadata.is_deleting() {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Subject::new(self.version.resource(), name).forbidden(why));
        }
        let key = server.cache.of::<CustomResourceDefinition>().key("", &self.kinds.name);
        Ok(Guard { key, revision: current.revision, then: Then::Keep })
    }
}
