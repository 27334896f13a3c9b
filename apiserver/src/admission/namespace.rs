//! Nothing is created in a namespace that is missing or going, and the system's namespaces stay.

use keelson_api::core::Namespace;
use keelson_api::{Object, Resource};
use keelson_kinds::downcast;

use super::Attempt;
use crate::status::{Result, Subject};

const PERMANENT: &[&str] = &["default", "kube-system", "kube-public"];

pub async fn check_open(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    let name = &object.metadata().namespace;
    if name.is_empty() {
        return Ok(());
    }
    let (server, is_open) =
        (attempt.server, |entry: &crate::cache::Entry| !entry.shared::<Namespace>().metadata.is_deleting());
    let shelf = server.cache.of::<Namespace>();
    if shelf.get("", name).is_some_and(|entry| is_open(&entry)) {
        return Ok(());
    }
    // The cache may not have seen it made, or made anew.
    let entry = server.read(shelf, "", name).await?.ok_or_else(|| Subject::new(Namespace::TYPE, name).not_found())?;
    if is_open(&entry) {
        return Ok(());
    }
    let error = attempt
        .refuse(object, format!("unable to create new content in namespace {name} because it is being terminated"));
    Err(error.because("NamespaceTerminating", "metadata.namespace", &format!("namespace {name} is being terminated")))
}

pub fn check_delete(object: &dyn Object) -> Result<(), String> {
    match downcast::<Namespace>(object) {
        Some(namespace) if PERMANENT.contains(&&*namespace.metadata.name) => {
            Err("this namespace may not be deleted".to_owned())
        }
        _ => Ok(()),
    }
}
