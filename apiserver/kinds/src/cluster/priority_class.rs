//! PriorityClasses.

use jiff::Timestamp;
use keelson_api::scheduling::PriorityClass;
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

/// The only classes whose names may start with `system-`, and their values.
pub const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
const HIGHEST_OF_USERS: i32 = 1_000_000_000;

pub(crate) struct PriorityClasses;

impl Strategy for PriorityClasses {
    type Object = PriorityClass;
    const INFO: Info = Info { short_names: &["pc"], has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::number("Value", "The priority of the class's pods."),
        Column::flag("Global-Default", "Whether a pod that names no class gets this one."),
        AGE,
        Column::text("PreemptionPolicy", "Whether its pods push out those of lower priority."),
    ];

    fn fill_defaults(class: &mut PriorityClass) {
        class.preemption_policy.get_or_insert_with(|| "PreemptLowerPriority".to_owned());
    }

    fn validate(class: &PriorityClass, at: At<'_>) {
        let name = class.metadata.name.as_str();
        if name.starts_with("system-") {
            if class.global_default || !SYSTEM_PRIORITIES.contains(&(name, class.value)) {
                at.field("metadata.name").forbidden("the prefix system- is for the built-in classes, as they are");
            }
        } else if class.value > HIGHEST_OF_USERS {
            at.field("value").forbidden(&format!("only the system's classes may be above {HIGHEST_OF_USERS}"));
        }
        let policy = class.preemption_policy.as_deref().unwrap_or_default();
        if at.field("preemptionPolicy").present(policy) {
            at.field("preemptionPolicy").one_of(policy, &["Never", "PreemptLowerPriority"]);
        }
    }

    fn validate_change(class: &PriorityClass, old: &PriorityClass, _part: Part, at: At<'_>) {
        if class.value != old.value {
            at.field("value").forbidden("field is immutable");
        }
        at.field("preemptionPolicy").immutable(&class.preemption_policy, &old.preemption_policy);
    }

    fn row(class: &PriorityClass, now: Timestamp) -> Vec<Value> {
        let policy = class.preemption_policy.as_deref().unwrap_or_default();
        cells![
            class.metadata.name,
            class.value,
            class.global_default,
            age(class.metadata.creation_timestamp, now),
            policy
        ]
    }
}
