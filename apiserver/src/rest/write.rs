//! Create, update and patch: three ways to propose an object, and one way to judge it.

use std::fmt::Display;

use axum::response::Response;
use http::StatusCode;
use keelson_api::json::Report;
use keelson_api::meta::ObjectMeta;
use keelson_api::{Object, ResourceType, Time, json};
use keelson_kinds::{At, Part};
use keelson_process::Mark;
use rand::seq::IndexedRandom;
use serde_json::Value;

use super::change::Outcome;
use super::options::WriteOptions;
use super::ownership::Ownership;
use super::patch::Patch;
use super::{Edit, Objects, Plan, Presenter, Request, change};
use crate::admission::Attempt;
use crate::auth::{self, Access};
use crate::status::{Error, Result};
use crate::{admission, allocation};

/// How often a generated name is drawn before a clash is reported.
const NAME_DRAWS: usize = 8;
const STALE: &str = "the object has been modified; please apply your changes to the latest version and try again";

enum Proposal {
    Create(Box<dyn Object>),
    Replace(Box<dyn Object>),
    Patch(Patch),
}

#[derive(Clone, Copy)]
struct Write<'a> {
    request: Request<'a>,
    options: &'a WriteOptions<'a>,
    proposal: &'a Proposal,
}

pub async fn create(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (options, mut object) = (WriteOptions::read(request.call, "CreateOptions")?, decode_body(request)?);
    let is_generated = object.metadata().name.is_empty() && !object.metadata().generate_name.is_empty();
    let mut draws_left = if is_generated { NAME_DRAWS } else { 1 };
    loop {
        draws_left -= 1;
        if is_generated {
            object.metadata_mut().name = generate_name(&object.metadata().generate_name);
        }
        request.call.trail.note_name(object.metadata());
        let request = Request { name: &object.metadata().name, ..request };
        let proposal = Proposal::Create(request.objects.kind.copy(&*object));
        match (Write { request, options: &options, proposal: &proposal }).run(presenter).await {
            Err(error) if draws_left > 0 && error.0.reason == "AlreadyExists" => {}
            answer => return answer,
        }
    }
}

pub async fn update(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (options, object) = (WriteOptions::read(request.call, "UpdateOptions")?, decode_body(request)?);
    Write { request, options: &options, proposal: &Proposal::Replace(object) }.run(presenter).await
}

pub async fn patch(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (call, kind) = (request.call, &request.objects.kind);
    let (options, (patch, repeats)) =
        (WriteOptions::read(call, "PatchOptions")?, Patch::read(call, &*request.objects.source.kind)?);
    let judged = call.judge(Report { faults: repeats, ..Report::default() }, kind.resource());
    judged
        .map_err(|error| if matches!(patch, Patch::Apply { .. }) { error } else { invalid_patch(request, &error) })?;
    Write { request, options: &options, proposal: &Proposal::Patch(patch) }.run(presenter).await
}

fn decode_body(Request { call, objects, .. }: Request<'_>) -> Result<Box<dyn Object>> {
    let mut object = objects.kind.blank();
    let mut report = call.decode_into(&mut *object)?;
    if objects.kind.info().is_custom && (report.kind.is_empty() || report.api_version.is_empty()) {
        return Err(Error::bad_request("a custom object must state its apiVersion and kind"));
    }
    prune(objects, &mut *object, &mut report).map_err(Error::bad_request)?;
    call.judge(report, objects.kind.resource()).map(|()| object)
}

/// A custom object's schema decides which fields are unknown, and its validation whether the kind is right.
fn prune(objects: &Objects, object: &mut dyn Object, report: &mut Report) -> Result<(), String> {
    if objects.kind.info().is_custom {
        report.kind.clear();
        report.faults.extend(objects.kind.prune(object)?);
    }
    Ok(())
}

fn invalid_patch(request: Request<'_>, why: &dyn Display) -> Error {
    let ResourceType { group, kind, .. } = request.objects.kind.resource();
    Error::invalid(group, kind, request.name, &At::collect(|at| at.field("patch").invalid("", &why.to_string())))
}

impl Edit for Write<'_> {
    fn is_charged(&self) -> bool {
        self.request.objects.part != Part::Status
    }

    async fn plan(&self, stored: Option<&dyn Object>) -> Result<Plan> {
        let Request { call, objects, .. } = self.request;
        let (kind, is_create) = (&objects.source.kind, matches!(self.proposal, Proposal::Create(_)));
        // A create is judged by itself first, so that an invalid one hears of that before it hears of a clash.
        let old = stored.filter(|_| !is_create);
        if old.is_none() && !is_create {
            self.check_may_create().await?;
        }
        let mut shown = self.propose(old)?;
        self.check_identity(shown.metadata_mut(), old.map(Object::metadata))?;

        let mut object = objects.absorb(shown, old);
        let attempt = Attempt::new(call, self.request.name, self.options.dry_run).on(objects, old);
        attempt.mutate(&mut object).await?;
        if old.is_none() {
            stamp_new(object.metadata_mut(), Time::now());
        }
        kind.fill_defaults(&mut *object);
        let mark = Mark::here().inspect(|_| keep_mark(object.metadata_mut(), old));
        let mut faults = allocation::assign(&call.server, &mut *object, old, objects.part).await?;
        if faults.is_empty() {
            kind.prepare(&mut *object, old, objects.part);
            faults = kind.validate(&*object, old, objects.part);
            faults.extend(At::collect(|at| objects.view.iter().for_each(|view| view.validate(&*object, old, at))));
            objects.view.iter().for_each(|view| faults.iter_mut().for_each(|fault| view.rename(fault)));
        }
        if !faults.is_empty() {
            return Err(Error::invalid(kind.resource().group, kind.resource().kind, self.request.name, &faults));
        }
        attempt.validate(&*object).await?;
        if objects.part == Part::Main {
            kind.warnings(&*object, old).into_iter().for_each(|text| call.warn(text));
        }

        if is_create && stored.is_some() {
            return Err(self.request.subject().already_exists());
        }
        let is_new_generation = object.metadata().generation != old.map_or(0, |old| old.metadata().generation);
        if let Some(mark) = mark.filter(|_| is_new_generation && !self.options.dry_run) {
            object.metadata_mut().annotations.insert(Mark::ANNOTATION.to_owned(), mark.to_string());
        }
        Ok(Plan::settled(&**kind, object))
    }
}

impl Write<'_> {
    async fn run(self, presenter: &Presenter) -> Result<Response> {
        let target = self.request.target(self.options.dry_run);
        let server = &self.request.call.server;
        let (outcome, entry) = change(server, target, &self).await?;
        if admission::is_steered_by(entry.kind.resource()) {
            // The write stands, whatever becomes of the wait.
            _ = server.cache.reach(entry.revision).await;
        }
        Ok(presenter.reply(if outcome == Outcome::Created { StatusCode::CREATED } else { StatusCode::OK }, &entry))
    }

    /// An update or a patch of something that is not there.
    async fn check_may_create(self) -> Result<()> {
        let Request { call, objects, .. } = self.request;
        let applies = matches!(self.proposal, Proposal::Patch(Patch::Apply { .. }));
        let replaces = matches!(self.proposal, Proposal::Replace(_)) && objects.source.kind.info().creates_on_update;
        if !(applies || replaces) || !call.access.subresource.is_empty() {
            return Err(self.request.subject().not_found());
        }
        auth::authorize(&call.server, &call.user, &Access { verb: "create".to_owned(), ..(*call.access).clone() }).await
    }

    /// The object as the client would have it, in the served form, with its defaults and its owners.
    fn propose(self, old: Option<&dyn Object>) -> Result<Box<dyn Object>> {
        let kind = &self.request.objects.kind;
        let ownership = Ownership::new(self.request, self.options.manager, old);
        let mut object = match self.proposal {
            Proposal::Create(object) | Proposal::Replace(object) => kind.copy(&**object),
            Proposal::Patch(Patch::Edit(edits)) => self.decode(&edits.apply_to(ownership.whole(), kind.shape())?)?,
            Proposal::Patch(Patch::Apply { config, force }) => {
                let (merged, owners) = ownership.apply(config, *force)?;
                let mut object = self.decode(&merged)?;
                // An apply may leave the name to the URL.
                keelson_kinds::or(&mut object.metadata_mut().name, self.request.name);
                object.metadata_mut().managed_fields = owners;
                kind.fill_defaults(&mut *object);
                return Ok(object);
            }
        };
        kind.fill_defaults(&mut *object);
        ownership.update(&mut *object);
        Ok(object)
    }

    fn decode(self, patched: &Value) -> Result<Box<dyn Object>> {
        let (objects, applies) = (self.request.objects, matches!(self.proposal, Proposal::Patch(Patch::Apply { .. })));
        let untyped = |why: &dyn Display| Error::unexplained(format!("failed to create typed patch object: {why}"));
        let invalid = |why: &dyn Display| if applies { untyped(why) } else { invalid_patch(self.request, why) };
        let mut object = objects.kind.blank();
        let mut report = json::decode_value(patched, &mut *object).map_err(|error| invalid(&error))?;
        prune(objects, &mut *object, &mut report).map_err(|error| invalid(&error))?;
        // Nobody could own an unknown field, so an apply refuses one however lax the client is.
        if applies && !report.faults.is_empty() {
            let undeclared = |fault: &String| match fault.strip_prefix("unknown field ") {
                Some(path) => format!(".{}: field not declared in schema", path.trim_matches('"')),
                None => fault.clone(),
            };
            return Err(untyped(&Vec::from_iter(report.faults.iter().map(undeclared)).join(", ")));
        }
        let judged = self.request.call.judge(report, objects.kind.resource());
        judged.map_err(|error| if applies { error } else { invalid(&error) })?;
        Ok(object)
    }

    /// The body must mean the object of the URL, in the version that is stored.
    fn check_identity(self, new: &mut ObjectMeta, old: Option<&ObjectMeta>) -> Result<()> {
        let Request { objects, namespace, name, .. } = self.request;
        if new.name != name {
            let message = format!("the name of the object ({}) does not match the name on the URL ({name})", new.name);
            return Err(Error::bad_request(message));
        }
        if !namespace.is_empty() && !new.namespace.is_empty() && new.namespace != namespace {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Error::bad_request(message));
        }
        namespace.clone_into(&mut new.namespace);
        new.self_link.clear();

        let (subject, is_create) = (self.request.subject(), matches!(self.proposal, Proposal::Create(_)));
        let is_number = new.resource_version.parse::<u64>().is_ok();
        if is_create && is_number && new.resource_version != "0" && !self.options.dry_run {
            return Err(Error::unexplained("resourceVersion should not be set on objects to be created"));
        }
        if !is_create && !is_number && !new.resource_version.is_empty() {
            return Err(Error::unexplained(format!("invalid resourceVersion {:?}", new.resource_version)));
        }
        // Where a patch changes a stored object's UID, validation says so.
        let is_precondition =
            !is_create && (old.is_none() || objects.view.is_some() || matches!(self.proposal, Proposal::Replace(_)));
        let uid = old.map_or("", |old| &old.uid);
        if is_precondition && !new.uid.is_empty() && new.uid != uid {
            return Err(subject.conflict(format!(
                "Precondition failed: UID in precondition: {}, UID in object meta: {uid}",
                new.uid
            )));
        }
        match (old, new.resource_version.as_str()) {
            (Some(_), "" | "0") if objects.kind.info().update_needs_version => {
                let unversioned =
                    |at: At<'_>| at.field("metadata.resourceVersion").invalid(0, "must be specified for an update");
                Err(Error::invalid(subject.group, subject.resource, name, &At::collect(unversioned)))
            }
            (Some(old), version) if !["", "0", &old.resource_version].contains(&version) => {
                Err(subject.conflict(STALE))
            }
            _ => Ok(()),
        }
    }
}

/// While changes are traced, the mark is the server's. A client that leaves it out changes nothing by that.
fn keep_mark(metadata: &mut ObjectMeta, old: Option<&dyn Object>) {
    let kept = old.and_then(|old| old.metadata().annotations.get_key_value(Mark::ANNOTATION));
    metadata.annotations.remove(Mark::ANNOTATION);
    metadata.annotations.extend(kept.map(|(key, value)| (key.clone(), value.clone())));
}

/// Sets what the server gives every new object, whatever the client sent.
pub fn stamp_new(metadata: &mut ObjectMeta, now: Time) {
    metadata.uid = uuid::Uuid::new_v4().to_string();
    metadata.creation_timestamp = Some(now);
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (None, None);
}

/// The name fits a DNS label, and its suffix has no vowels, so that it spells no word.
pub fn generate_name(prefix: &str) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    const SUFFIX: usize = 5;
    let mut name = prefix[..prefix.floor_char_boundary(63 - SUFFIX)].to_owned();
    name.extend((0..SUFFIX).filter_map(|_| LETTERS.choose(&mut rand::rng())).map(|&letter| char::from(letter)));
    name
}

#[cfg(test)]
mod tests {
    use super::generate_name;

    #[test]
    fn a_generated_name_fits_a_label() {
        assert_eq!(generate_name("web-").strip_prefix("web-").map(str::len), Some(5));
        assert_eq!(generate_name(&"a".repeat(200)).len(), 63);
        assert!(generate_name(&format!("a{}", "é".repeat(100))).len() <= 63);
    }
}
