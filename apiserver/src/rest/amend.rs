//! The server's own writes.

use keelson_api::{Object, Resource, Time};
use keelson_kinds::{Kind, Part, downcast};

use super::{Edit, Plan, Source, Target, change, stamp_new};
use crate::server::Server;
use crate::status::{Error, Result};

/// Makes an object what `wanted` says, given what it is. `None` is no object. If the cache shows that nothing needs to
/// change, the store is not asked.
pub async fn amend<T: Resource>(
    server: &Server,
    namespace: &str,
    name: &str,
    wanted: impl Fn(Option<T>) -> Option<T> + Sync,
) -> Result<()> {
    let source = &Source::from(server.cache.of::<T>());
    let cached = source.shelf.get(namespace, name).map(|entry| entry.owned::<T>());
    let edit = Amend { kind: &*source.kind, namespace, name, wanted: &wanted };
    if edit.complete(cached.clone()) == cached {
        return Ok(());
    }
    match change(server, Target { source, namespace, name, dry_run: false, fence: None }, &edit).await {
        Err(error) if error.code() != 404 => Err(error),
        _ => Ok(()),
    }
}

struct Amend<'a, T> {
    kind: &'a dyn Kind,
    namespace: &'a str,
    name: &'a str,
    wanted: &'a (dyn Fn(Option<T>) -> Option<T> + Sync),
}

impl<T: Resource> Amend<'_, T> {
    fn complete(&self, old: Option<T>) -> Option<T> {
        let is_new = old.is_none();
        let mut new = (self.wanted)(old)?;
        self.kind.fill_defaults(&mut new);
        if is_new {
            let metadata = new.metadata_mut();
            (metadata.namespace, metadata.name) = (self.namespace.to_owned(), self.name.to_owned());
            stamp_new(metadata, Time::now());
            self.kind.prepare(&mut new, None, Part::Main);
        }
        Some(new)
    }
}

impl<T: Resource> Edit for Amend<'_, T> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        match self.complete(old.and_then(downcast).cloned()) {
            Some(new) => Ok(Plan::settled(self.kind, Box::new(new))),
            None => old.map(|old| Plan::Remove(self.kind.copy(old))).ok_or_else(Error::no_such_path),
        }
    }
}
