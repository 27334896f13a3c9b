//! Something that is costly to work out from a few kinds, and that every request needs.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Shelf;

#[derive(Default)]
pub struct Derived<T, const N: usize>(Mutex<Option<([i64; N], Arc<T>)>>);

impl<T, const N: usize> Derived<T, N> {
    /// Works it out again if one of the shelves has changed.
    pub fn get(&self, shelves: [&Arc<Shelf>; N], derive: impl FnOnce() -> T) -> Arc<T> {
        let mut latest = self.0.lock();
        let stamp = shelves.map(|shelf| *shelf.changed.borrow());
        latest.take_if(|(known, _)| *known != stamp);
        latest.get_or_insert_with(|| (stamp, derive().into())).1.clone()
    }
}
