//! Shared by the unit tests.

use keelson_api::Message;

pub fn object<T: Message>(value: serde_json::Value) -> T {
    T::from_value(&value).expect("a test's object is well formed")
}
