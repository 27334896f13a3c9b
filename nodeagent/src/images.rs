//! Removes the images that nothing uses: when their disk fills up, or when they have been idle for long.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use keelson_proto_cri as cri;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::agent::Agent;

const CHECK_PERIOD: Duration = Duration::from_secs(60);

/// By id, when each image was last seen in use, or first seen at all.
#[derive(Default)]
pub struct Images(Mutex<HashMap<String, Instant>>);

pub async fn collect(agent: &Agent) {
    let longest_idle = agent.options.image_maximum_gc_age_seconds.map(|seconds| Duration::from_secs(seconds.into()));
    loop {
        sleep(longest_idle.map_or(CHECK_PERIOD, |longest| longest.min(CHECK_PERIOD))).await;
        if let Err(error) = collect_once(agent, longest_idle.unwrap_or(Duration::MAX)).await {
            tracing::warn!("cannot remove unused images: {error:#}");
            agent.warn("ImageGCFailed", format!("{error:#}"));
        }
    }
}

async fn collect_once(agent: &Agent, longest_idle: Duration) -> Result<()> {
    let is_fuller_than = |percent: u8| {
        let disk = agent.image_disk()?;
        anyhow::Ok(disk.free.bytes < disk.size.bytes / 100 * u64::from(100 - percent))
    };
    let (is_crowded, mut outcome) = (is_fuller_than(agent.options.image_gc_high_threshold)?, Ok(()));
    for (image, idle) in agent.images.unused(agent).await? {
        // One that has only just come may be for a pod that is about to.
        if idle >= longest_idle
            || (is_crowded && idle >= CHECK_PERIOD && is_fuller_than(agent.options.image_gc_low_threshold)?)
        {
            outcome = outcome.and(remove(agent, &image).await);
        }
    }
    outcome
}

async fn remove(agent: &Agent, image: &cri::Image) -> Result<()> {
    tracing::info!(names = ?image.repo_tags, image.id, "removing an unused image");
    agent.runtime.remove_image(&image.id).await
}

impl Images {
    /// For a node that is out of disk. Says whether there was one to remove.
    pub async fn remove_one(&self, agent: &Agent) -> Result<bool> {
        if agent.options.image_gc_high_threshold < 100 {
            for (image, _) in self.unused(agent).await? {
                if remove(agent, &image).await.is_ok() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn unused(&self, agent: &Agent) -> Result<Vec<(cri::Image, Duration)>> {
        let (mut last_used, images) = (self.0.lock().await, agent.runtime.list_images().await?);
        let mut needed = agent.runtime.images_of_containers().await?;
        // No container has the sandboxes' image, nor those of the containers that are still to come.
        if let Some(name) = &agent.profile().sandbox_image {
            needed.extend(agent.runtime.image(name).await?.map(|image| image.id));
        }
        let present = agent.roster.all().into_iter().filter(|resident| !resident.is_released);
        let named = present.flat_map(|it| Vec::from_iter(it.pod.spec.all_containers().map(|it| it.image.clone())));
        for name in HashSet::<String>::from_iter(named) {
            // One pod's malformed name must not keep every image.
            needed.extend(agent.runtime.image(&name).await.ok().flatten().map(|image| image.id));
        }
        Ok(longest_idle_first(images, &needed, &mut last_used, Instant::now()))
    }
}

fn longest_idle_first(
    images: Vec<cri::Image>,
    needed: &HashSet<String>,
    last_used: &mut HashMap<String, Instant>,
    now: Instant,
) -> Vec<(cri::Image, Duration)> {
    let is_needed =
        |image: &cri::Image| image.pinned || image.repo_digests.iter().chain([&image.id]).any(|id| needed.contains(id));
    let since = |image: &cri::Image| last_used.get(&image.id).copied().filter(|_| !is_needed(image)).unwrap_or(now);
    *last_used = images.iter().map(|image| (image.id.clone(), since(image))).collect();
    let idle = |image: cri::Image| (now - last_used[&image.id], image);
    let mut unused: Vec<_> = images.into_iter().filter(|image| !is_needed(image)).map(idle).collect();
    unused.sort_by_key(|(idle, image)| (*idle, image.size));
    unused.into_iter().rev().map(|(idle, image)| (image, idle)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idleness_counts_from_the_last_use_or_the_first_sight() {
        let (mut last_used, start) = (HashMap::new(), Instant::now());
        let mut look = |present: &str, needed: &str, seconds| {
            let image = |id: &str| cri::Image { id: id.into(), pinned: id == "pinned", ..cri::Image::default() };
            let (images, needed) =
                (present.split(' ').map(image).collect(), needed.split(' ').map(String::from).collect());
            let found = longest_idle_first(images, &needed, &mut last_used, start + Duration::from_secs(seconds));
            Vec::from_iter(found.iter().map(|(image, idle)| format!("{}:{idle:?}", image.id))).join(" ")
        };
        assert_eq!(look("pinned a b", "a", 0), "b:0ns");
        assert_eq!(look("pinned a b", "a", 10), "b:10s");
        assert_eq!(look("pinned a b c", "", 30), "b:30s a:20s c:0ns");
    }
}
