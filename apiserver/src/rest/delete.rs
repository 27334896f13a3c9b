//! Delete: at once, or after a grace period and the finalizers.

use axum::response::Response;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use jiff::SignedDuration;
use keelson_api::meta::{DeleteOptions, ObjectMeta, Preconditions, Status, StatusDetails};
use keelson_api::{Object, Time};
use keelson_kinds::Kind;

use super::change::Outcome;
use super::{Edit, Plan, Presenter, Request, change, list, options};
use crate::http::{Call, Query};
use crate::status::{Error, Result, Subject};

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";
/// How many objects of a collection are deleted at a time.
const AT_ONCE: usize = 16;

pub struct Delete<'a> {
    /// The server's own deletes have none, and pass no admission.
    pub call: Option<&'a Call>,
    pub kind: &'a dyn Kind,
    pub name: &'a str,
    pub options: &'a DeleteOptions,
}

impl<'a> Delete<'a> {
    fn new(Request { call, objects, name, .. }: Request<'a>, options: &'a DeleteOptions) -> Self {
        Self { call: Some(call), kind: &*objects.source.kind, name, options }
    }
}

pub async fn delete(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (options, dry_run) = read_options(request.call)?;
    let edit = Delete::new(request, &options);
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
        match change(&request.call.server, request.target(*dry_run), &Delete::new(request, options)).await {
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
        if let Some(why) = self.options.preconditions.as_ref().and_then(|wanted| unmet(wanted, old.metadata())) {
            return Err(subject.conflict(why));
        }
        self.call.iter().try_for_each(|call| call.attempt(Some(old)).validate_delete(old))?;
        Ok(decide(self.kind, old, self.options, Time::now()))
    }
}

fn unmet(wanted: &Preconditions, actual: &ObjectMeta) -> Option<String> {
    let both =
        [("UID", &wanted.uid, &actual.uid), ("ResourceVersion", &wanted.resource_version, &actual.resource_version)];
    both.into_iter().find_map(|(what, wanted, actual)| {
        let wanted = wanted.as_ref().filter(|wanted| *wanted != actual)?;
        Some(format!("the {what} in the precondition ({wanted}) does not match the {what} in record ({actual})"))
    })
}

fn decide(kind: &dyn Kind, old: &dyn Object, options: &DeleteOptions, now: Time) -> Plan {
    let requested = options.grace_period_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let mut object = kind.copy(old);
    let metadata = object.metadata_mut();
    choose_finalizer(metadata, options, kind.info().orphans_by_default);
    // A second delete can only bring the end nearer.
    let (began, grace) = match (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds.unwrap_or(0)) {
        (Some(due), before) => (later(due, -before), requested.unwrap_or(before).min(before)),
        (None, _) => (now, kind.grace_period(old, requested).unwrap_or(0).min(i32::MAX.into())),
    };
    if !metadata.is_deleting() && metadata.generation > 0 {
        metadata.generation = metadata.generation.saturating_add(1);
    }
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (Some(later(began, grace)), Some(grace));
    kind.begin_deletion(&mut *object);
    match grace == 0 && !kind.is_held(&*object) {
        false => Plan::Put(object),
        true if kind.grace_period(old, requested).is_some() => Plan::Remove(object),
        true => Plan::Remove(kind.copy(old)),
    }
}

fn later(time: Time, seconds: i64) -> Time {
    time.timestamp().checked_add(SignedDuration::from_secs(seconds)).map_or(time, Time::from)
}

/// The finalizer tells the garbage collector what becomes of the dependents.
fn choose_finalizer(metadata: &mut ObjectMeta, options: &DeleteOptions, orphans_by_default: bool) {
    let wanted = match (options.propagation_policy.as_deref(), options.orphan_dependents) {
        (None, None) if orphans_by_default && !metadata.is_deleting() && !metadata.has_finalizer(FOREGROUND) => {
            Some(ORPHAN)
        }
        (None, None) => return,
        (Some("Orphan"), _) | (_, Some(true)) => Some(ORPHAN),
        (Some("Foreground"), _) => Some(FOREGROUND),
        _ => None,
    };
    metadata.finalizers.retain(|held| Some(held.as_str()) == wanted || ![ORPHAN, FOREGROUND].contains(&held.as_str()));
    if let Some(missing) = wanted.filter(|wanted| !metadata.has_finalizer(wanted)) {
        metadata.finalizers.push(missing.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::Pod;
    use keelson_api::{Message, Resource};
    use serde_json::{Value, json};

    use super::*;

    /// Deletes a running pod with each of the options in turn, ten seconds apart.
    fn after(deletes: &[Value]) -> Option<(i64, Vec<String>)> {
        let kind = keelson_kinds::stored().into_iter().find(|kind| kind.resource() == Pod::TYPE).unwrap();
        let pod = Pod::from_value(&json!({"spec": {"nodeName": "a", "terminationGracePeriodSeconds": 30}})).unwrap();
        let mut object: Box<dyn Object> = Box::new(pod);
        for (options, turn) in deletes.iter().zip(0..) {
            let (options, now) = (DeleteOptions::from_value(options).unwrap(), later(Time::default(), turn * 10));
            let Plan::Put(kept) = decide(&*kind, &*object, &options, now) else { return None };
            object = kept;
        }
        let due = object.metadata().deletion_timestamp.unwrap().timestamp();
        Some((due.duration_since(Time::default().timestamp()).as_secs(), object.metadata().finalizers.clone()))
    }

    #[test]
    fn a_grace_period_only_shrinks_and_finalizers_outlast_it() {
        let grace = |seconds: i64| json!({"gracePeriodSeconds": seconds});
        let policy = |name: &str| json!({"propagationPolicy": name});
        for (deletes, expected) in [
            (vec![json!({})], Some((30, vec![]))),
            (vec![grace(-5)], Some((1, vec![]))),
            (vec![json!({}), grace(60)], Some((30, vec![]))),
            (vec![json!({}), grace(20)], Some((20, vec![]))),
            (vec![json!({}), grace(0)], None),
            (vec![policy("Foreground"), grace(0)], Some((0, vec![FOREGROUND.to_owned()]))),
            (vec![policy("Foreground"), policy("Orphan")], Some((30, vec![ORPHAN.to_owned()]))),
            (vec![policy("Orphan"), grace(0), policy("Background")], None),
        ] {
            assert_eq!(after(&deletes), expected, "{deletes:?}");
        }
    }
}
