//! What each rule says of a pod on each node.

use std::fmt;
use std::io::Write;

use keelson_client::Key;
use tabwriter::TabWriter;

use crate::cycle::{self, Search};
use crate::framework::Point;
use crate::{Cluster, NodeInfo, Nomination, Obstacle, PodInfo, Profile, Refusal};

#[derive(Debug)]
pub struct Explanation {
    /// What holds the pod back before any node is looked at.
    pub held_back: Vec<(&'static str, Refusal)>,
    /// The nodes that fit, the best first, and then the others, the nearest to fitting first.
    pub nodes: Vec<Verdict>,
    /// The pods that would be deleted to make room, where no node fits.
    pub preemption: Option<Nomination>,
}

#[derive(Debug)]
pub struct Verdict {
    pub node: String,
    /// Each with its plugin's name. Empty if the pod fits.
    pub obstacles: Vec<(&'static str, Obstacle)>,
    /// Weighted. The same plugins in the same order for each node that fits.
    pub scores: Vec<(&'static str, i64)>,
}

impl Verdict {
    pub fn total(&self) -> i64 {
        self.scores.iter().map(|(_, score)| score).sum()
    }

    fn distance(&self) -> f64 {
        self.obstacles.iter().map(|(_, obstacle)| obstacle.size).sum()
    }
}

impl Explanation {
    pub(crate) fn new(profile: &Profile, pod: &PodInfo, cluster: &mut Cluster) -> Self {
        let gates = profile.plugins(Point::PreEnqueue);
        let held_back = gates.filter_map(|plugin| Some((plugin.name(), plugin.pre_enqueue(pod).err()?))).collect();
        let preemption = Search::default().choose(profile, pod, cluster, None).err().and_then(|mut diagnosis| {
            cycle::make_room(profile, pod, cluster, &mut diagnosis);
            diagnosis.nomination
        });
        let mut nodes = judge(profile, pod, cluster);
        let (fitting, verdicts): (Vec<&NodeInfo>, Vec<&mut Verdict>) =
            cluster.nodes().iter().zip(&mut nodes).filter(|(_, verdict)| verdict.obstacles.is_empty()).unzip();
        let scores = Vec::from_iter(cycle::scores(profile, pod, cluster, &fitting));
        for (index, verdict) in verdicts.into_iter().enumerate() {
            verdict.scores = scores.iter().map(|(member, scores)| (member.plugin.name(), scores[index])).collect();
        }
        let tie = |verdict: &Verdict| (-verdict.total(), cluster.node(&verdict.node).map(|node| node.pods.len()));
        nodes.sort_by(|a, b| a.distance().total_cmp(&b.distance()).then_with(|| tie(a).cmp(&tie(b))));
        nodes.sort_by_key(|verdict| !verdict.obstacles.is_empty());
        Self { held_back, nodes, preemption }
    }

    /// The node that the pod would get now.
    pub fn best(&self) -> Option<&str> {
        self.nodes.first().filter(|first| first.obstacles.is_empty()).map(|first| first.node.as_str())
    }
}

/// Unlike a cycle, it goes on after a node's first refusal.
fn judge(profile: &Profile, pod: &PodInfo, cluster: &Cluster) -> Vec<Verdict> {
    let filters =
        Vec::from_iter(profile.plugins(Point::Filter).map(|plugin| (plugin, plugin.pre_filter(pod, cluster))));
    let verdict = |node: &NodeInfo| {
        let mut obstacles = Vec::new();
        for (plugin, filter) in &filters {
            let outcome = filter.as_ref().map_err(Refusal::clone).and_then(|it| it.iter().try_for_each(|it| it(node)));
            let Err(refusal) = outcome else { continue };
            let mut found = plugin.explain(pod, node, cluster);
            if found.is_empty() {
                found.push(Obstacle::new(refusal.to_string(), format!("satisfy {}", plugin.name())));
            }
            obstacles.extend(found.into_iter().map(|obstacle| (plugin.name(), obstacle)));
        }
        Verdict { node: node.name.clone(), obstacles, scores: Vec::new() }
    };
    cluster.nodes().iter().map(verdict).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (plugin, refusal) in &self.held_back {
            writeln!(out, "{plugin} holds it back: {refusal}.")?;
        }
        let (fitting, refused) = self.nodes.split_at(self.nodes.partition_point(|it| it.obstacles.is_empty()));
        if let Some(first) = fitting.first() {
            let names: String = first.scores.iter().map(|(name, _)| format!("\t{name}")).collect();
            let rows = fitting.iter().map(|it| {
                let scores: String = it.scores.iter().map(|(_, score)| format!("\t{score}")).collect();
                format!("{}\t{}{scores}", it.node, it.total())
            });
            table(out, &format!("NODE\tSCORE{names}"), rows)?;
        }
        let Some(nearest) = refused.first() else { return Ok(()) };
        let rows = refused.iter().flat_map(|it| it.obstacles.iter().map(move |(plugin, found)| (it, plugin, found)));
        table(
            out,
            "NODE\tREFUSED BY\tBECAUSE",
            rows.map(|(it, plugin, found)| format!("{}\t{plugin}\t{}", it.node, found.detail)),
        )?;
        if fitting.is_empty() {
            let mut remedies = Vec::from_iter(nearest.obstacles.iter().map(|(_, obstacle)| obstacle.remedy.as_str()));
            remedies.dedup();
            writeln!(out, "\nThe smallest change, for {}: {}.", nearest.node, remedies.join("; and "))?;
        }
        if let Some(Nomination { node, victims }) = &self.preemption {
            let victims = Vec::from_iter(victims.iter().map(|victim| Key::of(&*victim.pod).to_string()));
            writeln!(out, "As it is, it preempts {} on {node}.", victims.join(", "))?;
        }
        Ok(())
    }
}

fn table(out: &mut fmt::Formatter<'_>, header: &str, rows: impl Iterator<Item = String>) -> fmt::Result {
    let mut table = TabWriter::new(Vec::new());
    [header.to_owned()].into_iter().chain(rows).try_for_each(|row| writeln!(table, "{row}")).map_err(|_| fmt::Error)?;
    write!(out, "\n{}", String::from_utf8_lossy(&table.into_inner().map_err(|_| fmt::Error)?))
}
