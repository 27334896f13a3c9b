//! Adding, promoting, moving and removing members.
//!
//! Every new member starts as a learner, so that one which never comes up cannot cost the quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::bail;
use keelson_proto_peer::member_change::Kind;
use keelson_proto_peer::{self as wire, Description, Empty, MemberChange, Seat};
use openraft::errors::{ClientWriteError, RaftError};
use openraft::{ChangeMembers, LogIdOptionExt, Precondition};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{Leadership, Member};
use crate::raft::{Lane, LogId, Membership, PeerClient, Types, Wire};
use crate::status::{failed, not_leading, stopped};

/// A learner that lacks no more entries than this may vote.
const CAUGHT_UP_ENTRIES: u64 = 100;
/// Voters and learners together.
const MAX_MEMBERS: usize = 16;

type Step = ChangeMembers<u64, Seat>;

impl Member {
    /// Returns the membership after the change.
    pub async fn change_members(&self, change: MemberChange) -> Result<wire::Membership, Status> {
        let there = |mut leader: PeerClient| {
            let change = change.clone();
            async move { leader.change_members(change).await }
        };
        self.ask_leader(|| self.change_members_as_leader(change.clone()), there).await
    }

    pub async fn change_members_as_leader(&self, change: MemberChange) -> Result<wire::Membership, Status> {
        // A new leader has not heard from its followers yet, and would take them for dead.
        self.read_index().await?;
        let current = self.inspect(|raft| raft.membership_config.clone());
        // A leader that has been removed stays in office for a moment.
        if !current.voter_ids().any(|voter| voter == self.id()) {
            return Err(not_leading());
        }
        let lags = self.followers().into_iter().chain([(self.id(), 0)]).collect();
        let step = plan(current.membership(), &change, &lags)?;
        let unchanged = still(current.log_id());
        // It takes two entries, and goes on if the caller leaves.
        let raft = self.raft.clone();
        match tokio::spawn(async move { raft.change_membership_if(step, false, unchanged).await }).await {
            Ok(Ok(done)) => {
                tracing::info!("changed member {:x}: {:?}", change.member, change.kind);
                Ok(done.membership.unwrap_or_default().to_wire())
            }
            Ok(Err(RaftError::APIError(ClientWriteError::LogEntryDiscarded(_)))) => Err(crate::status::timed_out()),
            // Leadership has moved, or another change is under way.
            Ok(Err(RaftError::APIError(_))) => Err(not_leading()),
            Ok(Err(RaftError::Fatal(_))) | Err(_) => Err(stopped()),
        }
    }

    pub async fn describe(&self) -> Result<Description, Status> {
        let store = self.state.read().await;
        let applied = Some(store.disk().applied().map_err(failed)?);
        Ok(Description { cluster: self.identity.cluster, applied, profiles: store.profiles().to_vec() })
    }

    /// As the leader, finishes a change that an earlier one left half done, and gives votes to learners that want one.
    pub(super) async fn tend_membership(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            self.next_chores().await;
            let Some(office) = self.leading() else { continue };
            let stored = self.inspect(|raft| raft.membership_config.clone());
            let (current, inherited) = (stored.membership(), stored.log_id().is_some_and(|id| id.leader_id < office));
            // What fails here is tried again in the next round.
            if inherited && current.get_joint_config().len() > 1 {
                let finish = Step::AddVoterIds(BTreeSet::new());
                self.raft.change_membership_if(finish, false, still(stored.log_id())).await.ok();
            }
            for member in current.learner_ids().filter(|id| current.get_node(id).is_some_and(|seat| seat.wants_vote)) {
                self.change_members_as_leader(MemberChange { member, kind: Some(Kind::Promote(Empty {})) }).await.ok();
            }
        }
    }

    /// A removed member gets no more entries, perhaps not even the one that removes it. So one without a leader asks.
    pub(super) async fn notice_removal(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            self.until(|now| *now == Leadership::Lost).await;
            let known = self.inspect(|raft| raft.membership_config.clone());
            for (id, _) in known.nodes().filter(|(id, _)| **id != self.id()) {
                let ask = async { self.peers.client(*id, Lane::Control)?.describe(Empty {}).await };
                let Ok(Ok(answer)) = timeout(self.tuning.election_timeout, ask).await else { continue };
                let Description { cluster, applied, .. } = answer.into_inner();
                let applied = applied.unwrap_or_default();
                if cluster != self.identity.cluster {
                    tracing::warn!("member {id:x} has been replaced by one of another cluster, {cluster:x}");
                } else if applied.membership_id.map(|id| id.index) >= known.log_id().index()
                    && applied.membership.is_some_and(|theirs| !theirs.seats.contains_key(&self.id()))
                {
                    bail!("this member has been removed from its cluster; its data folder is of no more use");
                }
            }
            sleep(self.leader_wait()).await;
        }
    }
}

/// The condition that the membership has not changed since this entry.
fn still(entry: &Option<LogId>) -> [Precondition<Types>; 1] {
    [Precondition::LastMembershipLogId { last_membership_log_id: *entry }]
}

/// `lags` holds the members that the leader is in touch with, and how many entries each lacks.
fn plan(current: &Membership, change: &MemberChange, lags: &BTreeMap<u64, u64>) -> Result<Step, Status> {
    let refuse = |why: &str| Err(Status::failed_precondition(format!("etcdserver: {why}")));
    let id = change.member;
    let is_voter = current.voter_ids().any(|voter| voter == id);
    let is_taken = |url: &str| current.nodes().any(|(other, seat)| *other != id && seat.peer_url == url);
    match (&change.kind, current.get_node(&id)) {
        (None, _) => Err(Status::unimplemented("the leader does not know this change")),
        (Some(Kind::Add(Seat { peer_url: url, .. }) | Kind::MoveTo(url)), _) if is_taken(url) => {
            refuse("Peer URLs already exists")
        }
        (Some(Kind::Add(_)), None) if current.nodes().count() >= MAX_MEMBERS => refuse("too many members in cluster"),
        (Some(Kind::Add(seat)), _) => Ok(Step::AddNodes([(id, seat.clone())].into())),
        (_, None) => Err(Status::not_found("etcdserver: member not found")),
        (Some(Kind::MoveTo(url)), Some(seat)) => {
            Ok(Step::SetNodes([(id, Seat { peer_url: url.clone(), ..*seat })].into()))
        }
        (Some(Kind::Promote(_)), _) if is_voter => refuse("can only promote a learner member"),
        (Some(Kind::Promote(_)), _) if lags.get(&id).is_none_or(|lag| *lag > CAUGHT_UP_ENTRIES) => {
            refuse("can only promote a learner member which is in sync with leader")
        }
        (Some(Kind::Promote(_)), _) => Ok(Step::AddVoterIds([id].into())),
        (Some(Kind::Remove(_)), _) if !is_voter => Ok(Step::RemoveNodes([id].into())),
        (Some(Kind::Remove(_)), _) => {
            let remaining: Vec<_> = current.voter_ids().filter(|voter| *voter != id).collect();
            if remaining.iter().filter(|voter| lags.contains_key(voter)).count() <= remaining.len() / 2 {
                return refuse("re-configuration failed due to not enough started members");
            }
            Ok(Step::RemoveVoters([id].into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(url: &str) -> Seat {
        Seat { peer_url: url.into(), wants_vote: false }
    }

    #[test]
    fn no_change_may_cost_the_quorum() {
        // Voter 3 is down. Learner 4 has caught up, and learner 5 has not.
        let seats: BTreeMap<_, _> = (1..=5).map(|id| (id, seat(&format!("url-{id}")))).collect();
        let current = Membership::new(vec![[1, 2, 3].into()], seats).unwrap();
        let lags = [(1, 0), (2, 0), (4, 1), (5, 9000)].into();
        let (promote, remove) = (|| Kind::Promote(Empty {}), || Kind::Remove(Empty {}));
        let cases = [
            (3, remove(), Ok(Step::RemoveVoters([3].into()))),
            (2, remove(), Err("not enough started members")),
            (5, remove(), Ok(Step::RemoveNodes([5].into()))),
            (9, remove(), Err("member not found")),
            (4, promote(), Ok(Step::AddVoterIds([4].into()))),
            (5, promote(), Err("in sync with leader")),
            (1, promote(), Err("can only promote a learner member")),
            (9, Kind::Add(seat("new")), Ok(Step::AddNodes([(9, seat("new"))].into()))),
            (9, Kind::Add(seat("url-1")), Err("Peer URLs already exists")),
            (2, Kind::MoveTo("url-1".into()), Err("Peer URLs already exists")),
            (2, Kind::MoveTo("new".into()), Ok(Step::SetNodes([(2, seat("new"))].into()))),
        ];
        for (member, kind, expected) in cases {
            let change = MemberChange { member, kind: Some(kind) };
            match (plan(&current, &change, &lags), expected) {
                (Ok(step), Ok(expected)) => assert_eq!(step, expected),
                (Err(status), Err(expected)) => assert!(status.message().ends_with(expected), "{status}"),
                (got, _) => panic!("{change:?} gave {got:?}"),
            }
        }
    }
}
