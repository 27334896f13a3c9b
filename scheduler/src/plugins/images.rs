use std::borrow::Cow;

use crate::{Cluster, MAX_SCORE, NodeInfo, Plugin, PodInfo, Reuse, Score, score};

/// Fewer bytes than this are not worth a preference, and more than the other for each container earn nothing more.
const LEAST_BYTES: f64 = (23 << 20) as f64;
const MOST_BYTES: f64 = (1000 << 20) as f64;

/// Prefers the nodes that already hold the pod's images.
pub struct ImageLocality;

impl Plugin for ImageLocality {
    fn pre_score<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster, _: &[&NodeInfo]) -> Option<Score<'a>> {
        let images = held_somewhere(pod, cluster)?;
        let most = MOST_BYTES * (pod.pod.spec.init_containers.len() + pod.pod.spec.containers.len()) as f64;
        score(move |node| {
            let bytes = images.iter().filter_map(|(name, share)| Some(*node.images.get(&**name)? as f64 * share));
            (MAX_SCORE as f64 * (bytes.sum::<f64>() - LEAST_BYTES) / (most - LEAST_BYTES)) as i64
        })
    }

    fn reuse<'a>(&'a self, pod: &'a PodInfo, cluster: &'a Cluster) -> Reuse<'a> {
        if held_somewhere(pod, cluster).is_none() {
            return Reuse::PerNode;
        }
        let names = Vec::from_iter(names(pod));
        Reuse::alike((), move |node| Vec::from_iter(names.iter().map(|name| node.images.get(&**name).copied())))
    }
}

/// Each image with the share of the nodes that hold it. A rare one counts for less, or its node would draw all pods.
fn held_somewhere<'a>(pod: &'a PodInfo, cluster: &Cluster) -> Option<Vec<(Cow<'a, str>, f64)>> {
    let counted = names(pod).map(|name| (cluster.nodes_with_image(&name), name)).filter(|(nodes, _)| *nodes > 0);
    let images = Vec::from_iter(counted.map(|(nodes, name)| (name, nodes as f64 / cluster.nodes().len() as f64)));
    (!images.is_empty()).then_some(images)
}

/// As nodes list them, which is always with a tag or a digest.
fn names(pod: &PodInfo) -> impl Iterator<Item = Cow<'_, str>> {
    pod.pod.spec.init_containers.iter().chain(&pod.pod.spec.containers).map(|container| {
        let image = &container.image;
        if image.rfind(':') > image.rfind('/') { image.into() } else { format!("{image}:latest").into() }
    })
}
