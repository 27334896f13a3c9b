//! What every new pod gets from the cluster: a priority, and patience with a node that is briefly away.

use keelson_api::core::{Pod, PodSpec, Taint, Toleration};

const OUTAGE_SECONDS: i64 = 300;

/// Only the built-in priority classes exist, and no runtime class.
pub fn resolve_classes(Pod { spec, .. }: &mut Pod) -> Result<(), String> {
    if let Some(class) = &spec.runtime_class_name {
        return Err(format!("pod rejected: RuntimeClass {class:?} not found"));
    }
    let priority = match spec.priority_class_name.as_str() {
        "" => 0,
        "system-cluster-critical" => 2_000_000_000,
        "system-node-critical" => 2_000_001_000,
        other => return Err(format!("no PriorityClass with name {other} was found")),
    };
    let policy = "PreemptLowerPriority";
    if *spec.priority.get_or_insert(priority) != priority
        || spec.preemption_policy.get_or_insert_with(|| policy.to_owned()) != policy
    {
        return Err(
            "priority and preemptionPolicy come from priorityClassName, and may not differ from the class's".to_owned()
        );
    }
    Ok(())
}

pub fn tolerate_brief_outages(spec: &mut PodSpec) {
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let taint = Taint { key: key.to_owned(), effect: "NoExecute".to_owned(), ..Taint::default() };
        if !spec.tolerates(&taint) {
            spec.tolerations.push(Toleration {
                key: taint.key,
                operator: "Exists".to_owned(),
                value: String::new(),
                effect: taint.effect,
                toleration_seconds: Some(OUTAGE_SECONDS),
            });
        }
    }
}
