//! The endpoints that do something other than read or write an object.

mod agent;
mod binding;
mod eviction;
mod health;
mod links;
mod proxy;
mod review;
mod token;
pub mod usage;

use axum::response::Response;
use http::StatusCode;
use keelson_api::authentication::{SelfSubjectReview, TokenRequest, TokenReview};
use keelson_api::authorization::*;
use keelson_api::core::{Binding, ComponentStatus, Node, Pod, Service, ServiceAccount};
use keelson_api::meta::Status;
use keelson_api::policy::Eviction;
use keelson_api::reflect::Struct;
use keelson_api::{Message, Resource, ResourceType, json};
use keelson_kinds::At;

use crate::admission;
use crate::catalog::{Endpoint, Handler};
use crate::http::{Call, Format};
use crate::status::{Error, Result, Subject};

const EVICTION: &ResourceType =
    &ResourceType { group: "policy", version: "v1", kind: "Eviction", plural: "", namespaced: true };

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint = |resource, subresource, body, verbs, handler| Endpoint {
        resource,
        subresource,
        body,
        verbs,
        short_names: &[],
        handler,
    };
    macro_rules! actions {
        ($($verb:literal $on:ident $subresource:literal $body:ident $action:path;)*) => {[$(
            endpoint($on::TYPE, $subresource, ($body::TYPE, $body::schema()), &[$verb], Handler::Action(|call| Box::pin($action(call))))
        ),*]};
    }
    let actions = actions! {
        "create" Pod "binding" Binding binding::bind;
        "create" Binding "" Binding binding::bind;
        "get" Pod "log" Pod agent::log;
        "create" ServiceAccount "token" TokenRequest token::issue;
        "create" TokenReview "" TokenReview review::token;
        "create" SelfSubjectReview "" SelfSubjectReview review::identity;
        "create" SubjectAccessReview "" SubjectAccessReview review::access;
        "create" LocalSubjectAccessReview "" LocalSubjectAccessReview review::local_access;
        "create" SelfSubjectAccessReview "" SelfSubjectAccessReview review::own_access;
        "create" SelfSubjectRulesReview "" SelfSubjectRulesReview review::own_rules;
    };
    // Their options come in the URL, and have only a name as a kind.
    macro_rules! relays {
        ($($verbs:ident $on:ident $subresource:literal $kind:literal $relay:path;)*) => {[$({
            let body = (const { &ResourceType { kind: $kind, ..*$on::TYPE } }, Status::schema());
            endpoint($on::TYPE, $subresource, body, $verbs, Handler::Relay(|call, request| Box::pin($relay(call, request))))
        }),*]};
    }
    const STREAMING: &[&str] = &["create", "get"];
    const ANY: &[&str] = &["create", "delete", "get", "patch", "update"];
    let relays = relays! {
        STREAMING Pod "attach" "PodAttachOptions" agent::stream;
        STREAMING Pod "exec" "PodExecOptions" agent::stream;
        STREAMING Pod "portforward" "PodPortForwardOptions" agent::stream;
        ANY Node "proxy" "NodeProxyOptions" proxy::forward;
        ANY Pod "proxy" "PodProxyOptions" proxy::forward;
        ANY Service "proxy" "ServiceProxyOptions" proxy::forward;
    };
    let evict = Handler::Action(|call| Box::pin(eviction::evict(call)));
    let (health, report) =
        ((ComponentStatus::TYPE, ComponentStatus::schema()), Handler::Action(|call| Box::pin(health::report(call))));
    let others = [
        endpoint(Pod::TYPE, "eviction", (EVICTION, Eviction::schema()), &["create"], evict),
        Endpoint { short_names: &["cs"], ..endpoint(health.0, "", health, &["get", "list"], report) },
    ];
    actions.into_iter().chain(relays).chain(others).collect()
}

/// The request's body, as admission lets it through.
async fn admitted<T: Resource>(call: &Call) -> Result<T> {
    admission::admit_body(call, T::TYPE, call.decode()?).await
}

fn created(call: &Call, answer: &dyn Struct) -> Result<Response> {
    call.trail.note_response(|| json::encode(answer));
    Ok(Format::negotiate(&call.headers, &[])?.encoding.reply(StatusCode::CREATED, answer))
}

fn validate<T: Resource>(object: &T, rules: impl FnOnce(At<'_>)) -> Result<()> {
    let faults = At::collect(rules);
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Error::invalid(T::TYPE.group, T::TYPE.kind, &object.metadata().name, &faults))
    }
}

/// The object as the store has it now.
async fn fetch<T: Resource>(call: &Call, name: &str) -> Result<T> {
    let namespace = if T::TYPE.namespaced { call.access.namespace.as_str() } else { "" };
    let found = call.server.read(call.server.cache.of::<T>(), namespace, name).await?;
    found.map(|entry| entry.owned()).ok_or_else(|| Subject::new(T::TYPE, name).not_found())
}
