//! The endpoints that do something other than read or write an object.

mod binding;
mod log;
mod review;
mod token;

use axum::response::Response;
use http::StatusCode;
use keelson_api::authentication::{SelfSubjectReview, TokenRequest, TokenReview};
use keelson_api::authorization::*;
use keelson_api::core::{Binding, Pod, ServiceAccount};
use keelson_api::reflect::Struct;
use keelson_api::{Message, Resource};
use keelson_kinds::At;

use crate::catalog::Endpoint;
use crate::http::{Call, Format};
use crate::status::{Error, Result, Subject};

pub fn endpoints() -> Vec<Endpoint> {
    macro_rules! endpoints {
        ($($verb:literal $on:ident $subresource:literal $body:ident $action:path;)*) => {
            vec![$(Endpoint::action::<$on, $body>($subresource, &[$verb], |call| Box::pin($action(call)))),*]
        };
    }
    endpoints! {
        "create" Pod "binding" Binding binding::bind;
        "create" Binding "" Binding binding::bind;
        "get" Pod "log" Pod log::stream;
        "create" ServiceAccount "token" TokenRequest token::issue;
        "create" TokenReview "" TokenReview review::token;
        "create" SelfSubjectReview "" SelfSubjectReview review::identity;
        "create" SubjectAccessReview "" SubjectAccessReview review::access;
        "create" LocalSubjectAccessReview "" LocalSubjectAccessReview review::local_access;
        "create" SelfSubjectAccessReview "" SelfSubjectAccessReview review::own_access;
        "create" SelfSubjectRulesReview "" SelfSubjectRulesReview review::own_rules;
    }
}

fn created(call: &Call, answer: &dyn Struct) -> Result<Response> {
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
    let entry = found.ok_or_else(|| Subject::new(T::TYPE, name).not_found())?;
    <T as Message>::from_protobuf(&entry.protobuf).map_err(Error::internal)
}
