//! Makes what is absent of the Gateway API's definitions, and of our two classes. It changes nothing that exists.

use anyhow::{Result, ensure};
use http::Method;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::networking::IngressClass;
use keelson_api::{Message, wire};
use keelson_client::{Client, Key, Query, Request, ResultExt};
use serde_json::json;

use crate::api::{GROUP, Kind, definitions};
use crate::plan::{CONTROLLER, DEFAULT_CLASS};

const CLASS: &str = "keelson";

pub async fn install(client: &Client) -> Result<()> {
    let (api, mut established) = (client.api::<CustomResourceDefinition>(), true);
    for definition in definitions() {
        match api.get(&Key::of(&definition)).await.optional()? {
            Some(found) => {
                established &=
                    found.status.conditions.iter().any(|it| it.r#type == "Established" && it.status == "True")
            }
            None => established &= unless_it_exists(api.create(&definition).await).map(|()| false)?,
        }
    }
    ensure!(established, "a definition is not established yet");

    let classes = client.api::<IngressClass>().list(&Query::all()).await?.items;
    if classes.iter().all(|class| class.metadata.name != CLASS) {
        let has_default = classes.iter().any(|class| class.metadata.annotation(DEFAULT_CLASS) == Some("true"));
        let metadata = json!({"name": CLASS, "annotations": {DEFAULT_CLASS: (!has_default).to_string()}});
        let class = IngressClass::from_value(&json!({"metadata": metadata, "spec": {"controller": CONTROLLER}}))?;
        unless_it_exists(client.api().create(&class).await)?;
    }
    let class = json!({
        "apiVersion": format!("{GROUP}/v1"), "kind": Kind::GatewayClass.name(),
        "metadata": {"name": CLASS}, "spec": {"controllerName": CONTROLLER},
    });
    let request =
        Request::new(Method::POST, &format!("/apis/{GROUP}/v1/gatewayclasses")).body(wire::JSON, class.to_string());
    unless_it_exists(client.send(&request).await)
}

fn unless_it_exists<T>(outcome: keelson_client::Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| if error.is_already_exists() { Ok(()) } else { Err(error.into()) })
}
