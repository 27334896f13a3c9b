//! A pod's volumes: made before its first container, kept current while it runs, and unmounted when it has ended.

mod atomic;
mod content;
mod host_path;
mod keeper;
mod kernel;
mod mounts;
mod ownership;
mod persistent;
mod sub_path;
mod token;

pub use content::{fs_group, projection, sources};
pub use keeper::{Keeper, VolumeState};
pub use kernel::unmount_all;
pub use mounts::{devices, is_recursively_read_only, mounts};
pub use token::Tokens;
