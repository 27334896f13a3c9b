use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Until when this process may write as the leader. Clones share it.
///
/// Each write compares it with the clock, because after a pause of the whole process a worker may run before the
/// election has seen its deadline pass.
#[derive(Clone, Default)]
pub struct Mandate(Arc<Mutex<Option<Instant>>>);

impl Mandate {
    pub fn holds(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }

    pub(super) fn extend_to(&self, end: Instant) {
        *self.0.lock() = Some(end);
    }

    pub(super) fn revoke(&self) {
        *self.0.lock() = None;
    }
}
