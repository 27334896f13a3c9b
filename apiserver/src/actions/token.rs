//! Issues a service account's token.

use axum::response::Response;
use jiff::Timestamp;
use keelson_api::authentication::{BoundObjectReference, TokenRequest, TokenRequestStatus};
use keelson_api::core::{Node, Pod, Secret, ServiceAccount};
use keelson_api::meta::ObjectMeta;
use keelson_api::{Resource, Time};

use super::{admitted, created, fetch, validate};
use crate::admission::check_token;
use crate::auth::{Reference, Scope};
use crate::http::Call;
use crate::status::{Error, Result, Subject};

const USUAL_SECONDS: i64 = 3600;
const MIN_SECONDS: i64 = 600;
const MAX_SECONDS: i64 = 1 << 32;
/// What admission asks for a pod's own token. Many programs read that only once, so it holds for much longer than its
/// node is told. It still ends with the pod.
const MOUNTED_SECONDS: i64 = 3607;
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

pub async fn issue(call: &Call) -> Result<Response> {
    let (mut request, tokens) = (admitted::<TokenRequest>(call).await?, &call.server.authenticator.tokens);
    let seconds = *request.spec.expiration_seconds.get_or_insert(USUAL_SECONDS);
    validate(&request, |at| {
        if !(MIN_SECONDS..=MAX_SECONDS).contains(&seconds) {
            at.field("spec.expirationSeconds")
                .invalid(seconds, "must be at least 10 minutes, and at most 2^32 seconds");
        }
    })?;
    if request.spec.audiences.is_empty() {
        request.spec.audiences.push(tokens.issuer.clone());
    }

    let ObjectMeta { namespace, name, uid, .. } = fetch::<ServiceAccount>(call, &call.access.name).await?.metadata;
    request.metadata =
        ObjectMeta { uid: uid.clone(), creation_timestamp: Some(Time::now()), ..ObjectMeta::named(&namespace, &name) };
    let mut scope = Scope { namespace, serviceaccount: Reference { name, uid }, ..Scope::default() };
    if let Some(bound) = &request.spec.bound_object_ref {
        bind(call, bound, &mut scope).await?;
    }
    let account = Subject::new(ServiceAccount::TYPE, &call.access.name);
    // A node may have heard of its pod from a server that is ahead of this one.
    if check_token(call, &scope, &request.spec.audiences).is_err() {
        call.server.cache.catch_up(&call.server.store).await?;
    }
    check_token(call, &scope, &request.spec.audiences).map_err(|why| account.forbidden(why))?;

    let mut claims = tokens.claims(scope, request.spec.audiences.clone(), seconds);
    let expiry = Timestamp::from_second(claims.exp).map_err(Error::internal)?;
    if seconds == MOUNTED_SECONDS && claims.scope.pod.is_some() && claims.aud == [tokens.issuer.as_str()] {
        claims.exp = claims.iat + EXTENDED_SECONDS;
    }
    request.status = TokenRequestStatus { token: tokens.sign(&claims)?, expiration_timestamp: Some(expiry.into()) };
    created(call, &request)
}

async fn bind(call: &Call, bound: &BoundObjectReference, scope: &mut Scope) -> Result<()> {
    match bound.kind.as_str() {
        "Pod" => {
            let (pod, reference) = find::<Pod>(call, bound).await?;
            if pod.spec.service_account_name != scope.serviceaccount.name {
                let message =
                    format!("cannot bind the token to a pod that runs as {:?}", pod.spec.service_account_name);
                return Err(Error::bad_request(message));
            }
            let node = call.server.cache.of::<Node>().get("", &pod.spec.node_name);
            let uid = node.map(|node| node.object().metadata().uid.clone()).unwrap_or_default();
            scope.node = Some(Reference { name: pod.spec.node_name, uid }).filter(|node| !node.name.is_empty());
            scope.pod = Some(reference);
        }
        "Secret" => scope.secret = Some(find::<Secret>(call, bound).await?.1),
        "Node" => scope.node = Some(find::<Node>(call, bound).await?.1),
        other => return Err(Error::bad_request(format!("cannot bind a token to an object of kind {other:?}"))),
    }
    Ok(())
}

async fn find<T: Resource>(call: &Call, bound: &BoundObjectReference) -> Result<(T, Reference)> {
    let object = fetch::<T>(call, &bound.name).await?;
    let uid = object.metadata().uid.clone();
    if !bound.uid.is_empty() && bound.uid != uid {
        let why = format!("the UID in the bound object reference ({}) does not match the UID in record", bound.uid);
        return Err(Subject::new(T::TYPE, &bound.name).conflict(why));
    }
    Ok((object, Reference { name: bound.name.clone(), uid }))
}
