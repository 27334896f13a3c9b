//! Pods that wait for room which is being made for them.
//!
//! A nominee counts against its node in the cycles of pods that do not outrank it. It is in the cluster just for those.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::{Cluster, Nomination, PodInfo, Standing};

pub struct Nominee {
    pub pod: Arc<PodInfo>,
    pub node: String,
    /// Their UIDs.
    victims: Vec<String>,
}

impl Nominee {
    pub fn new(pod: &PodInfo, Nomination { node, victims }: &Nomination) -> Self {
        let victims = victims.iter().map(|victim| victim.uid().to_owned()).collect();
        let mut pod = PodInfo::new(pod.pod.clone());
        pod.standing = Standing::Nominated;
        Self { pod: Arc::new(pod), node: node.clone(), victims }
    }

    /// Whether room is still on its way, so that more victims would be too many.
    pub fn awaits_victims(&self, cluster: &Cluster) -> bool {
        let is_going =
            |pod: &Arc<PodInfo>| pod.standing == Standing::Leaving || self.victims.iter().any(|uid| uid == pod.uid());
        cluster.node(&self.node).is_some_and(|node| node.below(&self.pod).any(is_going))
    }
}

#[derive(Default)]
pub struct Nominees {
    by_uid: HashMap<String, Nominee>,
    by_priority: BTreeSet<(i32, String)>,
    by_node: BTreeSet<(String, String)>,
    /// Those of this priority or more are in the cluster.
    floor: i32,
}

impl Nominees {
    pub fn get(&self, uid: &str) -> Option<&Nominee> {
        self.by_uid.get(uid)
    }

    pub fn on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Nominee> {
        let from_there = self.by_node.range((node.to_owned(), String::new())..);
        from_there.take_while(move |(name, _)| name == node).map(|(_, uid)| &self.by_uid[uid])
    }

    /// Makes the cluster what a pod of this priority is to see.
    pub fn show_to(&mut self, priority: i32, cluster: &mut Cluster) {
        let between = (priority.min(self.floor), String::new())..(priority.max(self.floor), String::new());
        for nominee in self.by_priority.range(between).map(|(_, uid)| &self.by_uid[uid]) {
            if priority < self.floor {
                cluster.place(nominee.pod.clone(), &nominee.node);
            } else {
                cluster.remove_pod(nominee.pod.uid());
            }
        }
        self.floor = priority;
    }

    pub fn insert(&mut self, nominee: Nominee, cluster: &mut Cluster) {
        let (uid, priority) = (nominee.pod.uid().to_owned(), nominee.pod.priority());
        if priority >= self.floor {
            cluster.place(nominee.pod.clone(), &nominee.node);
        }
        self.by_priority.insert((priority, uid.clone()));
        self.by_node.insert((nominee.node.clone(), uid.clone()));
        self.by_uid.insert(uid, nominee);
    }

    pub fn take(&mut self, uid: &str, cluster: &mut Cluster) -> Option<Nominee> {
        let (uid, nominee) = self.by_uid.remove_entry(uid)?;
        cluster.remove_pod(&uid);
        self.by_priority.remove(&(nominee.pod.priority(), uid.clone()));
        self.by_node.remove(&(nominee.node.clone(), uid));
        Some(nominee)
    }
}
