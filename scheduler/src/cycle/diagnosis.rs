use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use crate::framework::{Member, PluginSet};
use crate::{Nomination, Refusal};

/// How many nodes each reason ruled out.
pub type Reasons = BTreeMap<Cow<'static, str>, usize>;

/// Why no node fits. It prints as the message that users know from upstream.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    pub nodes: usize,
    pub reasons: Reasons,
    /// The positions of the nodes that might fit if pods left them.
    pub hopeful: Vec<usize>,
    /// Where room is being made for the pod.
    pub nomination: Option<Nomination>,
    /// Why the PostFilter plugins made none.
    pub remarks: Vec<String>,
    pub(crate) refused_by: PluginSet,
}

impl Diagnosis {
    pub(crate) fn note(&mut self, member: &Member, refusal: Refusal, nodes: usize) {
        self.refused_by |= member.bit;
        refusal.count(&mut self.reasons, nodes);
    }
}

impl Refusal {
    pub(crate) fn count(self, reasons: &mut Reasons, nodes: usize) {
        if nodes > 0 {
            self.reasons.into_iter().for_each(|reason| *reasons.entry(reason).or_default() += nodes);
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return out.write_str("no nodes available to schedule pods");
        }
        let mut counted: Vec<String> = self.reasons.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        counted.sort();
        write!(out, "0/{} nodes are available: {}.", self.nodes, counted.join(", "))?;
        self.remarks.iter().try_for_each(|remark| write!(out, " {remark}"))
    }
}
