//! The Kubernetes API's types, their two encodings, and the rules that every program shares about them.
//!
//! The tables in `types/` give a struct and a [`schema::Schema`] for each type. The JSON and protobuf codecs are written
//! once, over [`reflect`], so no kind can drop a field. This crate does no I/O and knows no component.
//!
//! How a table's type looks in Rust: `*Struct` is `Option<Box<_>>`, any other `*T` and every time is `Option<_>`, and
//! the fields of an inline struct stand in its parent. `apiVersion` and `kind` are not fields: the codecs add them.

pub mod credential;
pub mod cron;
pub mod fence;
mod generated;
mod job;
pub mod json;
mod message;
mod metadata;
pub mod names;
pub mod placement;
pub mod pod;
pub mod protobuf;
pub mod quota;
pub mod reflect;
mod scalar;
pub mod schema;
mod selector;
mod service;
pub mod sizing;
pub mod volume;
pub mod wire;
pub mod yaml;

pub use job::Indexes;
pub use message::{DecodeError, Message, Object, Resource, ResourceType};
pub use scalar::{Bytes, IntOrString, MicroTime, Quantity, QuantityError, RawJson, Time};
pub use selector::{Operator, Requirement, Selector, SelectorError};

include!(concat!(env!("OUT_DIR"), "/types.rs"));
