//! Makes what is absent of the Gateway API's definitions, and of our two classes. It changes nothing that exists.

use anyhow::{Result, ensure};
use http::Method;
use keelson_api::networking::IngressClass;
use keelson_api::{Message, wire};
use keelson_client::{Client, Query, Request};
use serde_json::json;

use crate::api::{GROUP, Kind, definitions};
use crate::plan::{CONTROLLER, DEFAULT_CLASS};

const CLASS: &str = "keelson";

pub async fn install(client: &Client) -> Result<()> {
    let mut established = true;
    for definition in definitions() {
        established &= client.define(&definition).await?;
    }
    ensure!(established, "a definition is not established yet");

    let classes = client.api::<IngressClass>().list(&Query::all()).await?.items;
    if classes.iter().all(|class| class.metadata.name != CLASS) {
        let has_default = classes.iter().any(|class| class.metadata.annotation(DEFAULT_CLASS) == Some("true"));
        let metadata = json!({"name": CLASS, "annotations": {DEFAULT_CLASS: (!has_default).to_string()}});
        let class = IngressClass::from_value(&json!({"metadata": metadata, "spec": {"controller": CONTROLLER}}))?;
        client.api().ensure(&class).await?;
    }
    let class = json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": Kind::GatewayClass.name(),
        "metadata": {"name": CLASS}, "spec": {"controllerName": CONTROLLER},
    });
    let request =
        Request::new(Method::POST, &format!("/apis/{GROUP}/v1/gatewayclasses")).body(wire::JSON, class.to_string());
    client
        .send(&request)
        .await
        .map(drop)
        .or_else(|error| if error.is_already_exists() { Ok(()) } else { Err(error.into()) })
}
