//! The time of leases. The leader keeps it in memory; only grants and revocations go through the log.

use std::sync::Arc;

use keelson_proto_peer::command::Kind;
use keelson_proto_peer::{LeaseTimeRequest, LeaseTimeResponse};
use keelson_store_core::LeaseClock;
use tonic::Status;

use super::Member;
use crate::raft::PeerClient;
use crate::state::now;
use crate::status::not_leading;

/// More wait for the next round.
const EXPIRIES_AT_ONCE: usize = 2000;

impl Member {
    pub async fn lease_time(&self, request: LeaseTimeRequest) -> Result<LeaseTimeResponse, Status> {
        let there = |mut leader: PeerClient| async move { leader.lease_time(request).await };
        self.ask_leader(|| self.lease_time_as_leader(request), there).await
    }

    pub async fn lease_time_as_leader(&self, request: LeaseTimeRequest) -> Result<LeaseTimeResponse, Status> {
        // Until this member knows that it leads, its clock has not been restarted.
        let office = self.leading().ok_or_else(not_leading)?;
        // A deposed leader must promise no time, and a new one may not have applied the grant yet.
        self.applied(self.read_index().await?).await;
        if self.leading() != Some(office) {
            return Err(not_leading());
        }
        let (mut clock, now) = (self.state.lease_clock.lock(), now());
        if request.renew {
            clock.renew(request.id, now);
        }
        let (granted, left) = clock.time(request.id, now).unwrap_or_default();
        Ok(LeaseTimeResponse { granted, left })
    }

    /// No lease could be renewed here while this member did not lead.
    pub(super) async fn restart_lease_clock(&self) {
        let store = self.state.read().await;
        *self.state.lease_clock.lock() = LeaseClock::new(store.leases(), now());
    }

    pub(super) async fn expire_leases(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            self.next_chores().await;
            let Some(office) = self.leading() else { continue };
            let expired: Vec<_> = self.state.lease_clock.lock().expired(now()).take(EXPIRIES_AT_ONCE).collect();
            if !expired.is_empty() {
                self.decree(office, expired.into_iter().map(Kind::Revoke)).await;
            }
        }
    }
}
