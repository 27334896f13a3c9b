//! The built-in plugins, under upstream's names. Their reasons are upstream's too, because tools match them.

mod allocation;
mod binder;
mod images;
mod node_affinity;
mod pod_affinity;
mod ports;
mod preemption;
mod queueing;
mod resources;
mod spread;
mod taints;
mod unsupported;
mod volumes;

pub use allocation::NodeResourcesBalancedAllocation;
pub use binder::DefaultBinder;
pub use images::ImageLocality;
pub use node_affinity::{NodeAffinity, NodeName};
pub use pod_affinity::InterPodAffinity;
pub use ports::NodePorts;
pub use preemption::DefaultPreemption;
pub use queueing::{PrioritySort, SchedulingGates};
pub use resources::NodeResourcesFit;
pub use spread::PodTopologySpread;
pub use taints::{NodeUnschedulable, TaintToleration};
pub use unsupported::UnsupportedRules;
pub use volumes::{NodeVolumeLimits, VolumeBinding, VolumeRestrictions, VolumeZone};
