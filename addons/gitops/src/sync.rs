//! One round for one GitSync: fetch, render, rehearse, apply, prune and report.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use keelson_api::core::{ObjectReference, Secret};
use keelson_api::meta::{ObjectMeta, Unstructured};
use keelson_api::wire;
use keelson_client::{Client, Discovery, Key, Patch, Recorder, Request, ResultExt, delete_exactly};
use serde_json::{Value, json};

use crate::api::{self, Reference, Spec, Status};
use crate::git::Checkout;
use crate::objects::{self, Wanted};
use crate::render::render;

/// How soon a GitSync that is not synced or not healthy is looked at again, at the latest.
const IMPATIENT: Duration = Duration::from_secs(15);
/// How many objects a message names.
const MAX_NAMED: usize = 5;

pub struct Syncer {
    pub client: Client,
    pub recorder: Recorder,
    /// As `GIT_ALLOW_PROTOCOL` takes them.
    pub protocols: String,
}

struct Round<'a> {
    owner: &'a ObjectMeta,
    spec: &'a Spec,
    status: Status,
    /// The ServiceAccount.
    actor: Client,
}

/// The reason of the condition `Synced`, and the cause.
type Failure = (&'static str, anyhow::Error);

impl Syncer {
    pub async fn reconcile(&self, key: &Key) -> Result<Option<Duration>> {
        let api = self.client.custom(api::resource());
        let Some(Unstructured { metadata, spec, status }) = api.get(key).await.optional()? else { return Ok(None) };
        let spec: Spec = serde_json::from_value(spec.to_value())?;
        let before = serde_json::from_value::<Option<Status>>(status.to_value())?.unwrap_or_default();
        let actor = self.client.as_service_account(Key::new(&key.namespace, &spec.service_account_name));
        let mut round = Round { owner: &metadata, spec: &spec, status: before.clone(), actor };
        let (is_synced, reason, message) = match spec.suspend {
            true => (false, "Suspended", "Nothing is fetched or applied".to_owned()),
            false => match round.run(&self.protocols).await {
                Ok(()) => (true, "Applied", format!("The objects are those of {}", round.status.commit)),
                Err((reason, error)) => (false, reason, format!("{error:#}")),
            },
        };
        let mut status = round.status;
        if status.set("Synced", is_synced, reason, &message) {
            let ObjectMeta { namespace, name, uid, .. } = metadata.clone();
            let (api_version, kind) = ("keelson.dev/v1".to_owned(), api::resource().kind);
            let record = if is_synced || spec.suspend { Recorder::normal } else { Recorder::warning };
            record(
                &self.recorder,
                ObjectReference { api_version, kind, namespace, name, uid, ..Default::default() },
                reason,
                message,
            );
        }
        if status != before {
            let same = json!({"op": "test", "path": "/metadata/uid", "value": metadata.uid});
            api.patch_status(key, &Patch::Json(json!([same, {"op": "add", "path": "/status", "value": status}])))
                .await
                .optional()?;
        }
        let interval = Duration::from_secs(spec.interval_seconds);
        let is_well = reason == "Drifted" || status.conditions.iter().all(|it| it.status == "True");
        Ok((!spec.suspend).then_some(if is_well { interval } else { interval.min(IMPATIENT) }))
    }
}

impl Round<'_> {
    async fn run(&mut self, protocols: &str) -> Result<(), Failure> {
        let key = Key::new(&self.owner.namespace, &self.owner.name);
        let (checkout, served) = self.fetch(protocols).await.map_err(|error| ("FetchFailed", error))?;
        let manifests = render(&checkout, &key, self.spec, &served).await;
        let wanted = manifests
            .and_then(|all| objects::place(&all, &served, &key.namespace))
            .map_err(|error| ("RenderFailed", error))?;
        let mut found = Vec::new();
        for object in &wanted {
            found.push(self.rehearse(object).await.map_err(|error| ("Refused", error))?);
        }

        let is_new = (&checkout.commit, self.owner.generation) != (&self.status.commit, self.status.applied_generation);
        let (mut drifted, mut unwell) = (Vec::new(), Vec::new());
        for (object, (mut live, differs)) in wanted.iter().zip(found) {
            if is_new || differs && self.spec.repair {
                let applied = self.apply(object, false).await.map_err(|error| object.blame(error));
                let applied = live.insert(applied.map_err(|error| ("ApplyFailed", error))?);
                let uid = applied["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
                self.status.note_applied(Reference { uid, ..object.reference.clone() });
            } else if differs {
                drifted.push(&object.reference);
            }
            unwell.extend((!live.as_ref().is_some_and(objects::is_healthy)).then_some(&object.reference));
        }
        (self.status.commit, self.status.applied_generation) = (checkout.commit, self.owner.generation);
        match unwell.is_empty() {
            true => self.status.set("Healthy", true, "Ready", "All objects are ready"),
            false => self.status.set("Healthy", false, "NotReady", &format!("Not ready: {}", named(&unwell))),
        };
        self.prune(&wanted, &served).await.map_err(|error| ("PruneFailed", error))?;
        if drifted.is_empty() {
            Ok(())
        } else {
            Err(("Drifted", anyhow::anyhow!("Changed since: {}", named(&drifted))))
        }
    }

    async fn fetch(&self, protocols: &str) -> Result<(Checkout, Discovery)> {
        let served = self.actor.discover().await?;
        let login = match &self.spec.secret_name {
            Some(name) => Some(self.actor.api::<Secret>().get(&Key::new(&self.owner.namespace, name)).await?),
            None => None,
        };
        Ok((Checkout::fetch(self.spec, login.as_ref(), protocols).await?, served))
    }

    /// The object as it is, and whether applying would change it.
    async fn rehearse(&self, object: &Wanted) -> Result<(Option<Value>, bool)> {
        let blame = |error| object.blame(error);
        let live = self.send(self.request(Method::GET, object)).await.optional().map_err(blame)?;
        // Such an object may be right only once the rest is there.
        let rehearsed = match self.apply(object, true).await {
            Err(_) if object.comes_with_definition => None,
            Err(error) if object.comes_with_namespace && error.is_not_found() => None,
            Err(error) if live.is_none() && object.reference.kind == "Pod" && error.code() == Some(403) => None,
            outcome => Some(outcome.map_err(blame)?),
        };
        let differs =
            live.as_ref().zip(rehearsed.as_ref()).is_none_or(|(live, rehearsed)| objects::differ(live, rehearsed));
        Ok((live, differs))
    }

    async fn apply(&self, object: &Wanted, is_rehearsal: bool) -> keelson_client::Result<Value> {
        let request = self.request(Method::PATCH, object).query("fieldManager", crate::PROGRAM).query("force", true);
        let request = request.query("fieldValidation", "Strict").query("dryRun", if is_rehearsal { "All" } else { "" });
        self.send(request.body("application/apply-patch+yaml", object.body.to_string())).await
    }

    /// What somebody has made anew under the same name has another UID, and stays.
    async fn prune(&mut self, wanted: &[Wanted], served: &Discovery) -> Result<()> {
        let is_spare = |known: &&Reference| self.spec.prune && wanted.iter().all(|it| !it.reference.has_name_of(known));
        for spare in Vec::from_iter(self.status.applied.iter().rev().filter(is_spare).cloned()) {
            if let Some(resource) = objects::find(served, &spare.group, &spare.kind) {
                let options = delete_exactly(&ObjectMeta { uid: spare.uid.clone(), ..ObjectMeta::default() });
                let options =
                    keelson_api::meta::DeleteOptions { propagation_policy: Some("Background".to_owned()), ..options };
                match self.actor.metadata(resource).delete(&spare.key(), &options).await {
                    Err(error) if error.is_not_found() || error.is_conflict() => {}
                    outcome => outcome.with_context(|| spare.to_string())?,
                }
            } else if served.unavailable.iter().any(|it| it.split('/').next() == Some(&spare.group)) {
                continue;
            }
            self.status.applied.retain(|known| *known != spare);
        }
        Ok(())
    }

    fn request(&self, method: Method, object: &Wanted) -> Request {
        self.actor.metadata(object.resource.clone()).named(method, &object.reference.key()).accept(wire::JSON)
    }

    async fn send(&self, request: Request) -> keelson_client::Result<Value> {
        let unreadable = |source| keelson_api::DecodeError::Json { path: String::new(), source };
        Ok(serde_json::from_slice(&self.actor.send(&request).await?).map_err(unreadable)?)
    }
}

fn named(all: &[&Reference]) -> String {
    let names = Vec::from_iter(all.iter().take(MAX_NAMED).map(ToString::to_string)).join(", ");
    if all.len() > MAX_NAMED { format!("{names} and {} more", all.len() - MAX_NAMED) } else { names }
}
