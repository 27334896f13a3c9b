//! Short ways to write objects in tests.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::{Message, Time};
use serde_json::Value;

/// `base` with `changes` merged in.
pub fn object<M: Message>(mut base: Value, changes: Value) -> Arc<M> {
    json_patch::merge(&mut base, &changes);
    Arc::new(M::from_value(&base).unwrap())
}

pub fn parse<M: Message>(value: Value) -> Arc<M> {
    Arc::new(M::from_value(&value).unwrap())
}

pub fn at(seconds: u64) -> Time {
    (Time::default().timestamp() + Duration::from_secs(seconds)).into()
}
