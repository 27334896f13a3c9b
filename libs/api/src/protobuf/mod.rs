//! Protobuf for every type. The bytes are upstream's: every field that is not absent, in the order of their numbers.

mod read;
mod write;

pub(crate) use read::Fields;
pub use read::decode;
pub use write::encode;
pub(crate) use write::{message, put_bytes, put_header};
