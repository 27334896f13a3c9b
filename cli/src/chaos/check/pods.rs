//! Limits that hold at every version of the pods. A ReplicaSet's size never changes, so no stale view excuses a pod.

use std::collections::BTreeMap;

use super::{Judgement, violation};
use crate::chaos::history::{History, PodNews, PodState};

pub fn check_sets(history: &History) -> Judgement {
    check_groups(history, history.set_size, |pod| (!pod.deleting && !pod.finished).then_some(&pod.set))
}

/// A pod that is being deleted still takes its room.
pub fn check_nodes(history: &History) -> Judgement {
    check_groups(history, history.node_slots, |pod| (!pod.finished).then_some(&pod.node))
}

fn check_groups(history: &History, limit: usize, group_of: fn(&PodState) -> Option<&String>) -> Judgement {
    let mut pods: BTreeMap<&str, &PodState> = BTreeMap::new();
    for news in &history.pods {
        match news {
            PodNews::Reset => pods.clear(),
            PodNews::Gone(name) => _ = pods.remove(name.as_str()),
            PodNews::Seen(pod) => {
                pods.insert(&pod.name, pod);
                let Some(group) = group_of(pod).filter(|group| !group.is_empty()) else { continue };
                let members: Vec<_> = pods.values().filter(|other| group_of(other) == Some(group)).collect();
                if members.len() > limit {
                    let shown = |pod: &&&PodState| format!("{:.3} s: {} at version {}", pod.at, pod.name, pod.version);
                    let summary = format!("{group} had {} pods at once, and may have {limit}", members.len());
                    return violation(summary, members.iter().map(shown));
                }
            }
        }
    }
    Ok(())
}
