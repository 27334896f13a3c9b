//! Whether there is a leader that works. openraft remembers the last one for ever, even when cut off from it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use keelson_proto_peer::Empty;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Member, RETRY_PAUSE};
use crate::raft::{self, Lane, LeaderId};
use crate::status::never_connected;

/// How many election timeouts requests wait for a leader.
const ELECTIONS_AWAITED: u32 = 2;
/// How often a settled state, with a leader or without, is checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leadership {
    Led(LeaderId),
    /// Requests wait.
    Electing,
    /// Requests are refused, so that clients try another member.
    Lost,
}

impl Member {
    pub fn leadership(&self) -> Leadership {
        *self.leadership.borrow()
    }

    pub async fn until(&self, condition: impl FnMut(&Leadership) -> bool) {
        self.leadership.subscribe().wait_for(condition).await.expect("the sender is part of this member");
    }

    /// Waits out an election.
    pub async fn leader(&self) -> Option<LeaderId> {
        loop {
            match self.leadership() {
                Leadership::Led(leader) => return Some(leader),
                Leadership::Electing => self.until(|now| *now != Leadership::Electing).await,
                Leadership::Lost => return None,
            }
        }
    }

    /// This member's time in office, if it leads.
    pub fn leading(&self) -> Option<LeaderId> {
        match self.leadership() {
            Leadership::Led(leader) if leader.node_id == self.id() => Some(leader),
            _ => None,
        }
    }

    pub fn heard_from(&self, leader: LeaderId) {
        // A deposed leader may still call.
        let mut heard = self.heard.lock();
        *heard = (*heard).max(Some((leader, Instant::now())));
    }

    pub(super) fn leader_wait(&self) -> Duration {
        ELECTIONS_AWAITED * self.tuning.election_timeout
    }

    pub(super) async fn track_leadership(self: Arc<Self>) -> anyhow::Result<()> {
        let mut changes = self.raft.server_metrics();
        let (mut last_leader, mut last_led, mut suspected, mut was_alone) = (None, Instant::now(), None, false);
        loop {
            self.inspect(|raft| raft.running_state.clone()).context("Raft has stopped")?;
            let leader = self.inspect(|raft| {
                raft.membership_config.nodes().for_each(|(id, seat)| self.peers.locate(*id, seat));
                self.working_leader(raft)
            });
            // Counting from the check before would skip the wait after this process itself was held up.
            if matches!(self.leadership(), Leadership::Led(_)) {
                last_led = Instant::now();
            }
            let now = match leader {
                Some(leader) => Leadership::Led(leader),
                None if last_led.elapsed() < self.leader_wait() => Leadership::Electing,
                None => Leadership::Lost,
            };
            if leader.is_some() && leader != last_leader {
                last_leader = leader;
                self.metrics.leader_changes.inc();
            }
            if now != self.leadership() {
                self.announce(now).await;
            }
            if let Some(heard) = self.overdue_leader().filter(|heard| Some(*heard) != suspected) {
                suspected = Some(heard);
                tokio::spawn(self.clone().succeed_if_dead(heard));
            }
            // The only member has nobody to hear from or to call, so it needs no clock until another joins.
            let is_alone = self.leading().is_some() && self.inspect(|raft| raft.membership_config.nodes().count() == 1);
            if std::mem::replace(&mut was_alone, is_alone) != is_alone {
                self.raft.runtime_config().tick(!is_alone);
            }
            let pause = async {
                match now {
                    _ if is_alone => self.next_chores().await,
                    Leadership::Electing => sleep(RETRY_PAUSE).await,
                    Leadership::Led(_) | Leadership::Lost => sleep(CHECK_INTERVAL).await,
                }
            };
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = pause => {}
            }
        }
    }

    /// The leader that this member follows and when it was last heard, once two heartbeats are missing.
    fn overdue_leader(&self) -> Option<(LeaderId, Instant)> {
        let overdue = 2 * Duration::from_millis(self.raft.config().heartbeat_interval);
        let follows =
            |leader| self.inspect(|raft| raft.state == ServerState::Follower && raft.vote.leader_id == leader);
        (*self.heard.lock()).filter(|(leader, heard)| heard.elapsed() > overdue && follows(*leader))
    }

    /// A leader whose port is closed is not merely slow, so this member stands as soon as the others may vote.
    async fn succeed_if_dead(self: Arc<Self>, (leader, heard): (LeaderId, Instant)) {
        let ask = async { self.peers.client(leader.node_id, Lane::Control)?.describe(Empty {}).await };
        if !timeout(self.tuning.election_timeout, ask)
            .await
            .is_ok_and(|asked| asked.is_err_and(|status| never_connected(&status)))
        {
            return;
        }
        // One after another, so that they seldom split the vote.
        let turn = self.raft.voter_ids().filter(|voter| *voter != leader.node_id && *voter <= self.id()).count();
        let promised = Duration::from_millis(self.raft.config().election_timeout_max);
        sleep_until(heard + promised + self.tuning.election_timeout / 25 * turn as u32).await;
        if self.overdue_leader() == Some((leader, heard)) && !self.closing.is_cancelled() {
            self.raft.trigger().elect(true).await.ok();
        }
    }

    fn working_leader(&self, raft: &raft::Metrics) -> Option<LeaderId> {
        let leader = raft.vote.leader_id;
        let silence = if raft.state != ServerState::Leader {
            self.heard.lock().filter(|(heard, _)| *heard == leader)?.1.elapsed()
        } else if raft.membership_config.voter_ids().eq([self.id()]) {
            Duration::ZERO
        } else {
            raft.last_quorum_acked?.elapsed()
        };
        (raft.vote.committed && silence < self.tuning.election_timeout).then_some(leader)
    }

    async fn announce(&self, now: Leadership) {
        let leads = matches!(now, Leadership::Led(leader) if leader.node_id == self.id());
        if leads {
            self.restart_lease_clock().await;
        }
        self.leadership.send_replace(now);
        self.metrics.has_leader.set(matches!(now, Leadership::Led(_)).into());
        self.metrics.is_leader.set(leads.into());
        match now {
            Leadership::Led(leader) if leads => tracing::info!(term = leader.term, "leading"),
            Leadership::Led(leader) => tracing::info!(term = leader.term, "following {:x}", leader.node_id),
            Leadership::Electing => tracing::info!("waiting for a leader"),
            Leadership::Lost => tracing::warn!("no leader: this member cannot reach a quorum"),
        }
    }

    /// The other members that this leader is in touch with, and how many entries each lacks.
    pub(super) fn followers(&self) -> Vec<(u64, u64)> {
        self.inspect(|raft| {
            let lag = |(id, matched): (&u64, &Option<raft::LogId>)| {
                let heard = (*raft.heartbeat.as_ref()?.get(id)?)?;
                let in_touch = *id != self.id() && heard.elapsed() < self.tuning.election_timeout;
                in_touch.then_some((*id, raft.last_log_index?.saturating_sub((*matched)?.index)))
            };
            raft.replication.iter().flatten().filter_map(lag).collect()
        })
    }

    /// The voters that could take over from this leader, the least behind first.
    pub fn successors(&self) -> Vec<u64> {
        let mut followers = self.followers();
        followers.sort_by_key(|(_, lag)| *lag);
        followers.into_iter().map(|(id, _)| id).filter(|id| self.raft.voter_ids().any(|voter| voter == *id)).collect()
    }

    /// Returns whether another member leads in the end.
    pub async fn transfer_to(&self, successor: u64) -> bool {
        let succeeded = self.until(|now| matches!(now, Leadership::Led(leader) if leader.node_id != self.id()));
        self.raft.trigger().transfer_leader(successor).await.is_ok()
            && timeout(self.tuning.election_timeout * 2, succeeded).await.is_ok()
    }

    /// Stops standing for election and, as the leader, passes the office on.
    pub async fn step_down(&self) {
        self.raft.runtime_config().elect(false);
        if let Some(&successor) = self.successors().first()
            && !self.transfer_to(successor).await
        {
            tracing::warn!("member {successor:x} did not take over");
        }
    }
}
