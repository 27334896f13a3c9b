//! The node's side of CSI: which drivers it has, and the volumes that they hold for its pods.

mod announce;
mod driver;
mod ledger;
mod publish;
mod registry;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::timeout;

pub use self::announce::announce;
use self::driver::Driver;
use self::ledger::Ledger;
pub use self::publish::{Publication, release};
pub use self::registry::follow;
use crate::folders::Folders;

/// How long one try waits for a driver to register, or for a volume to be attached.
const WAIT_LIMIT: Duration = Duration::from_secs(5);

pub struct Csi {
    drivers: watch::Sender<BTreeMap<String, Arc<Driver>>>,
    pub ledger: Ledger,
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Csi {
    pub fn open(folders: &Folders) -> Result<Self> {
        Ok(Self { drivers: watch::Sender::default(), ledger: Ledger::open(folders)?, turns: Mutex::default() })
    }

    async fn driver(&self, name: &str) -> Result<Arc<Driver>> {
        _ = timeout(WAIT_LIMIT, self.drivers.subscribe().wait_for(|all| all.contains_key(name))).await;
        self.drivers.borrow().get(name).cloned().with_context(|| format!("the CSI driver {name} is not on this node"))
    }

    /// One pod at a time works on a volume, so that none unstages what another has just staged.
    async fn turn(&self, handle: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut all = self.turns.lock();
            all.retain(|_, turn| turn.strong_count() > 0);
            let turn = all.get(handle).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(handle.to_owned(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}
