//! What a request asks of the store.

use std::collections::BTreeMap;
use std::fmt;

use axum::body::Bytes;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use keelson_api::core::Pod;
use keelson_api::meta::{DeleteOptions, Status};
use keelson_api::wire::{self, Envelope};
use keelson_api::{Message, ResourceType, json, protobuf};
use keelson_kinds::Part;
use serde_json::{Value, json};

use crate::store::{Outcome, Store};

/// What the garbage collector is told of.
const DISCOVERED: [&str; 12] = [
    "configmaps",
    "controllerrevisions",
    "cronjobs",
    "daemonsets",
    "deployments",
    "endpointslices",
    "jobs",
    "persistentvolumeclaims",
    "pods",
    "replicasets",
    "services",
    "statefulsets",
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub manager: u32,
    /// A token is the name of its service account.
    account: String,
    method: String,
    path: String,
    pub plural: String,
    name: String,
    subresource: String,
    /// For a watch.
    version: Option<usize>,
    is_strategic: bool,
    body: Bytes,
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {}", self.account, self.method, self.path)
    }
}

impl Request {
    pub fn new(manager: u32, head: &Parts, body: Bytes) -> Self {
        let header =
            |name| head.headers.get(name).map_or("", |value: &axum::http::HeaderValue| value.to_str().unwrap());
        let path = head.uri.path().to_owned();
        let mut segments = path.split('/').skip(if path.starts_with("/apis") { 4 } else { 3 }).peekable();
        if segments.next_if_eq(&"namespaces").is_some() {
            segments.next();
        }
        let [plural, name, subresource] = [(); 3].map(|()| segments.next().unwrap_or_default().to_owned());
        let query: BTreeMap<_, _> =
            head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('=')).collect();
        Self {
            manager,
            account: header(AUTHORIZATION).trim_start_matches("Bearer ").to_owned(),
            method: head.method.to_string(),
            version: query.get("watch").map(|_| query["resourceVersion"].parse().unwrap()),
            is_strategic: header(CONTENT_TYPE).contains("strategic"),
            path,
            plural,
            name,
            subresource,
            body,
        }
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn watched_from(&self) -> Option<usize> {
        self.version
    }

    pub fn makes_pod_of(&self, workload: &str) -> bool {
        (self.method.as_str(), self.plural.as_str()) == ("POST", "pods")
            && wire::decode::<Pod>(&self.body).unwrap().metadata.label("app") == Some(workload)
    }

    /// The answers that nothing disturbs: discovery, tokens and Events.
    pub fn routine(&self, store: &Store) -> Option<Value> {
        let group = |plural: &&str| {
            let ResourceType { group, version, kind, .. } = store.kinds[plural].resource();
            let verbs = ["get", "list", "watch", "delete"];
            let resource =
                json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": verbs});
            let described =
                json!({"metadata": {"name": group}, "versions": [{"version": version, "resources": [resource]}]});
            (group.is_empty() == (self.path == "/api")).then_some(described)
        };
        match self.plural.as_str() {
            "" => Some(json!({"items": Vec::from_iter(DISCOVERED.iter().filter_map(group))})),
            "serviceaccounts" => Some(json!({"status": {"token": self.name}})),
            "events" => Some(json!({})),
            _ => None,
        }
    }

    pub fn read(&self, store: &Store) -> Result<Vec<u8>, Box<Status>> {
        if !self.name.is_empty() {
            return store.objects.find(&self.plural, &self.name).map(|object| wire::encode(&*object));
        }
        let mut list = wire::list_start(
            &Message::from_value(&json!({"resourceVersion": store.history.len().to_string()})).unwrap(),
        );
        for item in store.objects.list(&self.plural).map(|object| protobuf::encode(&**object)) {
            list.extend(wire::item_start(item.len()).into_iter().chain(item));
        }
        Ok([&wire::envelope_start("v1", "List", list.len()), &list, wire::ENVELOPE_END].concat())
    }

    pub fn write(&self, store: &mut Store) -> Outcome {
        let Self { account, plural, name, body, .. } = self;
        let (kind, part) =
            (&store.kinds[plural.as_str()], if self.subresource == "status" { Part::Status } else { Part::Main });
        let mut object = kind.blank();
        match self.method.as_str() {
            "DELETE" => return store.delete(account, plural, name, &DeleteOptions::from_json(body).unwrap()),
            "PATCH" => {
                let mut whole = json::to_value(&*store.objects.find(plural, name)?);
                let patch = serde_json::from_slice(body).unwrap();
                match self.is_strategic {
                    true => keelson_merge::strategic_merge(&mut whole, &patch, kind.shape()).unwrap(),
                    false => json_patch::merge(&mut whole, &patch),
                }
                json::decode_value(&whole, &mut *object).unwrap();
            }
            _ => protobuf::decode(Envelope::open(body).unwrap().message, &mut *object).unwrap(),
        }
        if self.method == "POST" {
            store.create(account, plural, object)
        } else {
            store.update(account, plural, object, part)
        }
    }
}
