//! What every new pod gets from the cluster: a priority, and patience with a node that is briefly away.

use keelson_api::core::{Pod, PodSpec, Taint, Toleration};

/// The tolerations of a pod that states none.
#[derive(Clone, Copy, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Tolerance {
    /// How long a new pod stays on a node that is not ready, unless it says otherwise
    #[arg(long, value_name = "SECONDS", default_value_t = 300, help_heading = "Pods")]
    default_not_ready_toleration_seconds: u32,
    /// How long a new pod stays on a node that is lost, unless it says otherwise
    #[arg(long, value_name = "SECONDS", default_value_t = 300, help_heading = "Pods")]
    default_unreachable_toleration_seconds: u32,
}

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

pub fn tolerate_brief_outages(spec: &mut PodSpec, tolerance: Tolerance) {
    for (key, seconds) in [
        ("node.kubernetes.io/not-ready", tolerance.default_not_ready_toleration_seconds),
        ("node.kubernetes.io/unreachable", tolerance.default_unreachable_toleration_seconds),
    ] {
        let taint = Taint { key: key.to_owned(), effect: "NoExecute".to_owned(), ..Taint::default() };
        if !spec.tolerates(&taint) {
            spec.tolerations.push(Toleration {
                key: taint.key,
                operator: "Exists".to_owned(),
                value: String::new(),
                effect: taint.effect,
                toleration_seconds: Some(seconds.into()),
            });
        }
    }
}
