//! Starts the Jobs of each CronJob when they are due.

mod plan;

use std::time::Duration;

use keelson_api::Resource;
use keelson_api::batch::{CronJob, Job};
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Queue, Recorder, Result, Subscription, delete_exactly};
use tokio::time::sleep;

use crate::clock::{Clock, seconds_between};
use crate::controller::{Context, Controller, Outcome, for_all, unless_namespace_ends};
use crate::notice::announce;
use crate::ownership::{Dependents, controller_key};
use crate::writer::Writer;

const ACCOUNT: &str = "cronjob-controller";
/// Timers do not notice when the clock is set or the machine sleeps, so the two are compared this often.
const CLOCK_CHECK_SECONDS: u32 = 10;

pub struct CronJobs {
    crons: Writer<CronJob>,
    jobs: Dependents<Job>,
    recorder: Recorder,
    now: Clock,
}

impl Controller for CronJobs {
    type Key = Key;

    const NAME: &'static str = "cronjob";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![
            self.crons.cache.feed(queue, |cron| [Key::of(cron)]),
            self.jobs.all.cache.feed(queue, |job| controller_key::<CronJob>(&job.metadata)),
        ]
    }

    async fn follow(&self, queue: &Queue<Key>) {
        loop {
            let before = (self.now)();
            sleep(Duration::from_secs(CLOCK_CHECK_SECONDS.into())).await;
            if seconds_between(before, (self.now)()).abs_diff(CLOCK_CHECK_SECONDS.into()) > 1 {
                self.crons.cache.all().iter().for_each(|cron| queue.add(Key::of(&**cron)));
            }
        }
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(cron) = self.crons.cache.get(key) else { return Ok(None) };
        let cron = &*cron;
        let mut plan = plan::plan(cron, &self.jobs.of(&cron.metadata), (self.now)());
        for_all(&plan.replace, |job| self.delete(cron, job)).await?;
        if let Some(job) = &plan.start {
            let Some(job) = self.start(cron, job).await? else { return Ok(None) };
            plan.status.active.push(job.object_reference());
        }
        self.crons.report(cron, &CronJob { status: plan.status, ..cron.clone() }).await?;
        announce(&self.recorder, cron, plan.notices);
        for_all(&plan.expire, |job| self.delete(cron, job)).await?;
        Ok(plan.again)
    }
}

impl CronJobs {
    pub fn new(context: &Context) -> Self {
        let client = context.acting_as(ACCOUNT);
        Self {
            crons: context.writer(&client),
            jobs: Dependents::new(context.writer(&client)),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            now: context.now,
        }
    }

    async fn start(&self, cron: &CronJob, job: &Job) -> Result<Option<Job>> {
        let (outcome, about) = (unless_namespace_ends(self.jobs.all.create(job).await), cron.object_reference());
        match &outcome {
            Ok(Some(job)) => {
                self.recorder.normal(about, "SuccessfulCreate", format!("Created job {}", job.metadata.name))
            }
            Ok(None) => {}
            Err(error) => self.recorder.warning(about, "FailedCreate", format!("Error creating job: {error}")),
        }
        outcome
    }

    /// Unless it is told otherwise, the API server orphans a Job's pods.
    async fn delete(&self, cron: &CronJob, job: &Job) -> Result<()> {
        let options =
            DeleteOptions { propagation_policy: Some("Background".to_owned()), ..delete_exactly(&job.metadata) };
        self.jobs.all.delete(job, &options).await?;
        self.recorder.normal(cron.object_reference(), "SuccessfulDelete", format!("Deleted job {}", job.metadata.name));
        Ok(())
    }
}
