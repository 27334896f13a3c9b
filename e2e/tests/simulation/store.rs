//! The objects of one namespace and every change to them, under the API server's own rules for each kind.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::meta::{DeleteOptions, Status, StatusDetails};
use keelson_api::{Object, Resource, Time, json, protobuf};
use keelson_kinds::{Kind, Part, deletion, downcast};
use tokio::sync::Notify;

use crate::clock;

pub const NAMESPACE: &str = "default";
/// The writers that are not controllers.
pub const USER: &str = "user";
pub const NODE: &str = "node";

pub type Stored = Arc<dyn Object>;
pub type Outcome = Result<Stored, Box<Status>>;

pub fn refusal(code: i32, reason: &str, name: &str, message: String) -> Box<Status> {
    let details = Some(Box::new(StatusDetails { name: name.to_owned(), ..StatusDetails::default() }));
    Box::new(Status { code, reason: reason.to_owned(), message, details, ..Status::default() })
}

#[derive(Clone)]
pub struct Change {
    pub elapsed: Duration,
    pub at: Time,
    pub writer: String,
    pub plural: &'static str,
    pub old: Option<Stored>,
    /// After a removal, the object's last state.
    pub new: Stored,
    pub is_removal: bool,
    /// `new`, encoded once for all watches.
    pub json: Vec<u8>,
}

impl Change {
    pub fn verb(&self) -> &'static str {
        if self.is_removal {
            "DELETED"
        } else if self.old.is_none() {
            "ADDED"
        } else {
            "MODIFIED"
        }
    }

    pub fn created<K: Resource>(&self) -> Option<&K> {
        downcast(&*self.new).filter(|_| self.old.is_none())
    }

    /// The object as it was, if this is the first delete of it.
    pub fn deleted(&self) -> Option<&dyn Object> {
        self.old.as_deref().filter(|old| !old.metadata().is_deleting() && self.new.metadata().is_deleting())
    }

    pub fn difference(&self) -> String {
        let (old, new) = (self.old.as_deref().map(|old| json::to_value(old)), json::to_value(&*self.new));
        old.map_or_else(|| new.to_string(), |old| json_patch::diff(&old, &new).to_string())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { elapsed, writer, plural, new, .. } = self;
        write!(out, "{elapsed:.3?} {writer} {} {plural}/{}", self.verb(), new.metadata().name)
    }
}

#[derive(Default)]
pub struct Objects(BTreeMap<&'static str, BTreeMap<String, Stored>>);

impl Objects {
    pub fn apply(&mut self, Change { plural, new, is_removal, .. }: &Change) {
        let (shelf, name) = (self.0.entry(plural).or_default(), new.metadata().name.clone());
        if *is_removal {
            shelf.remove(&name)
        } else {
            shelf.insert(name, new.clone())
        };
    }

    pub fn everything(&self) -> impl Iterator<Item = &Stored> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn list(&self, plural: &str) -> impl Iterator<Item = &Stored> + use<'_> {
        self.0.get(plural).into_iter().flat_map(BTreeMap::values)
    }

    pub fn find(&self, plural: &str, name: &str) -> Outcome {
        let found = self.0.get(plural).and_then(|shelf| shelf.get(name));
        found.cloned().ok_or_else(|| refusal(404, "NotFound", name, format!("{name} is not there")))
    }

    pub fn all<K: Resource>(&self) -> impl Iterator<Item = &K> {
        self.list(K::TYPE.plural).filter_map(|object| downcast(&**object))
    }

    pub fn get<K: Resource>(&self, name: &str) -> Option<&K> {
        downcast(&**self.0.get(K::TYPE.plural)?.get(name)?)
    }

    pub fn has_uid(&self, uid: &str) -> bool {
        self.everything().any(|object| object.metadata().uid == uid)
    }
}

pub struct Store {
    pub kinds: BTreeMap<&'static str, Arc<dyn Kind>>,
    pub objects: Objects,
    /// The position of a change, counted from one, is its resource version.
    pub history: Vec<Change>,
    pub changed: Arc<Notify>,
}

impl Store {
    pub fn new() -> Self {
        let kinds = keelson_kinds::stored().into_iter().map(|kind| (kind.resource().plural, kind)).collect();
        Self { kinds, objects: Objects::default(), history: Vec::new(), changed: Arc::default() }
    }

    pub fn create(&mut self, writer: &str, plural: &str, mut object: Box<dyn Object>) -> Outcome {
        let (metadata, number) = (object.metadata_mut(), self.history.len());
        if metadata.name.is_empty() {
            metadata.name = format!("{}{number}", metadata.generate_name);
        }
        if self.objects.find(plural, &metadata.name).is_ok() {
            return Err(refusal(409, "AlreadyExists", &metadata.name, format!("{} is there", metadata.name)));
        }
        metadata.namespace = if self.kinds[plural].resource().namespaced { NAMESPACE } else { "" }.to_owned();
        (metadata.uid, metadata.creation_timestamp) = (format!("uid-{number}"), Some(clock::now()));
        self.judge(writer, plural, object, None, Part::Main)
    }

    pub fn update(&mut self, writer: &str, plural: &str, object: Box<dyn Object>, part: Part) -> Outcome {
        let (new, old) = (object.metadata(), self.objects.find(plural, &object.metadata().name)?);
        if (&new.uid, &new.resource_version) != (&old.metadata().uid, &old.metadata().resource_version) {
            return Err(refusal(409, "Conflict", &new.name, format!("{} has changed", new.name)));
        }
        self.judge(writer, plural, object, Some(old), part)
    }

    pub fn delete(&mut self, writer: &str, plural: &str, name: &str, options: &DeleteOptions) -> Outcome {
        let old = self.objects.find(plural, name)?;
        match deletion::unmet(options, old.metadata()) {
            Some(why) => Err(refusal(409, "Conflict", name, why)),
            None => Ok(self.put(writer, plural, deletion::mark(&*self.kinds[plural], &*old, options, clock::now()))),
        }
    }

    fn judge(
        &mut self,
        writer: &str,
        plural: &str,
        mut new: Box<dyn Object>,
        old: Option<Stored>,
        part: Part,
    ) -> Outcome {
        let kind = &self.kinds[plural];
        kind.fill_defaults(&mut *new);
        kind.prepare(&mut *new, old.as_deref(), part);
        match kind.validate(&*new, old.as_deref(), part).first() {
            Some(fault) => Err(refusal(422, "Invalid", &new.metadata().name, format!("{fault:?}"))),
            None => Ok(self.put(writer, plural, new)),
        }
    }

    /// Stores an object as it is, or removes it if its deletion is over.
    pub fn put(&mut self, writer: &str, plural: &str, mut new: Box<dyn Object>) -> Stored {
        let (kind, old) = (&self.kinds[plural], self.objects.find(plural, &new.metadata().name).ok());
        if old.as_deref().is_some_and(|old| protobuf::encode(old) == protobuf::encode(&*new)) {
            return new.into();
        }
        new.metadata_mut().resource_version = (self.history.len() + 1).to_string();
        let (is_removal, new) = (deletion::is_over(&**kind, &*new), Stored::from(new));
        let (elapsed, at, writer, plural) = (clock::elapsed(), clock::now(), writer.to_owned(), kind.resource().plural);
        let change =
            Change { elapsed, at, writer, plural, old, new: new.clone(), is_removal, json: json::encode(&*new) };
        self.objects.apply(&change);
        self.history.push(change);
        self.changed.notify_waiters();
        new
    }
}
