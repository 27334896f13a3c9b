//! How a patch changes an object, and who owns which field afterwards.
//!
//! Every rule comes from a [`Shape`], so none is written for a kind. These are pure functions of JSON values.

mod apply;
mod compare;
mod fields;
mod operations;
mod owners;
mod shape;
mod strategic;

pub use fields::FieldSet;
pub use operations::{OperationError, Operations, depth_of};
pub use owners::{ApplyError, Conflict, Owners, Writer};
pub use shape::{Outline, Shape};
pub use strategic::{PatchError, strategic_merge};
