//! One short Job after the other. Each one's counts are noted when it is complete.

use keelson_api::batch::Job;
use keelson_api::meta::DeleteOptions;
use keelson_client::{Key, Result};
use serde_json::json;

use super::Workload;
use crate::chaos::history::JobCounts;

const COMPLETIONS: i32 = 4;

impl Workload<'_> {
    pub(super) async fn turn_jobs(&self, step: u32) -> Result<()> {
        // Without nodes no pod ends, and before the watch of pods has begun none would be seen to.
        if self.nodes.is_empty() || self.journal.open().pods.is_empty() || !self.unfinished_jobs().await?.is_empty() {
            return Ok(());
        }
        let name = format!("job-{step:04}");
        let mut template = super::pods::template(&name);
        template["spec"]["containers"][0]["command"] = json!(["/busybox", "sleep", "2"]);
        template["spec"]["restartPolicy"] = json!("Never");
        let spec = json!({
            "completions": COMPLETIONS,
            "parallelism": 2,
            "backoffLimit": i32::MAX,
            // So that a deleted pod counts as what it ends as.
            "podReplacementPolicy": "Failed",
            "template": template,
        });
        self.create::<Job>(&name, &spec).await
    }

    /// Notes and deletes the others.
    pub(super) async fn unfinished_jobs(&self) -> Result<Vec<String>> {
        let mut unfinished = Vec::new();
        for job in self.api::<Job>().list(&self.own()).await?.items {
            let (name, succeeded, failed) = (job.metadata.name.clone(), job.status.succeeded, job.status.failed);
            if job.holds("Complete") {
                self.journal.open().jobs.insert(name, JobCounts { wanted: COMPLETIONS, succeeded, failed });
                let options = DeleteOptions { propagation_policy: Some("Background".into()), ..Default::default() };
                self.api::<Job>().delete(&Key::of(&job), &options).await?;
            } else {
                unfinished.push(format!("{name} is not complete: {succeeded} pods succeeded, and {failed} failed"));
            }
        }
        Ok(unfinished)
    }
}
