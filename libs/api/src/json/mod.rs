//! JSON for every type, as upstream reads and writes it.

mod read;
mod write;

pub use read::{Report, decode, decode_value};
pub use write::{encode, to_value};
