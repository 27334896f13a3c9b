//! The judges that a cluster's administrators add: webhooks, and policies in CEL.

mod connection;
mod expressions;
mod policy;
mod question;
mod reach;
mod webhook;

use std::sync::Arc;

use futures::future::join_all;
use keelson_api::admissionregistration::*;
use keelson_api::meta::DeleteOptions;
use keelson_api::{Message, Object, ResourceType, json};
use serde_json::Value;

pub use self::connection::admit_connection;
use self::policy::Policy;
use self::question::{Operation, Question};
use self::webhook::Hook;
use super::Attempt;
use crate::http::Call;
use crate::rest::dry_run;
use crate::status::{Error, Result};

/// Its objects have no judges, so that a broken one can always be removed.
pub const GROUP: &str = "admissionregistration.k8s.io";

#[derive(Default)]
pub struct Judges {
    /// In the order of their configurations' names.
    mutating: Vec<Hook>,
    validating: Vec<Hook>,
    policies: Vec<Policy>,
}

impl Judges {
    /// `None` if none of them could care, which spares most requests all the rest.
    fn of(Call { server, access, .. }: &Call, operation: Operation) -> Option<Arc<Self>> {
        let cache = &server.cache;
        let shelves @ [mutating, validating, policies, bindings] = [
            cache.of::<MutatingWebhookConfiguration>(),
            cache.of::<ValidatingWebhookConfiguration>(),
            cache.of::<ValidatingAdmissionPolicy>(),
            cache.of::<ValidatingAdmissionPolicyBinding>(),
        ];
        let judges = server.admission.judges.get(shelves, || {
            let bindings: Vec<_> = bindings.all("").iter().map(|binding| binding.owned()).collect();
            Self {
                mutating: mutating.all("").iter().flat_map(|entry| Hook::all_of(entry)).collect(),
                validating: validating.all("").iter().flat_map(|entry| Hook::all_of(entry)).collect(),
                policies: policies.all("").iter().filter_map(|policy| Policy::new(policy.owned(), &bindings)).collect(),
            }
        });
        let hooks = judges.mutating.iter().chain(&judges.validating).map(|hook| &hook.reach);
        let mut reaches = hooks.chain(judges.policies.iter().map(|policy| &policy.reach));
        (access.group != GROUP && reaches.any(|reach| reach.may_include(access, operation))).then(|| judges.clone())
    }

    /// Asks each mutating webhook in turn. `left` has what each has seen last; one that has seen something is asked
    /// again only if it wants that, and the object has changed since.
    async fn mutate(&self, question: &mut Question<'_>, left: &mut Vec<Option<Value>>) -> Result<()> {
        let is_again = !left.is_empty();
        left.resize(self.mutating.len(), None);
        for (hook, seen) in self.mutating.iter().zip(left) {
            let is_due = !is_again || (hook.asks_again && seen.as_ref().is_some_and(|seen| *seen != question.object));
            if is_due && hook.mutate(question).await? {
                *seen = Some(question.object.clone());
            }
        }
        Ok(())
    }

    async fn validate(&self, question: &Question<'_>) -> Result<()> {
        for policy in &self.policies {
            policy.judge(question).await?;
        }
        join_all(self.validating.iter().map(|hook| hook.validate(question))).await.into_iter().collect()
    }

    /// For a request that the built-in steps have no part in.
    async fn admit(&self, question: &mut Question<'_>) -> Result<()> {
        let mut left = Vec::new();
        self.mutate(question, &mut left).await?;
        self.mutate(question, &mut left).await?;
        self.validate(question).await
    }
}

pub async fn mutate(attempt: Attempt<'_>, object: &mut Box<dyn Object>) -> Result<()> {
    let operation = Operation::of_write(attempt);
    let judges = Judges::of(attempt.call, operation).filter(|judges| !judges.mutating.is_empty());
    let Some((judges, objects)) = judges.zip(attempt.objects) else { return Ok(()) };
    let mut left = Vec::new();
    for is_again in [false, true] {
        if is_again {
            attempt.mutate_built_in(&mut **object).await?;
        }
        objects.source.kind.fill_defaults(&mut **object);
        let mut question = Question::about(attempt, objects, operation, Some(&**object));
        let before = question.object.clone();
        judges.mutate(&mut question, &mut left).await?;
        if question.object == before {
            break;
        }
        let changed = objects.absorb(question::decode(objects, &question.object)?, Some(&**object));
        let (old, new) = (object.metadata(), changed.metadata());
        if (&old.name, &old.namespace) != (&new.name, &new.namespace) {
            return Err(Error::bad_request("a webhook has changed the object's name or namespace"));
        }
        *object = changed;
    }
    Ok(())
}

pub async fn validate(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    let operation = Operation::of_write(attempt);
    let Some((judges, objects)) = Judges::of(attempt.call, operation).zip(attempt.objects) else { return Ok(()) };
    judges.validate(&Question::about(attempt, objects, operation, Some(object))).await
}

pub async fn admit_delete(attempt: Attempt<'_>, options: &DeleteOptions) -> Result<()> {
    let Some((judges, objects)) = Judges::of(attempt.call, Operation::Delete).zip(attempt.objects) else {
        return Ok(());
    };
    let mut question = Question::about(attempt, objects, Operation::Delete, None);
    json_patch::merge(&mut question.options, &json::to_value(options));
    judges.admit(&mut question).await
}

/// For what is created and not stored, such as a Binding or an Eviction.
pub async fn admit_body<M: Message>(call: &Call, kind: &'static ResourceType, body: M) -> Result<M> {
    let Some(judges) = Judges::of(call, Operation::Create) else { return Ok(body) };
    let attempt = Attempt::new(call, &call.access.name, dry_run("CreateOptions", call.query.all("dryRun"))?);
    let mut question = Question::new(attempt, kind, Operation::Create, body.to_value());
    judges.admit(&mut question).await?;
    M::from_value(&question.object).or(Err(question::spoiled(kind)))
}
