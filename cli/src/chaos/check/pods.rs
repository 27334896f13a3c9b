//! What the pods' changes must show. A ReplicaSet's size never changes, so no stale view excuses a pod too many.

use std::collections::BTreeMap;

use super::{Judgement, violation};
use crate::chaos::history::{History, Owner, PodNews, PodState};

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
            PodNews::Seen(pod) if pod.owner != Owner::ReplicaSet => {}
            PodNews::Seen(pod) => {
                pods.insert(&pod.name, pod);
                let Some(group) = group_of(pod).filter(|group| !group.is_empty()) else { continue };
                let members: Vec<_> = pods.values().filter(|other| group_of(other) == Some(group)).collect();
                if members.len() > limit {
                    let summary = format!("{group} had {} pods at once, and may have {limit}", members.len());
                    return violation(summary, members);
                }
            }
        }
    }
    Ok(())
}

/// A pod that was given a node may run there until it is seen to have ended, even if the API has lost it.
pub fn check_identities(history: &History) -> Judgement {
    let mut holders: BTreeMap<&str, &PodState> = BTreeMap::new();
    for news in &history.pods {
        match news {
            PodNews::Reset => holders.clear(),
            PodNews::Seen(pod) if pod.owner == Owner::StatefulSet => {
                let may_run = |other: &&PodState| other.uid != pod.uid && !other.node.is_empty() && !other.finished;
                if let Some(other) = holders.insert(&pod.hostname, pod).filter(may_run) {
                    return violation(
                        format!("{} was made again while it ran on {}", pod.hostname, other.node),
                        [other, pod],
                    );
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// A watch that had to list again may have missed pods. Then a count may be higher than what was seen.
pub fn check_jobs(history: &History) -> Judgement {
    let has_gaps = history.pods.iter().skip(1).any(|news| matches!(news, PodNews::Reset));
    for (name, job) in &history.jobs {
        let ended = history.pods_of(Owner::Job).filter(|pod| pod.set == *name && pod.finished);
        let ended: BTreeMap<_, _> = ended.map(|pod| (&pod.uid, pod)).collect();
        for (how, succeeded, counted) in [("succeeded", true, job.succeeded), ("failed", false, job.failed)] {
            let seen: Vec<_> = ended.values().filter(|pod| pod.succeeded == succeeded).collect();
            let missed = counted - seen.len() as i32;
            if missed < 0 || (missed > 0 && !has_gaps) {
                return violation(format!("{name} counts {counted} pods that {how}, and {} did", seen.len()), seen);
            }
        }
        if job.succeeded != job.wanted {
            return violation(
                format!("{name} wants {} completions, and got {}", job.wanted, job.succeeded),
                ended.values(),
            );
        }
    }
    Ok(())
}
