//! Questions about who somebody is and what they may do. Nothing is stored.

use axum::response::Response;
use keelson_api::authentication::{SelfSubjectReview, TokenReview, TokenReviewStatus, UserInfo};
use keelson_api::authorization::*;
use keelson_api::rbac::PolicyRule;
use keelson_api::{Resource, Time};

use super::{admitted, created, validate};
use crate::auth::{self, Access, rbac};
use crate::http::Call;
use crate::status::{Error, Result};
use keelson_api::meta::ObjectMeta;
use keelson_kinds::{At, metadata};

pub async fn token(call: &Call) -> Result<Response> {
    let (mut review, server) = (admitted::<TokenReview>(call).await?, &call.server);
    if review.spec.token.is_empty() {
        return Err(Error::bad_request("token is required for TokenReview in authentication"));
    }
    review.status = match server.authenticator.review(server, &review.spec.token, &review.spec.audiences).await? {
        Ok((user, audiences)) => TokenReviewStatus { authenticated: true, user, audiences, error: String::new() },
        Err(why) => TokenReviewStatus { error: why.to_owned(), ..Default::default() },
    };
    created(call, &review)
}

pub async fn identity(call: &Call) -> Result<Response> {
    admitted::<SelfSubjectReview>(call).await?;
    let mut review = SelfSubjectReview::default();
    review.metadata.creation_timestamp = Some(Time::now());
    review.status.user_info = call.user.clone();
    created(call, &review)
}

pub async fn access(call: &Call) -> Result<Response> {
    let mut review = admitted::<SubjectAccessReview>(call).await?;
    review.status = judge_other(call, &review, &review.spec).await?;
    created(call, &review)
}

pub async fn local_access(call: &Call) -> Result<Response> {
    let mut review = admitted::<LocalSubjectAccessReview>(call).await?;
    review.metadata.namespace.clone_from(&call.access.namespace);
    review.status = judge_other(call, &review, &review.spec).await?;
    created(call, &review)
}

pub async fn own_access(call: &Call) -> Result<Response> {
    let mut review = admitted::<SelfSubjectAccessReview>(call).await?;
    let spec = &review.spec;
    review.status =
        judge(call, &review, &call.user, spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref())
            .await?;
    created(call, &review)
}

pub async fn own_rules(call: &Call) -> Result<Response> {
    let (namespace, mut review) =
        (admitted::<SelfSubjectRulesReview>(call).await?.spec.namespace, SelfSubjectRulesReview::default());
    if namespace.is_empty() {
        return Err(Error::bad_request("no namespace on request"));
    }
    for rule in rbac::rules_of(&call.server.cache, &call.user, &namespace) {
        let PolicyRule { verbs, api_groups, resources, resource_names, non_resource_urls } = rule;
        if resources.is_empty() {
            review.status.non_resource_rules.push(NonResourceRule { verbs, non_resource_urls });
        } else {
            review.status.resource_rules.push(ResourceRule { verbs, api_groups, resources, resource_names });
        }
    }
    created(call, &review)
}

async fn judge_other(
    call: &Call,
    review: &impl Resource,
    spec: &SubjectAccessReviewSpec,
) -> Result<SubjectAccessReviewStatus> {
    let user = UserInfo {
        username: spec.user.clone(),
        uid: spec.uid.clone(),
        groups: spec.groups.clone(),
        extra: spec.extra.clone(),
    };
    judge(call, review, &user, spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref()).await
}

async fn judge(
    call: &Call,
    review: &impl Resource,
    user: &UserInfo,
    resource: Option<&ResourceAttributes>,
    path: Option<&NonResourceAttributes>,
) -> Result<SubjectAccessReviewStatus> {
    validate(review, |at| {
        let ObjectMeta { namespace, managed_fields, .. } = review.metadata().clone();
        if *review.metadata() != (ObjectMeta { namespace, managed_fields, ..ObjectMeta::default() }) {
            at.field("metadata").invalid(review.metadata(), "must be empty");
        }
        validate_question(&call.access.namespace, user, resource, path.is_some(), at.field("spec"));
    })?;
    let of_resource = |asked: &ResourceAttributes| Access {
        subresource: asked.subresource.clone(),
        field_selector: asked.field_selector.as_deref().map(selector_text).unwrap_or_default(),
        ..Access::to(&asked.verb, &asked.group, &asked.resource, &asked.namespace, &asked.name)
    };
    let of_path = |asked: &NonResourceAttributes| Access {
        verb: asked.verb.clone(),
        path: asked.path.clone(),
        ..Access::default()
    };
    let access = resource.map(of_resource).or(path.map(of_path)).unwrap_or_default();
    Ok(SubjectAccessReviewStatus { allowed: auth::allows(&call.server, user, &access).await, ..Default::default() })
}

/// Of requirements, only those that demand one value can narrow a question.
fn selector_text(selector: &FieldSelectorAttributes) -> String {
    let demands = selector.requirements.iter().filter_map(|term| match (term.operator.as_str(), &term.values[..]) {
        ("In", [value]) if !value.contains([',', '=', '\\']) => Some(format!("{}={value}", term.key)),
        _ => None,
    });
    Vec::from_iter(demands).join(",") + &selector.raw_selector
}

/// Only a local review has a `namespace`.
fn validate_question(
    namespace: &str,
    user: &UserInfo,
    resource: Option<&ResourceAttributes>,
    has_path: bool,
    at: At<'_>,
) {
    if user.username.is_empty() && user.groups.is_empty() {
        at.field("user").invalid("", "at least one of user or group must be specified");
    }
    if has_path && (resource.is_some() || !namespace.is_empty()) {
        at.field("nonResourceAttributes").invalid("", "cannot go with resourceAttributes, or in a local review");
    }
    let at = at.field("resourceAttributes");
    let Some(asked) = resource else {
        return if !has_path {
            at.invalid("", "exactly one of nonResourceAttributes or resourceAttributes must be specified")
        };
    };
    if !namespace.is_empty() && asked.namespace != namespace {
        at.field("namespace").invalid(&asked.namespace, "must match metadata.namespace");
    }
    let fields = asked.field_selector.iter().map(|all| ("fieldSelector", &all.raw_selector, all.requirements.len()));
    for (field, raw, count) in fields
        .chain(asked.label_selector.iter().map(|all| ("labelSelector", &all.raw_selector, all.requirements.len())))
    {
        match (raw.is_empty(), count) {
            (true, 0) => {
                at.field(field).field("requirements").required("a selector needs requirements or a rawSelector")
            }
            (false, 1..) => at.field(field).field("rawSelector").invalid(raw, "cannot go with requirements"),
            _ => {}
        }
    }
    asked
        .label_selector
        .iter()
        .for_each(|all| at.field("labelSelector.requirements").each(&all.requirements, metadata::requirement));
}
