//! Custom resources. A CustomResourceDefinition is a kind like any other, and each of its versions gives one more
//! [`keelson_kinds::Kind`], so the server's verbs serve them unchanged. Nothing here does I/O.

mod definition;
mod intern;
mod object;
mod path;
mod publish;
mod scale;
mod schema;
mod version;

pub use definition::{CLEANUP, definitions, has_condition, set_condition, settle_names};
pub use object::{Custom, raw};
pub use version::Version;

/// How deep a custom object, and a schema, may nest. It leaves the room that `managedFields` needs within JSON's limit.
const MAX_DEPTH: usize = 100;
