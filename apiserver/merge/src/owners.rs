//! `metadata.managedFields`: which manager owns which paths, and how a write changes that.

use std::sync::LazyLock;

use keelson_api::meta::ManagedFieldsEntry;
use keelson_api::{RawJson, Time};
use serde_json::Value;

use crate::compare::compare;
use crate::{FieldSet, Shape, apply};

const APPLY: &str = "Apply";
const UPDATE: &str = "Update";

/// Beyond this many, the oldest updaters are folded into one entry.
const MAX_UPDATERS: usize = 10;
const FOLDED: &str = "ancient-changes";

/// What names the object, or is the server's.
static UNOWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    let mut set = FieldSet::LEAF;
    for name in ["apiVersion", "kind", "metadata"] {
        set.add(&FieldSet::path(&[name]));
    }
    for name in "name namespace uid resourceVersion generation creationTimestamp selfLink managedFields".split(' ') {
        set.add(&FieldSet::path(&["metadata", name]));
    }
    set
});

/// Who writes, and by which path.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub manager: &'a str,
    pub api_version: &'a str,
    pub subresource: &'a str,
    /// Top-level fields that this path cannot change, such as `status`.
    pub ignored: &'a [&'a str],
    pub now: Time,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Such as `"helm" using apps/v1`.
    pub owner: String,
    pub path: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ApplyError {
    Malformed(String),
    Conflicts(Vec<Conflict>),
}

/// An entry's `fieldsV1` is moved into the set beside it.
#[derive(Clone, Debug, Default)]
pub struct Owners(Vec<(ManagedFieldsEntry, FieldSet)>);

impl Owners {
    /// `None` if an entry is malformed.
    pub fn read(entries: &[ManagedFieldsEntry]) -> Option<Self> {
        let read = |entry: &ManagedFieldsEntry| {
            if ![APPLY, UPDATE].contains(&entry.operation.as_str()) || entry.fields_type != "FieldsV1" {
                return None;
            }
            let mut fields = match &entry.fields_v1 {
                Some(raw) => FieldSet::from_value(&serde_json::from_slice(&raw.0).ok()?)?,
                None => FieldSet::default(),
            };
            fields.member = false;
            Some((ManagedFieldsEntry { fields_v1: None, ..entry.clone() }, fields))
        };
        entries.iter().map(read).collect::<Option<_>>().map(Self)
    }

    pub fn into_entries(mut self) -> Vec<ManagedFieldsEntry> {
        self.0.retain(|(_, fields)| !fields.is_empty());
        self.0.sort_by_cached_key(|(entry, _)| {
            (
                entry.operation.clone(),
                entry.time,
                entry.manager.clone(),
                entry.api_version.clone(),
                entry.subresource.clone(),
            )
        });
        let entry = |(entry, fields): (_, FieldSet)| ManagedFieldsEntry {
            fields_v1: Some(RawJson::from(&fields.to_value())),
            ..entry
        };
        self.0.into_iter().map(entry).collect()
    }

    /// Records an ordinary write: the writer takes whatever it changed.
    pub fn update(&mut self, writer: Writer<'_>, old: &Value, new: &Value, shape: Shape) {
        let mut difference = compare(Some(old), Some(new), shape);
        writer.narrow(&mut difference.changed);
        writer.narrow(&mut difference.removed);
        for (_, fields) in &mut self.0 {
            fields.remove(&difference.changed);
            fields.remove(&difference.removed);
        }
        if !difference.changed.is_empty() {
            let (entry, fields) = self.entry(writer.entry(UPDATE));
            entry.time = Some(writer.now);
            fields.add(&difference.changed);
            self.fold_oldest_updaters();
        }
    }

    /// Applies `config` to `live`. Without `force`, to change what another manager owns is a conflict.
    ///
    /// After an error, `self` is half changed and must be discarded.
    pub fn apply(
        &mut self,
        writer: Writer<'_>,
        live: &Value,
        config: &Value,
        shape: Shape,
        force: bool,
    ) -> Result<Value, ApplyError> {
        apply::check(config, shape).map_err(ApplyError::Malformed)?;
        let mut stated = FieldSet::stated_by(config, shape);
        let before = std::mem::take(&mut self.entry(writer.entry(APPLY)).1);
        let mut wanted = stated.clone();
        wanted.add(&UNOWNED);
        self.0.iter().for_each(|(_, fields)| wanted.add(fields));

        let mut merged = live.clone();
        apply::merge(&mut merged, config, shape);
        apply::prune(&mut merged, shape, &before, &wanted);

        let mut difference = compare(Some(live), Some(&merged), shape);
        writer.narrow(&mut difference.changed);
        let mut conflicts = Vec::new();
        for (entry, fields) in &mut self.0 {
            let paths = fields.shared_with(&difference.changed).paths();
            conflicts.extend(paths.into_iter().map(|path| Conflict { owner: describe(entry), path }));
            fields.remove(&difference.changed);
            fields.remove(&difference.removed);
        }
        if !force && !conflicts.is_empty() {
            return Err(ApplyError::Conflicts(conflicts));
        }

        writer.narrow(&mut stated);
        let (entry, fields) = self.entry(writer.entry(APPLY));
        *fields = stated;
        entry.api_version = writer.api_version.to_owned();
        if merged != *live {
            entry.time = Some(writer.now);
        }
        Ok(merged)
    }

    /// The owners of the field `from` alone, for a subresource that shows it as `to`, under another `api_version`.
    pub fn of_part(&self, from: &FieldSet, to: &FieldSet, api_version: &str) -> Self {
        let owners = self.0.iter().filter(|(_, fields)| !fields.shared_with(from).is_empty());
        let moved = |(entry, _): &(ManagedFieldsEntry, _)| {
            (ManagedFieldsEntry { api_version: api_version.to_owned(), ..entry.clone() }, to.clone())
        };
        Self(owners.map(moved).collect())
    }

    /// `part` now belongs to `owners`, who own nothing else.
    pub fn hand_part_to(&mut self, part: &FieldSet, owners: Self) {
        self.0.iter_mut().for_each(|(_, fields)| fields.remove(part));
        for (owner, owned) in owners.0 {
            let time = owner.time;
            let (entry, fields) = self.entry(owner);
            entry.time = time;
            fields.add(&owned);
        }
    }

    /// The entry of the same manager as `like`, added if need be. An applier stays the same across versions.
    fn entry(&mut self, like: ManagedFieldsEntry) -> &mut (ManagedFieldsEntry, FieldSet) {
        let found = self.0.iter().position(|(entry, _)| {
            (&entry.manager, &entry.operation, &entry.subresource)
                == (&like.manager, &like.operation, &like.subresource)
                && (entry.operation == APPLY || entry.api_version == like.api_version)
        });
        match found {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut((like, FieldSet::default())),
        }
    }

    fn fold_oldest_updaters(&mut self) {
        self.0.retain(|(_, fields)| !fields.is_empty());
        while self.0.iter().filter(|(entry, _)| entry.operation == UPDATE).count() > MAX_UPDATERS {
            let foldable = self
                .0
                .iter()
                .enumerate()
                .filter(|(_, (entry, _))| entry.operation == UPDATE && entry.manager != FOLDED);
            let Some((oldest, _)) = foldable.min_by_key(|(_, (entry, _))| entry.time) else { return };
            let (entry, fields) = self.0.remove(oldest);
            self.entry(ManagedFieldsEntry { manager: FOLDED.to_owned(), subresource: String::new(), ..entry })
                .1
                .add(&fields);
        }
    }
}

impl Writer<'_> {
    fn entry(&self, operation: &str) -> ManagedFieldsEntry {
        ManagedFieldsEntry {
            manager: self.manager.to_owned(),
            operation: operation.to_owned(),
            api_version: self.api_version.to_owned(),
            time: None,
            fields_type: "FieldsV1".to_owned(),
            fields_v1: None,
            subresource: self.subresource.to_owned(),
        }
    }

    /// Drops the paths that this writer cannot own.
    fn narrow(&self, fields: &mut FieldSet) {
        fields.remove(&UNOWNED);
        fields.children.retain(|step, _| !self.ignored.iter().any(|name| step.strip_prefix("f:") == Some(name)));
    }
}

fn describe(entry: &ManagedFieldsEntry) -> String {
    let mut text = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        text += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.operation == UPDATE {
        text += &format!(" using {}", entry.api_version);
    }
    text
}

#[cfg(test)]
mod tests;
