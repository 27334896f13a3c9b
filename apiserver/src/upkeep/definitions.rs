//! A definition's beginning and its end.

use futures::{StreamExt, TryStreamExt, stream};
use keelson_api::Time;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::meta::DeleteOptions;
use keelson_custom::{CLEANUP, set_condition, settle_names};

use crate::custom::Definition;
use crate::rest::{Delete, Target, amend, change};
use crate::server::Server;
use crate::status::Result;

const AT_ONCE: usize = 16;

/// All servers go through the definitions in one order, and each sees its last decision before it makes the next.
pub async fn name(server: &Server) -> Result<()> {
    for name in server.edition().definitions.keys() {
        let (edition, now) = (server.edition(), Time::now());
        let Some(outline) = edition.definitions.get(name).map(|definition| &definition.outline) else { continue };
        let group = edition
            .definitions
            .values()
            .map(|other| &other.outline)
            .filter(|other| other.spec.group == outline.spec.group);
        let others: Vec<_> =
            group.filter(|other| other.metadata.name != *name).map(|other| &other.status.accepted_names).collect();
        let settled = |mut definition: CustomResourceDefinition| {
            settle_names(&mut definition, &others, now);
            definition
        };
        if settled(outline.clone()) != *outline {
            amend(server, "", name, |held| held.map(settled)).await?;
            server.cache.catch_up(&server.store).await?;
        }
    }
    Ok(())
}

/// Deletes the objects of each definition that is going, and lets it go after the last.
pub async fn clean_up(server: &Server) -> Result<()> {
    let mut outcome = Ok(());
    for definition in server.edition().definitions.values() {
        if definition.outline.metadata.is_deleting() && definition.outline.metadata.has_finalizer(CLEANUP) {
            // One whose webhook is down must not hold up the others.
            outcome = outcome.and(clean_up_one(server, definition).await);
        }
    }
    outcome
}

async fn clean_up_one(server: &Server, definition: &Definition) -> Result<()> {
    let mut is_empty = true;
    if let Some(source) = &definition.stored() {
        let staying = source.shelf.all("").into_iter().filter(|entry| !entry.object().metadata().is_deleting());
        let each =
            stream::iter(staying.collect::<Vec<_>>()).map(Ok).try_for_each_concurrent(AT_ONCE, |entry| async move {
                let (namespace, name, options) = (&*entry.namespace, &*entry.name, &DeleteOptions::default());
                let target = Target { source, namespace, name, dry_run: false, fence: None };
                match change(server, target, &Delete { attempt: None, kind: &*source.kind, name, options }).await {
                    Err(error) if error.code() != 404 => Err(error),
                    _ => Ok(()),
                }
            });
        each.await?;
        server.cache.catch_up(&server.store).await?;
        is_empty = source.shelf.objects.read().is_empty();
    }
    let (metadata, now) = (&definition.outline.metadata, Time::now());
    let advance = |held: Option<CustomResourceDefinition>| {
        let mut held = held?;
        if held.metadata.uid == metadata.uid && is_empty {
            set_condition(&mut held, false, ["Terminating", "InstanceDeletionCompleted", "removed all instances"], now);
            held.metadata.finalizers.retain(|name| name != CLEANUP);
        } else if held.metadata.uid == metadata.uid {
            set_condition(
                &mut held,
                true,
                ["Terminating", "InstanceDeletionInProgress", "finalizers hold some of its objects"],
                now,
            );
        }
        Some(held)
    };
    amend(server, "", &metadata.name, advance).await
}
