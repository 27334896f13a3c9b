//! The client over real TLS connections, against servers on loopback whose every answer the test gives.

mod caching;
mod electing;
mod failover;
mod server;

use keelson_api::core::ConfigMap;
use keelson_api::meta::ObjectMeta;
use keelson_client::Key;
use serde_json::{Value, json};

fn key() -> Key {
    Key::new("shop", "prices")
}

fn prices() -> ConfigMap {
    ConfigMap { metadata: ObjectMeta::named("shop", "prices"), ..ConfigMap::default() }
}

fn object(name: &str, version: u32) -> Value {
    json!({"metadata": {"namespace": "shop", "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

fn list(version: u32, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})
}
