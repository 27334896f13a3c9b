//! Every new pod gets some patience with a node that is briefly away.

use keelson_api::core::{PodSpec, Taint, Toleration};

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
