//! JSON for every type, as upstream reads and writes it.

mod loose;
mod read;
mod write;

pub use loose::Document;
pub use read::{Report, decode, decode_value};
pub use write::{encode, to_value};
