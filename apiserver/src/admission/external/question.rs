//! A request as a judge is shown it, in the version that the judge asks for.

use std::sync::Arc;

use keelson_api::core::Namespace;
use keelson_api::{Object, ResourceType, json};
use serde_json::{Value, json};

use super::Attempt;
use crate::cache::Entry;
use crate::catalog::Handler;
use crate::rest::Objects;
use crate::status::{Error, Result, Subject};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn of_write(attempt: Attempt<'_>) -> Self {
        if attempt.old.is_some() { Self::Update } else { Self::Create }
    }

    pub fn name(self) -> &'static str {
        ["CREATE", "UPDATE", "DELETE", "CONNECT"][self as usize]
    }
}

/// The objects are as the client sent them, and null where there is none.
pub struct Question<'a> {
    pub attempt: Attempt<'a>,
    pub operation: Operation,
    kind: &'static ResourceType,
    pub object: Value,
    pub old: Value,
    pub options: Value,
}

/// Another version of the resource that was asked for.
#[derive(Clone)]
pub struct Equivalent {
    pub resource: &'static ResourceType,
    objects: Objects,
}

/// The parts of an AdmissionRequest.
pub struct Shown {
    pub request: Value,
    pub object: Value,
    pub old: Value,
}

impl<'a> Question<'a> {
    pub fn new(attempt: Attempt<'a>, kind: &'static ResourceType, operation: Operation, object: Value) -> Self {
        let mut options = json!({"apiVersion": "meta.k8s.io/v1", "kind": format!("{operation:?}Options")});
        let text = |name| Some(attempt.call.query.text(name)).filter(|text| !text.is_empty());
        let stated = json!({
            "dryRun": attempt.dry_run.then_some(["All"]),
            "fieldManager": text("fieldManager"),
            "fieldValidation": text("fieldValidation"),
        });
        json_patch::merge(&mut options, if operation == Operation::Connect { &Value::Null } else { &stated });
        Self { attempt, operation, kind, object, old: Value::Null, options }
    }

    pub fn about(attempt: Attempt<'a>, objects: &Objects, operation: Operation, object: Option<&dyn Object>) -> Self {
        let show =
            |object: Option<&dyn Object>| object.map(|it| json::to_value(&*objects.show(it))).unwrap_or_default();
        Self { old: show(attempt.old), ..Self::new(attempt, objects.kind.resource(), operation, show(object)) }
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { group: &self.attempt.access.group, resource: &self.attempt.access.resource, name: self.attempt.name }
    }

    /// The one that the object is in.
    pub async fn namespace(&self) -> Result<Option<Arc<Entry>>> {
        let access = self.attempt.access;
        if access.is_of_cluster() {
            return Ok(None);
        }
        let found = self.attempt.server.look_up::<Namespace>("", &access.namespace).await?;
        found
            .map(Some)
            .ok_or_else(|| Subject { group: "", resource: "namespaces", name: &access.namespace }.not_found())
    }

    pub fn equivalents(&self) -> Vec<Equivalent> {
        let Some(own) = self.attempt.objects else { return Vec::new() };
        let edition = self.attempt.server.edition();
        let endpoints = edition.apis.iter().flat_map(|api| &api.endpoints);
        let alike = endpoints.filter(|endpoint| endpoint.subresource == self.attempt.access.subresource);
        let equivalent = alike.filter_map(|endpoint| match &endpoint.handler {
            Handler::Objects(objects) if Arc::ptr_eq(&objects.source.shelf, &own.source.shelf) => {
                Some(Equivalent { resource: endpoint.resource, objects: objects.clone() })
            }
            _ => None,
        });
        equivalent.collect()
    }

    pub async fn show(&self, form: Option<&Equivalent>) -> Result<Shown> {
        let Attempt { access, user, name, dry_run, objects, .. } = self.attempt;
        let kind = |it: &ResourceType| json!({"group": it.group, "version": it.version, "kind": it.kind});
        let resource =
            |group: &str, version: &str| json!({"group": group, "version": version, "resource": access.resource});
        let (asked, stated) =
            (resource(&access.group, &access.version), |text: &str| (!text.is_empty()).then(|| text.to_owned()));
        let mut request = json!({
            "uid": uuid::Uuid::new_v4().to_string(),
            "kind": kind(form.map_or(self.kind, |form| form.objects.kind.resource())),
            "resource": form.map_or(asked.clone(), |form| resource(form.resource.group, form.resource.version)),
            "requestKind": kind(self.kind),
            "requestResource": asked,
            "operation": self.operation.name(),
            "userInfo": json::to_value(user),
            "dryRun": dry_run,
            "options": self.options,
        });
        let part = stated(&access.subresource);
        let names = json!({"name": stated(name), "namespace": stated(&access.namespace), "subResource": part, "requestSubResource": part});
        json_patch::merge(&mut request, &names);
        let ways = objects.zip(form.map(|form| &form.objects));
        Ok(Shown {
            request,
            object: self.convert(&self.object, ways).await?,
            old: self.convert(&self.old, ways).await?,
        })
    }

    /// Takes the object as a webhook has left it.
    pub async fn adopt(&mut self, patched: Value, form: Option<&Equivalent>) -> Result<()> {
        self.object = self.convert(&patched, form.map(|form| &form.objects).zip(self.attempt.objects)).await?;
        if let Some(objects) = self.attempt.objects {
            self.object = json::to_value(&*decode(objects, &self.object)?);
        }
        Ok(())
    }

    async fn convert(&self, value: &Value, ways: Option<(&Objects, &Objects)>) -> Result<Value> {
        // The Scale of every version is the same.
        let ways = ways.filter(|(from, to)| !value.is_null() && from.kind.resource() != to.kind.resource());
        let Some((from, to)) = ways else { return Ok(value.clone()) };
        let mut object = from.absorb(decode(from, value)?, None);
        if let Some(lens) = &to.source.lens {
            object = lens.adopt(self.attempt.server, object).await?;
        }
        Ok(json::to_value(&*to.show(&*object)))
    }
}

pub fn decode(objects: &Objects, value: &Value) -> Result<Box<dyn Object>> {
    let mut object = objects.kind.blank();
    let is_whole = json::decode_value(value, &mut *object).is_ok() && objects.kind.prune(&mut *object).is_ok();
    objects.kind.fill_defaults(&mut *object);
    is_whole.then_some(object).ok_or_else(|| spoiled(objects.kind.resource()))
}

/// It does not say how, for that would quote the object, and this is logged.
pub fn spoiled(kind: &ResourceType) -> Error {
    Error::internal(format!("after a webhook's patch, the object cannot be read as a {}", kind.kind))
}
