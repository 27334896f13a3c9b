//! Turns a pod's spec into what the runtime is asked for. Nothing here does I/O.

pub mod container;
pub mod dns;
pub mod env;
pub mod fields;
pub mod resources;
pub mod sandbox;
pub mod security;
pub mod sysctls;
