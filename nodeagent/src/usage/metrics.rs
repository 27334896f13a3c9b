//! `/metrics/resource`, in Prometheus' older text format: metrics-server needs a time on each sample.

use std::fmt::Write;

use jiff::Timestamp;

use super::{PodUsage, Usage};

/// The labels are names that the API has validated, so none needs escaping.
pub fn text(node: Usage, pods: &[PodUsage], now: Timestamp) -> String {
    let (mut of_pods, mut of_containers, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for PodUsage { resident, usage, containers, .. } in pods {
        let names = format!("namespace=\"{}\",pod=\"{}\"", resident.pod.metadata.namespace, resident.pod.metadata.name);
        of_pods.push((format!("{{{names}}}"), *usage));
        for container in containers {
            let labels = format!("{{container=\"{}\",{names}}}", container.name);
            starts.extend(container.started.map(|at| (labels.clone(), at.timestamp().as_second() as f64)));
            of_containers.push((labels, container.usage));
        }
    }

    let mut text = String::new();
    let mut family = |name: &str, kind: &str, samples: Vec<(String, f64)>| {
        _ = writeln!(text, "# TYPE {name} {kind}");
        samples
            .iter()
            .for_each(|(labels, value)| _ = writeln!(text, "{name}{labels} {value} {}", now.as_millisecond()));
    };
    for (level, rows) in [("node", vec![(String::new(), node)]), ("pod", of_pods), ("container", of_containers)] {
        let column =
            |pick: fn(&Usage) -> f64| rows.iter().map(|(labels, usage)| (labels.clone(), pick(usage))).collect();
        family(&format!("{level}_cpu_usage_seconds_total"), "counter", column(|usage| usage.cpu_nanos as f64 / 1e9));
        family(&format!("{level}_memory_working_set_bytes"), "gauge", column(|usage| usage.working_set as f64));
    }
    family("container_start_time_seconds", "gauge", starts);
    text
}
