//! The two ways to wait for the disk.

use std::io;

/// Does work that may take long, while the runtime's other tasks go on in another thread.
#[cfg(not(test))]
pub async fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

#[cfg(test)]
pub use crate::simulation::blocking;

/// For work that comes in quick succession. Each [`blocking`] wakes a thread and does not wait for it, so on a busy
/// machine a loop of them starts threads by the dozen, and each keeps megabytes of the allocator's.
pub async fn offloaded<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    if cfg!(test) { blocking(work).await } else { tokio::task::spawn_blocking(work).await? }
}
