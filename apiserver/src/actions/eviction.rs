//! Deletes a pod, if its disruption budget can spare it.

use axum::response::Response;
use keelson_api::core::{Pod, PodCondition};
use keelson_api::meta::{Condition, Preconditions, Status};
use keelson_api::policy::{Eviction, PodDisruptionBudget};
use keelson_api::{Object, Resource, Selector, Time};
use keelson_kinds::{downcast, downcast_mut};

use super::{created, fetch};
use crate::admission::{self, Attempt};
use crate::http::Call;
use crate::rest::{Delete, Edit, Plan, Source, Target, change, check_options};
use crate::status::{Error, Result, Subject};

/// The budget's controller has fallen behind if it has this many evictions to confirm.
const MAX_UNCONFIRMED: usize = 2000;
/// How often a pod that keeps changing is judged anew.
const TRIES: usize = 20;

pub async fn evict(call: &Call) -> Result<Response> {
    let mut eviction = Eviction::default();
    let report = call.decode_into(&mut eviction)?;
    if !["", "Eviction"].contains(&report.kind.as_str()) || eviction.metadata.name != call.access.name {
        return Err(Error::bad_request("name in URL does not match name in Eviction object"));
    }
    let eviction = admission::admit_body(call, super::EVICTION, eviction).await?;
    let options = *eviction.delete_options.unwrap_or_default();
    let dry_run = check_options(&options, &call.query)?;
    let (server, namespace, fence) = (&*call.server, call.access.namespace.as_str(), call.fence.as_ref());
    let (pods, budgets) =
        (Source::from(server.cache.of::<Pod>()), Source::from(server.cache.of::<PodDisruptionBudget>()));

    // Webhooks have heard of the Eviction, and hear of no delete.
    let attempt = Some(Attempt::new(call, &call.access.name, dry_run));

    for tries_left in (0..TRIES).rev() {
        let pod = fetch::<Pod>(call, &call.access.name).await?;
        let (name, mut options) = (pod.metadata.name.as_str(), options.clone());
        let plain = Delete { attempt, kind: &*pods.kind, name, options: &options };
        // Nothing is spent on a delete that would be refused.
        plain.plan(Some(&pod)).await?;
        match budget_to_spend(call, &pod).await? {
            Some(budget) => {
                _ = change(server, Target { source: &budgets, namespace, name: &budget, dry_run, fence }, &Spend(name))
                    .await?
            }
            // It goes for free only as it was judged.
            None if !pod.is_ready() => {
                let wanted: &mut Preconditions = options.preconditions.get_or_insert_default();
                wanted.resource_version = Some(pod.metadata.resource_version.clone());
            }
            None => {}
        }
        let delete = Disrupt(Delete { attempt, kind: &*pods.kind, name, options: &options });
        match change(server, Target { source: &pods, namespace, name, dry_run, fence }, &delete).await {
            Err(error) if error.code() == 409 && !pod.is_ready() && tries_left > 0 => {}
            outcome => {
                return outcome.and_then(|_| {
                    created(call, &Status { status: "Success".to_owned(), code: 201, ..Status::default() })
                });
            }
        }
    }
    unreachable!("the last try returns")
}

async fn budget_to_spend(call: &Call, pod: &Pod) -> Result<Option<String>> {
    if pod.is_finished() || pod.status.phase == "Pending" || pod.metadata.is_deleting() {
        return Ok(None);
    }
    call.server.cache.catch_up(&call.server.store).await?;
    let all = call.server.cache.of::<PodDisruptionBudget>().all(&pod.metadata.namespace);
    let selects = |budget: &PodDisruptionBudget| {
        let selector = budget.spec.selector.as_deref().and_then(|selector| Selector::try_from(selector).ok());
        selector.is_some_and(|selector| selector.matches(&pod.metadata.labels))
    };
    match &all.iter().map(|entry| entry.owned()).filter(selects).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [budget] => Ok((pod.is_ready() || !spares_unready(budget)).then(|| budget.metadata.name.clone())),
        _ => Err(Error::unexplained(
            "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
        )),
    }
}

fn spares_unready(PodDisruptionBudget { spec, status, .. }: &PodDisruptionBudget) -> bool {
    spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
        || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy)
}

/// Takes one disruption from a budget, for the pod of this name.
struct Spend<'a>(&'a str);

impl Edit for Spend<'_> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        let mut budget =
            old.and_then(downcast::<PodDisruptionBudget>).ok_or_else(|| refusal("it has just been deleted"))?.clone();
        spend(&mut budget, self.0, Time::now()).map(|()| Plan::Put(Box::new(budget)))
    }
}

fn refusal(why: &str) -> Error {
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    Error::new(429, "TooManyRequests", message).because("DisruptionBudget", "", why)
}

fn spend(PodDisruptionBudget { metadata, status, .. }: &mut PodDisruptionBudget, pod: &str, now: Time) -> Result<()> {
    let name = &metadata.name;
    if status.observed_generation < metadata.generation {
        return Err(
            refusal(&format!("The disruption budget {name} is still being processed by the server.")).retry_soon()
        );
    }
    if status.disrupted_pods.len() > MAX_UNCONFIRMED {
        return Err(Subject::new(PodDisruptionBudget::TYPE, name).forbidden("too many evictions are not confirmed yet"));
    }
    if status.disruptions_allowed <= 0 {
        let (needed, healthy) = (status.desired_healthy, status.current_healthy);
        return Err(refusal(&format!(
            "The disruption budget {name} needs {needed} healthy pods and has {healthy} currently"
        )));
    }
    status.disruptions_allowed -= 1;
    status.disrupted_pods.insert(pod.to_owned(), now);
    if status.disruptions_allowed == 0 {
        let [r#type, state, reason] = ["DisruptionAllowed", "False", "InsufficientPods"].map(str::to_owned);
        status.conditions.retain(|condition| condition.r#type != r#type);
        let (observed_generation, last_transition_time) = (status.observed_generation, Some(now));
        status.conditions.push(Condition {
            r#type,
            status: state,
            reason,
            observed_generation,
            last_transition_time,
            message: String::new(),
        });
    }
    Ok(())
}

/// A delete that also tells the pod's controller why.
struct Disrupt<'a>(Delete<'a>);

impl Edit for Disrupt<'_> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        let mut plan = self.0.plan(old).await?;
        if let Plan::Put(object) = &mut plan
            && let Some(pod) = downcast_mut::<Pod>(&mut **object)
        {
            let words = ["DisruptionTarget", "True", "EvictionByEvictionAPI", "Eviction API: evicting"];
            let [r#type, status, reason, message] = words.map(str::to_owned);
            pod.status
                .set_condition(PodCondition { r#type, status, reason, message, ..Default::default() }, Time::now());
        }
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_budget_gives_only_what_its_controller_has_counted() {
        let counted =
            json!({"metadata": {"generation": 1}, "status": {"observedGeneration": 1, "disruptionsAllowed": 2}});
        let mut budget = PodDisruptionBudget::from_value(&counted).unwrap();
        let mut changed = budget.clone();
        changed.metadata.generation = 2;
        assert_eq!(spend(&mut changed, "a", Time::default()).unwrap_err().code(), 429);

        let codes = ["a", "b", "c"].map(|pod| spend(&mut budget, pod, Time::default()).err().map(|error| error.code()));
        assert_eq!(codes, [None, None, Some(429)]);
        assert_eq!(budget.status.disrupted_pods.keys().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(budget.status.conditions[0].reason, "InsufficientPods");
    }
}
