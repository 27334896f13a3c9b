//! HorizontalPodAutoscalers: the replicas of anything with a scale subresource follow its metrics.

mod metric;
mod pace;
mod replicas;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use http::Method;
use keelson_api::autoscaling::Scale;
use keelson_api::autoscaling_v2::{
    HPAScalingRules, HorizontalPodAutoscaler as Autoscaler, HorizontalPodAutoscalerCondition as Condition,
};
use keelson_api::{Message, Resource, Selector, Time, wire};
use keelson_client::{Change, Client, Key, Queue, Recorder, Request, Subscription};
use parking_lot::Mutex;

use self::metric::Subject;
use self::pace::{Grant, History};
use self::replicas::Tolerance;
use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome};
use crate::inventory::Inventory;
use crate::pods::state::is_active;
use crate::selection::PodsByLabel;
use crate::writer::Writer;

const ACCOUNT: &str = "horizontal-pod-autoscaler";
const USUAL_TOLERANCE: f64 = 0.1;

pub struct HorizontalScaling {
    autoscalers: Writer<Autoscaler>,
    pods: PodsByLabel,
    /// With the UID of the autoscaler that each is about.
    histories: Mutex<HashMap<Key, (String, History)>>,
    inventory: Inventory,
    client: Client,
    recorder: Recorder,
    period: Duration,
    now: Clock,
}

/// One look at one autoscaler, which writes its status as it goes.
struct Round<'a> {
    shared: &'a HorizontalScaling,
    autoscaler: Autoscaler,
    now: Time,
}

impl Controller for HorizontalScaling {
    type Key = Key;

    const NAME: &'static str = "horizontal-autoscaler";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        // Another leader may have scaled since our last term.
        self.histories.lock().clear();
        let queue = queue.clone();
        vec![self.autoscalers.cache.subscribe(move |change| match change {
            Change::Modified { old, new } if old.spec == new.spec => {}
            _ => change.versions().for_each(|autoscaler| queue.add(Key::of(&**autoscaler))),
        })]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(before) = self.autoscalers.cache.get(key) else {
            self.histories.lock().remove(key);
            return Ok(None);
        };
        let mut round = Round { shared: self, autoscaler: Autoscaler::clone(&before), now: (self.now)() };
        round.run().await;
        self.autoscalers.report(&before, &round.autoscaler).await?;
        Ok(Some(self.period))
    }
}

impl HorizontalScaling {
    pub fn new(context: &Context, period: Duration) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            autoscalers: context.writer(&client),
            pods: context.pods_by_label.clone(),
            histories: Mutex::default(),
            inventory: context.inventory.clone(),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            client,
            period,
            now: context.now,
        }
    }
}

impl Round<'_> {
    /// `None` where it stops short, which a condition then explains.
    async fn run(&mut self) -> Option<()> {
        let read = async { Ok(wire::decode(&self.shared.client.send(&self.scale(Method::GET)?).await?)?) }.await;
        let mut scale: Scale = self.or_tell("AbleToScale", "FailedGetScale", read)?;
        self.set("AbleToScale", true, "ReadyForNewScale", "The target's scale can be read");
        let (current, spec) = (scale.spec.replicas, &self.autoscaler.spec);
        let bounded = current.min(spec.max_replicas).max(spec.min_replicas.unwrap_or(1));
        self.autoscaler.status.current_replicas = current;
        let (replicas, why) = match current {
            0 => {
                self.set("ScalingActive", false, "ScalingDisabled", "A target with no replicas is left alone");
                (0, String::new())
            }
            _ if bounded != current => (bounded, "the replicas were outside their bounds".to_owned()),
            _ => self.by_metrics(&scale).await?,
        };
        if replicas != current {
            scale.spec.replicas = replicas;
            let request = self.scale(Method::PUT).map(|request| request.body(wire::JSON, scale.to_json()));
            let written = async { Ok(self.shared.client.send(&request?).await?) }.await;
            self.or_tell("AbleToScale", "FailedUpdateScale", written)?;
            self.with_history(|history| history.note_change(replicas - current, self.now));
            self.set("AbleToScale", true, "SucceededRescale", &format!("The target now asks for {replicas}"));
            let message = format!("New size: {replicas}; reason: {why}");
            self.shared.recorder.normal(self.autoscaler.object_reference(), "SuccessfulRescale", message);
            self.autoscaler.status.last_scale_time = Some(self.now);
        }
        self.autoscaler.status.desired_replicas = replicas;
        Some(())
    }

    /// The metric that wants the most replicas decides. While one cannot be read, the others may only add.
    async fn by_metrics(&mut self, scale: &Scale) -> Option<(i32, String)> {
        let (HorizontalScaling { client, inventory, pods, .. }, current) = (self.shared, scale.spec.replicas);
        let (Autoscaler { metadata, spec, .. }, selector) = (self.autoscaler.clone(), selector_of(scale));
        let selector = &self.or_tell("ScalingActive", "InvalidSelector", selector)?;
        self.or_tell("ScalingActive", "AmbiguousSelector", self.is_alone())?;
        let mut pods = pods.selected(&metadata.namespace, selector);
        pods.retain(|pod| is_active(pod));
        let margin = |rules: Option<&HPAScalingRules>| {
            rules.and_then(|it| it.tolerance).map_or(USUAL_TOLERANCE, |it| it.milli_value() as f64 / 1000.0)
        };
        let behavior = spec.behavior.clone().unwrap_or_default();
        let tolerance =
            Tolerance { down: margin(behavior.scale_down.as_deref()), up: margin(behavior.scale_up.as_deref()) };
        let (namespace, existing, now) = (&*metadata.namespace, scale.status.replicas, self.now);
        let subject = Subject { client, inventory, namespace, selector, pods, current, existing, tolerance, now };

        let (mut wishes, mut statuses) = (Vec::new(), Vec::new());
        for metric in &spec.metrics {
            let judged = subject.judge(metric).await;
            let judged = self.or_tell("ScalingActive", &format!("FailedGet{}Metric", metric.r#type), judged);
            wishes.extend(judged.as_ref().map(|(wish, _)| (*wish, &metric.r#type)));
            statuses.push(judged.unwrap_or_default().1);
        }
        self.autoscaler.status.current_metrics = statuses;
        let is_whole = wishes.len() == spec.metrics.len();
        let (wish, kind) = wishes.into_iter().max().filter(|(wish, _)| is_whole || *wish >= current)?;
        self.set("ScalingActive", true, "ValidMetricFound", &format!("The replicas follow a metric of type {kind}"));

        let Grant { replicas, stabilized, limited } =
            self.with_history(|history| history.grant(&spec, current, wish, now));
        if let Some(reason) = stabilized {
            self.set(
                "AbleToScale",
                true,
                reason,
                "Recent readings, within the stabilization window, call for less change",
            );
        }
        let message = if limited.is_some() { "A bound or a policy holds" } else { "Nothing holds" };
        let reason = limited.unwrap_or("DesiredWithinRange");
        self.set("ScalingLimited", limited.is_some(), reason, &format!("{message} the replicas back"));
        Some((replicas, format!("a metric of type {kind} calls for {wish}")))
    }

    fn is_alone(&self) -> Result<()> {
        let Autoscaler { metadata, spec, .. } = &self.autoscaler;
        for other in self.shared.autoscalers.cache.in_namespace(&metadata.namespace) {
            let [ours, theirs] = [spec, &other.spec].map(|it| (&it.scale_target_ref.kind, &it.scale_target_ref.name));
            let name = &other.metadata.name;
            ensure!(ours != theirs || *name == metadata.name, "the autoscaler {name} has the same target");
        }
        Ok(())
    }

    fn scale(&self, method: Method) -> Result<Request> {
        let (target, namespace) = (&self.autoscaler.spec.scale_target_ref, &self.autoscaler.metadata.namespace);
        let api = self.shared.client.metadata(self.shared.inventory.resource(&target.api_version, &target.kind)?);
        Ok(api.named(method, &Key::new(namespace, &target.name)).segment("scale").accept(wire::JSON))
    }

    fn with_history<T>(&self, work: impl FnOnce(&mut History) -> T) -> T {
        let (mut all, uid) = (self.shared.histories.lock(), &self.autoscaler.metadata.uid);
        let held = all.entry(Key::of(&self.autoscaler)).or_default();
        if held.0 != *uid {
            *held = (uid.clone(), History::default());
        }
        work(&mut held.1)
    }

    fn or_tell<T>(&mut self, condition: &str, reason: &str, outcome: Result<T>) -> Option<T> {
        let tell = |error: anyhow::Error| {
            self.set(condition, false, reason, &format!("{error:#}"));
            self.shared.recorder.warning(self.autoscaler.object_reference(), reason, format!("{error:#}"));
        };
        outcome.map_err(tell).ok()
    }

    /// The time is judged against the stored status, since one round may set a condition twice.
    fn set(&mut self, name: &str, holds: bool, reason: &str, message: &str) {
        let [r#type, status, reason, message] =
            [name, if holds { "True" } else { "False" }, reason, message].map(str::to_owned);
        let stored = self.shared.autoscalers.cache.get(&Key::of(&self.autoscaler));
        let mut stored = stored.iter().flat_map(|it| &it.status.conditions);
        let same = stored.find(|it| it.r#type == name && it.status == status);
        let last_transition_time = same.map_or(Some(self.now), |it| it.last_transition_time);
        let (new, all) = (
            Condition { r#type, status, last_transition_time, reason, message },
            &mut self.autoscaler.status.conditions,
        );
        match all.iter_mut().find(|it| it.r#type == name) {
            Some(old) => *old = new,
            None => all.push(new),
        }
    }
}

pub fn selector_of(scale: &Scale) -> Result<Selector> {
    Some(scale.status.selector.parse::<Selector>()?)
        .filter(|it| !it.is_empty())
        .context("the target's scale has no selector")
}
