//! Steady writes, of which none that was acknowledged may be lost, and none refused for its credential.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use keelson_e2e::{Host, Run, Site, eventually, eventually_is};
use parking_lot::Mutex;

use super::kubectl;

const PAUSE: Duration = Duration::from_millis(300);
const BAD_CREDENTIAL: [&str; 4] = ["x509", "tls:", "Unauthorized", "logged in"];

/// It stops when it is dropped.
pub struct Writer<'scope> {
    running: Sender<()>,
    thread: ScopedJoinHandle<'scope, ()>,
    acknowledged: Arc<Mutex<Vec<String>>>,
}

impl<'scope> Writer<'scope> {
    pub fn start(scope: &'scope Scope<'scope, '_>, site: &'scope Site, planes: [&'scope Host; 2]) -> Self {
        let ((running, stop), acknowledged) = (mpsc::channel(), Arc::<Mutex<Vec<_>>>::default());
        let noted = acknowledged.clone();
        let thread = scope.spawn(move || {
            let turns =
                planes.iter().cycle().take_while(|_| stop.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout));
            for (number, plane) in turns.enumerate() {
                match kubectl(site, plane, &format!("create configmap write-{number} -o name")).attempt() {
                    Ok(name) => noted.lock().push(name),
                    Err(error) => assert!(!BAD_CREDENTIAL.iter().any(|sign| error.contains(sign)), "{error}"),
                }
            }
        });
        Self { running, thread, acknowledged }
    }

    /// Does `work`, and sees that writes are still taken after it.
    pub fn through<T>(&self, work: impl FnOnce() -> T) -> T {
        let (outcome, count) = (work(), self.acknowledged.lock().len());
        eventually_is(true, || Ok(self.acknowledged.lock().len() > count || self.thread.is_finished()));
        outcome
    }

    pub fn finish(self) -> Vec<String> {
        drop(self.running);
        self.thread.join().unwrap();
        self.acknowledged.lock().clone()
    }
}

pub fn check_kept(site: &Site, plane: &Host, acknowledged: &[String]) {
    let kept = eventually(|| kubectl(site, plane, "get configmaps -o name").attempt());
    let lost = Vec::from_iter(acknowledged.iter().filter(|name| !kept.lines().any(|line| line == *name)));
    assert!(lost.is_empty(), "{lost:?} of {} are lost", acknowledged.len());
}
