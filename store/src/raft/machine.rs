//! The state as openraft sees it. The state is on disk already, so it is its own snapshot.

use std::io;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use keelson_proto_peer::Applied;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};

use super::{LogId, Membership, Types, Wire};
use crate::state::State;
use crate::storage::{Dump, Generation};

/// Readers get a turn after so many entries.
const ENTRIES_AT_ONCE: usize = 16;

/// What a snapshot holds.
pub enum Image {
    /// Ours, to be sent.
    Outgoing(Dump),
    /// The leader's, on our disk but not in use yet.
    Received(Generation),
}

#[derive(Clone)]
pub struct Machine(pub Arc<State>);

fn meta_of(applied: &Applied) -> io::Result<SnapshotMetaOf<Types>> {
    let membership = Option::<Membership>::from_wire(applied.membership.clone())?.unwrap_or_default();
    let last_membership = StoredMembership::new(Wire::from_wire(applied.membership_id)?, membership);
    Ok(SnapshotMeta { last_log_id: Wire::from_wire(applied.last)?, last_membership })
}

pub fn snapshot_of(image: Image) -> io::Result<SnapshotOf<Types, Image>> {
    let meta = match &image {
        Image::Outgoing(dump) => meta_of(&dump.applied)?,
        Image::Received(generation) => meta_of(&generation.applied()?)?,
    };
    Ok(Snapshot { meta, snapshot: image })
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Image>> {
        snapshot_of(Image::Outgoing(self.0.dump().await?))
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = meta_of(&self.0.read().await.disk().applied()?)?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut groups = entries.ready_chunks(ENTRIES_AT_ONCE);
        while let Some(group) = groups.next().await {
            let (entries, responders): (Vec<_>, Vec<_>) = group.into_iter().collect::<io::Result<_>>()?;
            self.0.apply(entries).await?;
            responders.into_iter().flatten().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, image: Image) -> io::Result<()> {
        match image {
            Image::Received(generation) => self.0.replace(generation).await,
            Image::Outgoing(_) => Err(io::Error::other("a member cannot install its own snapshot")),
        }
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Image>>> {
        Ok(Some(self.build_snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
