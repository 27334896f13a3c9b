//! The rules that follow from a pod's claims. A pod without any costs them nothing.

mod binding;
mod choice;
mod limits;

pub use self::binding::VolumeBinding;
pub use self::limits::{NodeVolumeLimits, VolumeRestrictions, VolumeZone};
use crate::{PodInfo, Reuse};

/// Replicas have claims of their own, so one's verdicts say nothing of the next one's.
fn reuse<'a>(pod: &PodInfo) -> Reuse<'a> {
    if pod.claims.is_empty() { Reuse::PerNode } else { Reuse::Never }
}
