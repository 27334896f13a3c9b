use keelson_api::Time;
use serde_json::{Value, json};

use super::Fault;

/// One that holds, with its own name as the reason, unless there is a fault.
pub fn condition(name: &str, fault: Option<&Fault>) -> Value {
    match fault {
        None => stating(name, true, name, ""),
        Some((reason, message)) => stating(name, false, reason, message),
    }
}

pub fn stating(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message})
}

/// Gives each new condition in `status` its generation, and its time: the old one's, unless its status has changed.
pub fn stamp(status: &mut Value, old: &Value, generation: i64, now: Time) {
    let identity = |it: &Value| ["type", "status", "name", "parentRef", "controllerName"].map(|key| it[key].clone());
    for (field, items) in status.as_object_mut().into_iter().flatten() {
        // Other controllers' entries come through here, and no schema has checked them.
        for item in items.as_array_mut().into_iter().flatten().filter(|it| it.is_object()) {
            let before = old[field].as_array().into_iter().flatten().find(|it| identity(it) == identity(item));
            if field != "conditions" {
                stamp(item, before.unwrap_or(&Value::Null), generation, now);
            } else if item.get("lastTransitionTime").is_none() {
                let since = before.map(|it| it["lastTransitionTime"].clone());
                item["lastTransitionTime"] = since.unwrap_or_else(|| now.to_string().into());
                item["observedGeneration"] = generation.into();
            }
        }
    }
}
