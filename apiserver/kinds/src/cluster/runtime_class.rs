//! RuntimeClasses: which of a runtime's handlers runs a pod, where, and at what cost.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::node::RuntimeClass;
use keelson_api::{Quantity, names};
use serde_json::Value;

use crate::resources::{self, Amounts};
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy, metadata, pod};

pub(crate) struct RuntimeClasses;

impl Strategy for RuntimeClasses {
    type Object = RuntimeClass;
    const INFO: Info = Info { creates_on_update: true, update_needs_version: true, ..Info::PLAIN };
    const KNOWS_FINALIZERS: bool = false;
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Handler", "The runtime's name for it."), AGE];

    fn validate(class: &RuntimeClass, at: At<'_>) {
        at.field("handler").follows(&class.handler, names::dns_label);
        class.overhead.iter().for_each(|overhead| validate_overhead(&overhead.pod_fixed, at.field("overhead")));
        let Some(scheduling) = &class.scheduling else { return };
        metadata::labels(&scheduling.node_selector, at.field("scheduling.nodeSelector"));
        let (at, mut seen) = (at.field("scheduling.tolerations"), HashSet::new());
        // Upstream's path has the word twice.
        at.field("tolerations").each(&scheduling.tolerations, pod::toleration);
        at.each(&scheduling.tolerations, |it, at| at.unique((&it.key, &it.operator, &it.value, &it.effect), &mut seen));
    }

    fn validate_update(class: &RuntimeClass, old: &RuntimeClass, at: At<'_>) {
        at.field("handler").immutable(&class.handler, &old.handler);
    }

    fn warnings(class: &RuntimeClass, _old: Option<&RuntimeClass>) -> Vec<String> {
        let warning = |label: &String| {
            let newer = match label.as_str() {
                "node-role.kubernetes.io/master" => "node-role.kubernetes.io/control-plane",
                other => pod::label_successor(other)?,
            };
            Some(format!("scheduling.nodeSelector: {label} is deprecated; use {newer}"))
        };
        class.scheduling.iter().flat_map(|it| it.node_selector.keys()).filter_map(warning).collect()
    }

    fn row(class: &RuntimeClass, now: Timestamp) -> Vec<Value> {
        cells![class.metadata.name, class.handler, age(class.metadata.creation_timestamp, now)]
    }
}

/// An overhead is judged as a container's limits are.
fn validate_overhead(amounts: &Amounts, at: At<'_>) {
    resources::validate(amounts, resources::container_name, at.field("limits"));
    for (name, amount) in amounts {
        let Some(size) = name.strip_prefix("hugepages-") else { continue };
        let size = size.parse::<Quantity>().ok().filter(|size| size.is_whole() && size.value() > 0);
        if size.is_none_or(|size| amount.value() % size.value() != 0) {
            at.field("limits").key(name).invalid(amount.to_string(), "must be a whole number of pages");
        }
        if !amounts.contains_key("cpu") && !amounts.contains_key("memory") {
            at.forbidden("huge pages need cpu or memory too");
        }
    }
}
