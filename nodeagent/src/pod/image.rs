//! Gets a container's image onto the node, as its pull policy says.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelson_api::core::Container;
use keelson_proto_cri as cri;

use super::credentials;
use super::execute::Executor;
use super::situation::Problem;
use crate::sources::Source;

const PULL_LIMIT: Duration = Duration::from_hours(1);

pub async fn ensure(executor: &Executor, container: &Container) -> Result<cri::Image, Problem> {
    let Container { name, image, image_pull_policy, .. } = container;
    let present =
        executor.agent.runtime.image(image).await.map_err(|error| Problem::new("ImageInspectError", error))?;
    match (image_pull_policy.as_str(), present) {
        ("Never", None) => Err(Problem::new(
            "ErrImageNeverPull",
            format!("Container image {image:?} is not present with pull policy of Never"),
        )),
        ("Always", _) | (_, None) => {
            let began = Instant::now();
            executor.tell(name, "Pulling", format!("Pulling image {image:?}"));
            let pulled = pull(executor, container).await.with_context(|| format!("Failed to pull image {image:?}"));
            let pulled = pulled.map_err(|error| Problem::new("ErrImagePull", error))?;
            executor.tell(name, "Pulled", format!("Successfully pulled image {image:?} in {:.1?}", began.elapsed()));
            Ok(pulled)
        }
        (_, Some(present)) => {
            executor.tell(name, "Pulled", format!("Container image {image:?} already present on machine"));
            Ok(present)
        }
    }
}

/// Tries each of the pod's credentials for the image, or none if it has none.
async fn pull(executor: &Executor, container: &Container) -> Result<cri::Image> {
    let (agent, image) = (&executor.agent, &container.image);
    let mut logins: Vec<_> = logins(executor, container).await.into_iter().map(Some).collect();
    let last = logins.pop().flatten();
    let _turn = agent.pulls.acquire().await?;
    'pull: {
        for login in logins {
            if agent.runtime.pull(image, login, PULL_LIMIT).await.is_ok() {
                break 'pull;
            }
        }
        agent.runtime.pull(image, last, PULL_LIMIT).await?;
    }
    agent.runtime.image(image).await?.context("the runtime pulled the image, and does not have it")
}

async fn logins(executor: &Executor, container: &Container) -> Vec<cri::AuthConfig> {
    let named = executor.pod.spec.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty());
    let secrets: Vec<_> = named.map(|secret| Source::secret(&secret.name)).collect();
    let contents = executor.sources.read(secrets.clone()).await;
    let mut logins = Vec::new();
    for secret in secrets {
        let found = contents.get(&secret, None).and_then(|data| {
            let values = &data.context("not found")?.values;
            credentials::for_image(values, &container.image).with_context(|| secret.to_string())
        });
        match found {
            Ok(found) => logins.extend(found),
            Err(error) => executor.warn(&container.name, "FailedToRetrieveImagePullSecret", format!("{error:#}")),
        }
    }
    logins
}
