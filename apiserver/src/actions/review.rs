//! Questions about who somebody is and what they may do. Nothing is stored.

use axum::response::Response;
use keelson_api::authentication::{SelfSubjectReview, TokenReview, TokenReviewStatus, UserInfo};
use keelson_api::authorization::*;
use keelson_api::rbac::PolicyRule;
use keelson_api::{Resource, Time};

use super::{created, validate};
use crate::auth::{self, Access, rbac};
use crate::http::Call;
use crate::status::{Error, Result};

pub async fn token(call: &Call) -> Result<Response> {
    let (mut review, server) = (call.decode::<TokenReview>()?, &call.server);
    if review.spec.token.is_empty() {
        return Err(Error::bad_request("token is required for TokenReview in authentication"));
    }
    review.status = match server.tokens.review(server, &review.spec.token, &review.spec.audiences).await? {
        Ok((user, audiences)) => TokenReviewStatus { authenticated: true, user, audiences, error: String::new() },
        Err(why) => TokenReviewStatus { error: why.to_owned(), ..Default::default() },
    };
    created(call, &review)
}

pub async fn identity(call: &Call) -> Result<Response> {
    let mut review = call.decode::<SelfSubjectReview>()?;
    review.metadata.creation_timestamp = Some(Time::now());
    review.status.user_info = call.user.clone();
    created(call, &review)
}

pub async fn access(call: &Call) -> Result<Response> {
    let mut review = call.decode::<SubjectAccessReview>()?;
    review.status = judge_other(call, &review, &review.spec).await?;
    created(call, &review)
}

pub async fn local_access(call: &Call) -> Result<Response> {
    let mut review = call.decode::<LocalSubjectAccessReview>()?;
    review.metadata.namespace.clone_from(&call.access.namespace);
    validate(&review, |at| {
        let namespace = review.spec.resource_attributes.as_ref().map_or("", |asked| &asked.namespace);
        if namespace != call.access.namespace {
            at.field("spec.resourceAttributes.namespace").invalid(namespace, "must match metadata.namespace");
        }
    })?;
    review.status = judge_other(call, &review, &review.spec).await?;
    created(call, &review)
}

pub async fn own_access(call: &Call) -> Result<Response> {
    let mut review = call.decode::<SelfSubjectAccessReview>()?;
    let spec = &review.spec;
    review.status =
        judge(call, &review, &call.user, spec.resource_attributes.as_deref(), spec.non_resource_attributes.as_deref())
            .await?;
    created(call, &review)
}

pub async fn own_rules(call: &Call) -> Result<Response> {
    let mut review = call.decode::<SelfSubjectRulesReview>()?;
    if review.spec.namespace.is_empty() {
        return Err(Error::bad_request("no namespace on request"));
    }
    review.status = SubjectRulesReviewStatus::default();
    for rule in rbac::rules_of(&call.server.cache, &call.user, &review.spec.namespace) {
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
    validate(review, |at| {
        if spec.user.is_empty() && spec.groups.is_empty() {
            at.field("spec.user").invalid("", "at least one of user or group must be specified");
        }
    })?;
    let user = UserInfo { username: spec.user.clone(), groups: spec.groups.clone(), ..UserInfo::default() };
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
        if resource.is_some() == path.is_some() {
            at.field("spec.resourceAttributes")
                .required("exactly one of nonResourceAttributes or resourceAttributes must be specified");
        }
    })?;
    let of_resource = |asked: &ResourceAttributes| Access {
        subresource: asked.subresource.clone(),
        field_selector: asked.field_selector.as_ref().map(|selector| selector.raw_selector.clone()).unwrap_or_default(),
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
