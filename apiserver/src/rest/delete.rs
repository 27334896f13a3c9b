//! Delete: at once, or after a grace period and the finalizers.

use axum::response::Response;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use keelson_api::meta::{DeleteOptions, Status, StatusDetails};
use keelson_api::{Object, Time};
use keelson_kinds::{Kind, deletion};

use super::change::Outcome;
use super::{Edit, Plan, Presenter, Request, change, list, options};
use crate::admission::Attempt;
use crate::http::{Call, Query};
use crate::status::{Error, Result, Subject};

/// How many objects of a collection are deleted at a time.
const AT_ONCE: usize = 16;

pub struct Delete<'a> {
    /// The server's own deletes have none, and pass no admission.
    pub attempt: Option<Attempt<'a>>,
    pub kind: &'a dyn Kind,
    pub name: &'a str,
    pub options: &'a DeleteOptions,
}

impl<'a> Delete<'a> {
    fn new(Request { call, objects, name, .. }: Request<'a>, options: &'a DeleteOptions, dry_run: bool) -> Self {
        Self {
            attempt: Some(Attempt::new(call, name, dry_run).on(objects, None)),
            kind: &*objects.source.kind,
            name,
            options,
        }
    }
}

pub async fn delete(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (options, dry_run) = read_options(request.call)?;
    let edit = Delete::new(request, &options, dry_run);
    let (outcome, entry) = change(&request.call.server, request.target(dry_run), &edit).await?;
    if outcome != Outcome::Removed || request.objects.source.kind.info().returns_deleted {
        let is_accepted = outcome != Outcome::Removed && options.orphan_dependents == Some(false);
        return Ok(presenter.reply(if is_accepted { StatusCode::ACCEPTED } else { StatusCode::OK }, &entry));
    }
    let details = StatusDetails { uid: entry.object().metadata().uid.clone(), ..request.subject().details() };
    let status = Status { status: "Success".to_owned(), details: Some(Box::new(details)), ..Status::default() };
    Ok(presenter.encoding().reply(StatusCode::OK, &status))
}

pub async fn delete_collection(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (options, dry_run) = &read_options(request.call)?;
    let (metadata, entries) = list::select(request).await?;
    let each = stream::iter(entries.clone()).map(Ok).try_for_each_concurrent(AT_ONCE, |entry| async move {
        let request = Request { name: &entry.name, ..request };
        match change(&request.call.server, request.target(*dry_run), &Delete::new(request, options, *dry_run)).await {
            Err(error) if error.code() != 404 => Err(error),
            _ => Ok(()),
        }
    });
    each.await.map(|()| presenter.list(metadata, &entries))
}

/// The options are in the body, or else in the URL. Returns whether it is a dry run, too.
fn read_options(call: &Call) -> Result<(DeleteOptions, bool)> {
    let query = &call.query;
    let mut options = DeleteOptions::default();
    if call.body.is_empty() {
        options.grace_period_seconds = query.number("gracePeriodSeconds")?;
        options.orphan_dependents = query.choice("orphanDependents");
        options.propagation_policy = query.get("propagationPolicy").map(str::to_owned);
    } else {
        // Every group version has this kind, so any `apiVersion` will do.
        let kind = call.decode_into(&mut options)?.kind;
        if !["", "DeleteOptions"].contains(&kind.as_str()) {
            return Err(Error::bad_request(format!("the body of a delete must be DeleteOptions, not {kind}")));
        }
    }
    check_options(&options, query).map(|dry_run| (options, dry_run))
}

/// Returns whether it is a dry run.
pub fn check_options(options: &DeleteOptions, query: &Query) -> Result<bool> {
    options::check("DeleteOptions", |at| {
        let (Some(policy), at) = (&options.propagation_policy, at.field("propagationPolicy")) else { return };
        at.one_of(policy, &["Foreground", "Background", "Orphan"]);
        if options.orphan_dependents.is_some() {
            at.invalid(policy, "orphanDependents and deletionPropagation cannot be both set");
        }
    })?;
    options::dry_run("DeleteOptions", options.dry_run.iter().map(String::as_str).chain(query.all("dryRun")))
}

impl Edit for Delete<'_> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        let subject = Subject::new(self.kind.resource(), self.name);
        let old = old.ok_or_else(|| subject.not_found())?;
        if let Some(why) = deletion::unmet(self.options, old.metadata()) {
            return Err(subject.conflict(why));
        }
        if let Some(attempt) = self.attempt {
            attempt.validate_delete(old, self.options).await?;
        }
        let marked = deletion::mark(self.kind, old, self.options, Time::now());
        Ok(match Plan::settled(self.kind, marked) {
            Plan::Remove(_) if self.kind.grace_period(old, None).is_none() => Plan::Remove(self.kind.copy(old)),
            plan => plan,
        })
    }
}
