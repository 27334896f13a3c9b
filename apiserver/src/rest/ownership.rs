//! Keeps `metadata.managedFields` true across a write.

use keelson_api::meta::ManagedFieldsEntry;
use keelson_api::{Object, Time, json};
use keelson_kinds::Part;
use keelson_merge::{ApplyError, Conflict, Owners, Shape, Writer};
use serde_json::Value;

use super::Request;
use crate::status::{Error, Result};

/// One write by one manager. It works on the object as it is served.
pub struct Ownership<'a> {
    request: Request<'a>,
    manager: &'a str,
    /// The object before the write: a blank one for a create.
    pub live: Value,
    held: Vec<ManagedFieldsEntry>,
    /// An object whose owners were cleared stays without, until somebody applies it.
    is_tracked: bool,
    api_version: String,
}

impl<'a> Ownership<'a> {
    pub fn new(request: Request<'a>, manager: &'a str, stored: Option<&dyn Object>) -> Self {
        let objects = request.objects;
        let mut shown = stored.map_or_else(|| objects.kind.blank(), |stored| objects.show(stored));
        let is_tracked = stored.is_none_or(|stored| !stored.metadata().managed_fields.is_empty());
        let held = std::mem::take(&mut shown.metadata_mut().managed_fields);
        Self {
            request,
            manager,
            live: json::to_value(&*shown),
            held,
            is_tracked,
            api_version: objects.kind.resource().api_version(),
        }
    }

    fn shape(&self) -> Shape<'a> {
        self.request.objects.kind.shape()
    }

    fn writer(&self) -> Writer<'_> {
        let objects = self.request.objects;
        let ignored: &[&str] = match objects.part {
            Part::Status | Part::Approval => &["spec"],
            // What is asked to be signed never changes, so nobody needs to own it.
            _ if objects.source.kind.info().parts.contains(&Part::Approval) => &["spec", "status"],
            _ if objects.source.kind.info().parts.contains(&Part::Status) => &["status"],
            _ => &[],
        };
        let (api_version, subresource) = (&self.api_version, &self.request.call.access.subresource);
        Writer { manager: self.manager, api_version, subresource, ignored, now: Time::now() }
    }

    /// The object before the write, with its owners, which a patch may edit too.
    pub fn whole(&self) -> Value {
        let mut whole = self.live.clone();
        if !self.held.is_empty() {
            whole["metadata"]["managedFields"] = self.held.iter().map(|entry| json::to_value(entry)).collect();
        }
        whole
    }

    /// Gives the manager whatever differs in `new`. A client may send other owners, or one empty entry to clear them.
    pub fn update(&self, new: &mut dyn Object) {
        let mut sent = std::mem::take(&mut new.metadata_mut().managed_fields);
        if !self.request.call.access.subresource.is_empty() {
            sent.clear();
        }
        if sent == [ManagedFieldsEntry::default()] || (sent.is_empty() && !self.is_tracked) {
            return;
        }
        let sent = Owners::read(&sent).filter(|_| !sent.is_empty());
        let mut owners = sent.or_else(|| Owners::read(&self.held)).unwrap_or_default();
        owners.update(self.writer(), &self.live, &json::to_value(new), self.shape());
        new.metadata_mut().managed_fields = owners.into_entries();
    }

    /// The merged document, and its owners.
    pub fn apply(&self, config: &Value, force: bool) -> Result<(Value, Vec<ManagedFieldsEntry>)> {
        if !config["metadata"]["managedFields"].is_null() {
            return Err(Error::bad_request("metadata.managedFields must be nil"));
        }
        if !config["apiVersion"].is_string() || !config["kind"].is_string() {
            return Err(Error::bad_request("an applied object must state its apiVersion and kind"));
        }
        let mut owners = Owners::read(&self.held).unwrap_or_default();
        if !self.is_tracked {
            let blank = json::to_value(&*self.request.objects.kind.blank());
            owners.update(Writer { manager: "before-first-apply", ..self.writer() }, &blank, &self.live, self.shape());
        }
        match owners.apply(self.writer(), &self.live, config, self.shape(), force) {
            Ok(merged) => Ok((merged, owners.into_entries())),
            Err(ApplyError::Conflicts(conflicts)) => Err(refusal(&conflicts)),
            Err(ApplyError::Malformed(why)) => {
                Err(Error::unexplained(format!("failed to create typed patch object: {why}")))
            }
        }
    }
}

fn refusal(conflicts: &[Conflict]) -> Error {
    let message = if let [Conflict { owner, path }] = conflicts {
        format!("Apply failed with 1 conflict: conflict with {owner}: {path}")
    } else {
        let describe = |same: &[Conflict]| {
            same.iter().fold(format!("conflicts with {}:", same[0].owner), |text, one| text + "\n- " + &one.path)
        };
        let by_owner: Vec<_> = conflicts.chunk_by(|one, other| one.owner == other.owner).map(describe).collect();
        format!("Apply failed with {} conflicts: {}", conflicts.len(), by_owner.join("\n"))
    };
    conflicts.iter().fold(Error::new(409, "Conflict", message), |error, Conflict { owner, path }| {
        error.because("FieldManagerConflict", path, &format!("conflict with {owner}"))
    })
}
