//! The harness of the tests across processes, which are in `tests/e2e`.
//!
//! Tests act as a user does, with `keelson`, `kubectl` and `curl`. They run the programs of the last
//! `cargo build`; `scripts/test` sees to that, and to the tools and the root that labs with nodes need.
//!
//! Invariants:
//! - Each lab has a home of its own and is removed when its test ends, however it ends.
//! - No traffic leaves loopback or the namespaces that a test made.
//! - Tests wait for conditions. [`PATIENCE`] guards against hangs and measures nothing.

mod command;
mod lab;
mod site;

pub use command::{Background, PATIENCE, Run, eventually, eventually_is, send_signal};
pub use lab::{IMAGE, Lab, NEXT_IMAGE, program, script};
pub use site::{Host, Site};
