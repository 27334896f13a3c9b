//! Which nodes are lost, and what follows from that.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::coordination::Lease;
use keelson_api::core::{Node, Taint};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// A node with this label counts for nothing in the brake's majority.
const NO_VOTE: &str = "node.kubernetes.io/exclude-disruption";
const KUBELET_GRACE: Duration = Duration::from_secs(50);
const STARTUP_GRACE: Duration = Duration::from_secs(60);
/// While a node is overdue, the observer checks this often that it can still see.
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Unreported,
    Ready,
    NotReady,
    Unknown,
}

pub fn readiness(node: &Node) -> Readiness {
    match node.status.conditions.iter().find(|found| found.r#type == "Ready").map(|found| &*found.status) {
        None => Readiness::Unreported,
        Some("True") => Readiness::Ready,
        Some("False") => Readiness::NotReady,
        Some(_) => Readiness::Unknown,
    }
}

/// How long a node may be silent. A kubelet renews every 10 s whatever its Lease says, even one left by our agent.
pub fn allowance(node: &Node, lease: Option<&Lease>) -> Duration {
    let seconds = lease.and_then(|lease| u64::try_from(lease.spec.lease_duration_seconds?).ok());
    let asked = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    let least = if readiness(node) == Readiness::Unreported { STARTUP_GRACE } else { KUBELET_GRACE };
    match asked {
        Some(asked) if node.status.node_info.kubelet_version.contains("+keelson") => asked,
        asked => asked.unwrap_or_default().max(least),
    }
}

pub fn is_ours(taint: &Taint) -> bool {
    taint.effect == "NoExecute" && [NOT_READY, UNREACHABLE].contains(&taint.key.as_str())
}

pub struct Observed {
    pub node: Arc<Node>,
    pub allowed: Duration,
    /// Since its last sign of life, or the observer's last outage.
    pub silent: Duration,
}

impl Observed {
    /// It has missed a renewal or two, and is not yet known to be lost.
    pub fn is_overdue(&self) -> bool {
        readiness(&self.node) != Readiness::Unknown && self.silent >= self.allowed / 2
    }

    fn has_expired(&self) -> bool {
        self.silent >= self.allowed
    }

    fn is_down(&self) -> bool {
        readiness(&self.node) != Readiness::Ready || self.has_expired()
    }

    fn next_check(&self) -> Duration {
        match self.allowed.saturating_sub(self.silent) {
            _ if !self.is_overdue() => (self.allowed / 2).saturating_sub(self.silent),
            left if left < CHECK_EVERY * 3 / 2 => left,
            _ => CHECK_EVERY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    MarkUnknown,
    /// Leaves the node with this one of our `NoExecute` taints, or none.
    Taint(Option<&'static str>),
    MarkPodsUnready,
}

#[derive(Default)]
pub struct Plan {
    /// Most nodes are down. The fault is then more likely ours or the network's, and their pods have nowhere to go.
    pub is_braked: bool,
    pub actions: Vec<(Arc<Node>, Action)>,
    /// How soon time alone may change the plan.
    pub again: Option<Duration>,
}

/// `calm` is how long the observer has watched with neither an outage nor the brake.
pub fn plan(nodes: &[Observed], calm: Duration) -> Plan {
    let most = |test: fn(&Observed) -> bool| {
        let voters = || nodes.iter().filter(|seen| !seen.node.metadata.labels.contains_key(NO_VOTE));
        voters().filter(|seen| test(seen)).count() * 2 > voters().count()
    };
    let mut plan = Plan { is_braked: most(Observed::is_down), ..Plan::default() };
    // Nodes that fail together run out one after another, and the first must not be emptied meanwhile.
    let is_held = most(|seen| seen.is_down() || seen.is_overdue());
    for seen in nodes {
        let readiness = readiness(&seen.node);
        // They also return one after another, so the last get their whole allowance once more.
        let may_disrupt = !is_held && calm >= seen.allowed;
        let held: Vec<&str> = seen.node.spec.taints.iter().filter(|it| is_ours(it)).map(|it| &*it.key).collect();
        let due = match readiness {
            Readiness::NotReady => Some(NOT_READY),
            Readiness::Unknown => Some(UNREACHABLE),
            Readiness::Ready | Readiness::Unreported => None,
        };
        let wanted = due.filter(|_| !plan.is_braked && (may_disrupt || !held.is_empty()));

        let mut act = |action| plan.actions.push((seen.node.clone(), action));
        if seen.has_expired() && readiness != Readiness::Unknown {
            act(Action::MarkUnknown);
            continue;
        }
        if held != wanted.as_slice() {
            act(Action::Taint(wanted));
        }
        // An agent that is alive speaks for its pods itself.
        if seen.has_expired() && may_disrupt {
            act(Action::MarkPodsUnready);
        }
        let waits = [
            (readiness != Readiness::Unknown).then(|| seen.next_check()),
            due.and(seen.allowed.checked_sub(calm)),
            due.and(seen.allowed.checked_sub(seen.silent)),
        ];
        plan.again = waits.into_iter().flatten().filter(|wait| !wait.is_zero()).chain(plan.again).min();
    }
    plan
}
