//! What openraft needs from us, apart from the log: types, settings, a state machine and a network.

mod machine;
mod network;
mod wire;

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use keelson_proto_peer::Seat;
use openraft::type_config::alias;
use openraft::{Config, SnapshotPolicy};

pub use machine::{Image, Machine, snapshot_of};
#[cfg(test)]
pub use network::Transport;
pub use network::{ADDRESSEE, Dial, Lane, MAX_PEER_MESSAGE_BYTES, PeerClient, Peers, addressee, dial_with};
pub use wire::{Wire, required};

openraft::declare_raft_types!(pub Types: D = EncodedBatch, R = (), Node = Seat);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = alias::EntryOf<Types>;
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Membership = openraft::Membership<u64, Seat>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Vote = alias::VoteOf<Types>;

/// A [`keelson_proto_peer::Batch`]. It stays encoded from its proposer to the state machine.
#[derive(Clone, Debug)]
pub struct EncodedBatch(pub Bytes);

impl fmt::Display for EncodedBatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

/// Settings under which a follower stands for election within `election_timeout` of its leader's last word.
pub fn config(election_timeout: Duration) -> anyhow::Result<Config> {
    let share = |percent| election_timeout.as_millis() as u64 * percent / 100;
    let config = Config {
        // A follower waits for the maximum, and then for a random time between the two.
        election_timeout_min: share(35),
        election_timeout_max: share(50),
        // Also how long a heartbeat's answer may take, so it is no shorter than it must be.
        heartbeat_interval: share(15),
        enable_pre_vote: Some(true),
        // A leader that restarts gets a new term, which settles the fate of all that was sent to it.
        enable_leader_restore: Some(false),
        backoff: "20ms 40ms ...300ms".into(),
        // Entries differ a thousandfold in size, so the member trims the log by its own measure.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        ..Config::default()
    };
    Ok(config.validate()?)
}
