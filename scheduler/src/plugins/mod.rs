//! The built-in plugins, under upstream's names. Their reasons are upstream's too, because tools match them.

mod binder;
mod node_affinity;
mod ports;
mod queueing;
mod resources;
mod spread;
mod taints;
mod unsupported;

pub use binder::DefaultBinder;
pub use node_affinity::NodeAffinity;
pub use ports::NodePorts;
pub use queueing::{PrioritySort, SchedulingGates};
pub use resources::NodeResourcesFit;
pub use spread::PodTopologySpread;
pub use taints::{NodeUnschedulable, TaintToleration};
pub use unsupported::UnsupportedRules;
