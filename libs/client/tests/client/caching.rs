//! A cache, through broken watches and lost answers.

use std::pin::pin;

use futures::poll;
use http::StatusCode;
use keelson_api::Message;
use keelson_api::core::ConfigMap;
use keelson_client::{Cache, Error, Query};
use serde_json::json;
use tokio::join;

use crate::server::{Scripted, client};
use crate::{list, object};

const LIST: &str = "configmaps?limit";

fn names(cache: &Cache<ConfigMap>) -> Vec<String> {
    cache.all().iter().map(|map| map.metadata.name.clone()).collect()
}

/// A cache that has listed `a` at version 1.
async fn synced() -> (Scripted, Cache<ConfigMap>) {
    let mut server = Scripted::start().await;
    let cache = Cache::start(client(&[&server.url]).api(), Query::all());
    server.expect(LIST).await.answer(list(1, &[object("a", 1)]));
    cache.synced().await;
    (server, cache)
}

#[tokio::test]
async fn a_watch_resumes_where_it_ended_and_lost_history_brings_a_list() {
    let (mut server, cache) = synced().await;
    server.expect("resourceVersion=1&").await.answer(json!({"type": "ADDED", "object": object("b", 2)}));
    server.expect("resourceVersion=2&").await.answer(json!({"type": "BOOKMARK", "object": object("", 5)}));
    server.expect("resourceVersion=5&").await.answer(json!({"type": "ERROR", "object": {"code": 410}}));
    server.expect(LIST).await.refuse(StatusCode::SERVICE_UNAVAILABLE);

    let second_try = server.expect(LIST).await;
    assert_eq!(names(&cache), ["a", "b"], "a failed list is not an empty one");
    second_try.answer(json!({"metadata": {"resourceVersion": "9", "continue": "more"}, "items": [object("b", 2)]}));
    server.expect("continue=more").await.answer(list(9, &[object("c", 8)]));
    server.expect("resourceVersion=9&").await;
    assert_eq!(names(&cache), ["b", "c"]);
}

#[tokio::test]
async fn a_write_settles_once_the_watch_shows_it() {
    let (mut server, cache) = synced().await;
    let mut settled = pin!(cache.settle(Ok(ConfigMap::from_value(&object("b", 2)).unwrap())));
    assert!(poll!(&mut settled).is_pending());
    server.expect("watch=true").await.answer(json!({"type": "ADDED", "object": object("b", 2)}));
    settled.await.unwrap();
    assert_eq!(names(&cache), ["a", "b"]);
}

#[tokio::test]
async fn a_write_of_unknown_outcome_settles_by_a_list() {
    let (mut server, cache) = synced().await;
    let lost = cache.settle::<ConfigMap>(Err(Error::Unanswered("lost".into())));
    let (outcome, ()) = join!(lost, async { server.expect(LIST).await.answer(list(2, &[object("landed", 2)])) });
    assert!(outcome.is_err());
    assert_eq!(names(&cache), ["landed"]);
}
