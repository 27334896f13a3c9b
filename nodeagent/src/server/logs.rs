//! `/containerLogs`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use keelson_api::core::ContainerStatus;
use keelson_proto_cri::ContainerState;
use tokio::time::{Instant, sleep};

use super::{Names, Refusal, bad_request, find_container, internal};
use crate::agent::{Agent, blocking};
use crate::logs::{Reader, Selection};
use crate::statuses::runtime_id;

const FOLLOW_STEP: Duration = Duration::from_millis(100);
/// How long a followed log is quiet before the runtime is asked whether its container still runs.
const LIFE_CHECK: Duration = Duration::from_millis(500);

#[derive(Debug, Default, PartialEq)]
struct Asked {
    selection: Selection,
    follow: bool,
    previous: bool,
}

pub async fn serve(
    State(agent): State<Arc<Agent>>,
    Path(names): Path<Names>,
    RawQuery(query): RawQuery,
) -> Result<Response, Refusal> {
    let asked =
        parse(&query.unwrap_or_default(), Timestamp::now()).map_err(|error| bad_request(format!("{error:#}")))?;
    let id = choose(&find_container(&agent, &names)?, &names.1, asked.previous).map_err(bad_request)?;
    let path = PathBuf::from(agent.runtime.container_status(&id).await.map_err(internal)?.log_path);
    let open =
        move || Reader::open(&path, asked.selection, asked.follow).with_context(|| format!("open {}", path.display()));
    let source = Source { reader: blocking(open).await.map_err(internal)?, agent, id, exited: !asked.follow };
    let body = Body::from_stream(futures::stream::try_unfold(source, Source::next));
    Ok(([(CONTENT_TYPE, "text/plain")], body).into_response())
}

fn parse(query: &str, now: Timestamp) -> Result<Asked> {
    let mut asked = Asked::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let flag = !matches!(value.to_ascii_lowercase().as_str(), "0" | "false");
        let at_least = |least: i64| {
            let number = value.parse::<i64>().ok().filter(|number| *number >= least);
            number.with_context(|| format!("{name} must be a number, {least} or more"))
        };
        let selection = &mut asked.selection;
        match name.as_ref() {
            "follow" => asked.follow = flag,
            "previous" => asked.previous = flag,
            "timestamps" => selection.timestamps = flag,
            "tailLines" => selection.tail_lines = Some(at_least(0)?.unsigned_abs()),
            "limitBytes" => selection.limit_bytes = Some(at_least(1)?.unsigned_abs()),
            "sinceSeconds" | "sinceTime" if selection.since.is_some() => {
                bail!("give only one of sinceSeconds and sinceTime")
            }
            "sinceSeconds" => {
                selection.since =
                    Some(now.checked_sub(SignedDuration::from_secs(at_least(1)?)).unwrap_or(Timestamp::MIN))
            }
            "sinceTime" => selection.since = Some(value.parse().context("sinceTime must be an RFC 3339 time")?),
            "stream" => ensure!(matches!(value.as_ref(), "" | "All"), "choosing a stream is not supported"),
            _ => {}
        }
    }
    Ok(asked)
}

/// The id of the run that is meant.
fn choose(status: &ContainerStatus, pod: &str, previous: bool) -> Result<String, String> {
    let name = &status.name;
    let id = if previous {
        status.last_state.terminated.as_ref().map(|run| &run.container_id)
    } else {
        Some(&status.container_id)
    };
    match id.filter(|id| !id.is_empty()) {
        Some(id) => Ok(runtime_id(id).to_owned()),
        None if previous => Err(format!("previous terminated container {name:?} in pod {pod:?} not found")),
        None => {
            let reason = status.state.waiting.as_ref().map_or("", |waiting| &waiting.reason);
            Err(format!("container {name:?} in pod {pod:?} is waiting to start: {reason}"))
        }
    }
}

/// It reads only when the client has taken the piece before.
struct Source {
    agent: Arc<Agent>,
    id: String,
    reader: Reader,
    /// Whether the next end of the file is the end of the answer.
    exited: bool,
}

impl Source {
    async fn next(mut self) -> Result<Option<(Vec<u8>, Self)>> {
        let mut checked = Instant::now();
        loop {
            let piece;
            (piece, self) = blocking(move || Ok((self.reader.read()?, self))).await?;
            if !piece.is_empty() {
                return Ok(Some((piece, self)));
            } else if self.exited || self.reader.is_done() {
                return Ok(None);
            } else if checked.elapsed() >= LIFE_CHECK {
                let status = self.agent.runtime.container_status(&self.id).await;
                self.exited = !status.is_ok_and(|status| status.state() == ContainerState::ContainerRunning);
                checked = Instant::now();
            }
            sleep(FOLLOW_STEP).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn options_are_read_or_refused_by_name() {
        let now = Timestamp::from_second(100).unwrap();
        let selection =
            Selection { tail_lines: Some(0), since: Timestamp::from_second(97).ok(), ..Selection::default() };
        let asked = parse("follow=true&previous=false&tailLines=0&sinceSeconds=3&container=app", now).unwrap();
        assert_eq!(asked, Asked { selection, follow: true, previous: false });
        assert!(parse(&format!("sinceSeconds={}", i64::MAX), now).is_ok());
        for query in
            ["tailLines=-1", "limitBytes=0", "sinceTime=noon", "sinceSeconds=1&sinceSeconds=2", "stream=Stderr"]
        {
            assert!(parse(query, now).unwrap_err().to_string().contains(query.split('=').next().unwrap()), "{query}");
        }
    }

    #[test]
    fn a_run_that_is_not_there_is_explained() {
        let waiting = object(json!({"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}));
        assert_eq!(
            choose(&waiting, "web", false).unwrap_err(),
            r#"container "app" in pod "web" is waiting to start: ErrImagePull"#
        );
        assert!(choose(&waiting, "web", true).unwrap_err().starts_with("previous terminated container"));
        let again = object(json!({"containerID": "c://new", "lastState": {"terminated": {"containerID": "c://old"}}}));
        assert_eq!([false, true].map(|previous| choose(&again, "web", previous).unwrap()), ["new", "old"]);
    }
}
