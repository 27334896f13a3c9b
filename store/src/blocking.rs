//! The one way to wait for the disk.

/// Does work that may take long, while the runtime's other tasks go on in another thread.
#[cfg(not(test))]
pub async fn blocking<T>(work: impl FnOnce() -> T) -> T {
    tokio::task::block_in_place(work)
}

#[cfg(test)]
pub use crate::simulation::blocking;
