//! Asks a definition's webhook to convert objects.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use keelson_api::apiextensions::{ConversionRequest, ConversionReview, WebhookConversion};
use keelson_api::{Message, RawJson, wire};
use keelson_custom::Custom;
use keelson_kinds::{At, metadata};

use crate::outgoing::{Peer, Trust};
use crate::server::Server;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Objects go in reviews of this many, whose answers may each have as many of the largest size.
const BATCH: usize = 50;
const MAX_ANSWER_BYTES: usize = BATCH * (3 << 20);

pub async fn convert(server: &Server, hook: &WebhookConversion, objects: &mut [&mut Custom], to: &str) -> Result<()> {
    for batch in objects.chunks_mut(BATCH) {
        let (uid, sent) = (uuid::Uuid::new_v4().to_string(), batch.iter().map(|object| RawJson(object.to_json())));
        let request =
            ConversionRequest { uid: uid.clone(), desired_api_version: to.to_owned(), objects: sent.collect() };
        let review = ConversionReview { request: Some(request.into()), response: None };
        let review =
            tokio::time::timeout(TIME_LIMIT, ask(server, hook, &review)).await.context("no answer in time")??;
        let response = review.response.context("its answer has no response")?;
        ensure!(response.uid == uid, "its answer is for another request");
        ensure!(response.result.status == "Success", "{}", response.result.message);
        ensure!(response.converted_objects.len() == batch.len(), "it returned another number of objects");
        for (object, converted) in batch.iter_mut().zip(&response.converted_objects) {
            adopt(object, Custom::from_json(&converted.0)?, to)?;
        }
    }
    Ok(())
}

async fn ask(server: &Server, hook: &WebhookConversion, review: &ConversionReview) -> Result<ConversionReview> {
    let config = hook.client_config.as_ref().context("it has no clientConfig")?;
    let trust = Trust::of_bundle(&config.ca_bundle.0);
    let (peer, url): (_, Uri) = match &config.service {
        Some(service) => {
            let (peer, root) = Peer::service(&server.cache, &service.namespace, &service.name, service.port, trust)?;
            (peer, format!("{root}{}", service.path.as_deref().unwrap_or_default()).parse()?)
        }
        None => (Peer::at_url(trust), config.url.as_deref().unwrap_or_default().parse()?),
    };
    let version = hook.conversion_review_versions.iter().find(|version| ["v1", "v1beta1"].contains(&version.as_str()));
    let mut body = review.to_value();
    body["apiVersion"] = format!("apiextensions.k8s.io/{}", version.map_or("v1", String::as_str)).into();
    let request = Request::post(url).header(CONTENT_TYPE, wire::JSON).body(body.to_string().into())?;
    Ok(ConversionReview::from_json(&server.outgoing.fetch(&peer, request, MAX_ANSWER_BYTES).await?)?)
}

/// Of the metadata, a webhook may change only labels and annotations.
fn adopt(object: &mut Custom, converted: Custom, to: &str) -> Result<()> {
    ensure!(converted.text("apiVersion") == to, "it returned the version {:?}, not {to}", converted.text("apiVersion"));
    let (old, new) = (&object.metadata, &converted.metadata);
    let is_same = (object.text("kind"), &old.namespace, &old.name, &old.uid)
        == (converted.text("kind"), &new.namespace, &new.name, &new.uid);
    ensure!(is_same, "it changed an object's kind, namespace, name or UID");
    let faults = At::collect(|at| {
        metadata::labels(&new.labels, at.field("metadata.labels"));
        metadata::annotations(&new.annotations, at.field("metadata.annotations"));
    });
    ensure!(faults.is_empty(), "it returned an invalid object: {}", faults[0]);
    (object.metadata.labels, object.metadata.annotations) = (converted.metadata.labels, converted.metadata.annotations);
    object.rest = converted.rest;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_webhook_changes_the_content_but_not_the_identity() {
        let object = |version: &str, metadata| {
            Custom::from_value(&json!({"apiVersion": version, "kind": "A", "metadata": metadata})).unwrap()
        };
        let mut kept = object("a.b/v1", json!({"name": "one", "generation": 3}));
        for wrong in [
            object("a.b/v1", json!({"name": "one"})),
            object("a.b/v2", json!({"name": "two"})),
            object("a.b/v2", json!({"name": "one", "labels": {"not a key": ""}})),
        ] {
            assert!(adopt(&mut kept, wrong, "a.b/v2").is_err());
        }
        adopt(&mut kept, object("a.b/v2", json!({"name": "one", "labels": {"a": "b"}, "finalizers": ["c"]})), "a.b/v2")
            .unwrap();
        assert_eq!(kept, object("a.b/v2", json!({"name": "one", "generation": 3, "labels": {"a": "b"}})));
    }
}
