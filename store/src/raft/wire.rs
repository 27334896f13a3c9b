//! openraft's types to and from our protobuf messages, so that no stored format depends on its version.

use std::io;

use keelson_proto_peer::append_response::Result as Verdict;
use keelson_proto_peer::entry::Payload;
use keelson_proto_peer::{self as wire, Empty};
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse};

use super::{EncodedBatch, Entry, LeaderId, LogId, Membership, Types, Vote};

pub trait Wire: Sized {
    type Message;

    fn to_wire(&self) -> Self::Message;

    fn from_wire(message: Self::Message) -> io::Result<Self>;
}

/// Decodes a field that must be there.
pub fn required<T: Wire>(field: Option<T::Message>) -> io::Result<T> {
    T::from_wire(field.ok_or_else(incomplete)?)
}

fn incomplete() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a Raft message lacks a field")
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn to_wire(&self) -> Self::Message {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        message.map(T::from_wire).transpose()
    }
}

impl Wire for LeaderId {
    type Message = wire::LeaderId;

    fn to_wire(&self) -> Self::Message {
        wire::LeaderId { term: self.term, member: self.node_id }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self { term: message.term, node_id: message.member })
    }
}

impl Wire for Vote {
    type Message = wire::Vote;

    fn to_wire(&self) -> Self::Message {
        wire::Vote { leader: Some(self.leader_id.to_wire()), committed: self.committed }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self { leader_id: required(message.leader)?, committed: message.committed })
    }
}

impl Wire for LogId {
    type Message = wire::LogId;

    fn to_wire(&self) -> Self::Message {
        wire::LogId { leader: Some(self.leader_id.to_wire()), index: self.index }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self::new(required(message.leader)?, message.index))
    }
}

impl Wire for Membership {
    type Message = wire::Membership;

    fn to_wire(&self) -> Self::Message {
        let sets = self.get_joint_config().iter();
        wire::Membership {
            voters: sets.map(|set| wire::Voters { members: set.iter().copied().collect() }).collect(),
            seats: self.nodes().map(|(id, seat)| (*id, seat.clone())).collect(),
        }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        let voters = message.voters.into_iter().map(|set| set.members.into_iter().collect()).collect();
        Self::new(voters, message.seats).map_err(io::Error::other)
    }
}

impl Wire for Entry {
    type Message = wire::Entry;

    fn to_wire(&self) -> Self::Message {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(Payload::Batch(batch.0.clone())),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.to_wire())),
        };
        wire::Entry { id: Some(self.log_id.to_wire()), payload }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        let payload = match message.payload {
            None => EntryPayload::Blank,
            Some(Payload::Batch(batch)) => EntryPayload::Normal(EncodedBatch(batch)),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(Wire::from_wire(membership)?),
        };
        Ok(Self { log_id: required(message.id)?, payload })
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Message = wire::AppendRequest;

    fn to_wire(&self) -> Self::Message {
        wire::AppendRequest {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.to_wire(),
            entries: self.entries.iter().map(Wire::to_wire).collect(),
            committed: self.leader_commit.to_wire(),
        }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self {
            vote: required(message.vote)?,
            prev_log_id: Wire::from_wire(message.previous)?,
            entries: message.entries.into_iter().map(Wire::from_wire).collect::<Result<_, _>>()?,
            leader_commit: Wire::from_wire(message.committed)?,
        })
    }
}

impl Wire for AppendEntriesResponse<Types> {
    type Message = wire::AppendResponse;

    fn to_wire(&self) -> Self::Message {
        let result = match self {
            Self::Success => Some(Verdict::Accepted(Empty {})),
            Self::Conflict => Some(Verdict::Conflict(Empty {})),
            Self::HigherVote(vote) => Some(Verdict::HigherVote(vote.to_wire())),
            // Only a network that splits requests answers so. The sender would take this for a failure, and repeat.
            Self::PartialSuccess(_) => None,
        };
        wire::AppendResponse { result }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(match message.result.ok_or_else(incomplete)? {
            Verdict::Accepted(_) => Self::Success,
            Verdict::Conflict(_) => Self::Conflict,
            Verdict::HigherVote(vote) => Self::HigherVote(Wire::from_wire(vote)?),
        })
    }
}

impl Wire for VoteRequest<Types> {
    type Message = wire::VoteRequest;

    fn to_wire(&self) -> Self::Message {
        let (vote, last) = (Some(self.vote.to_wire()), self.last_log_id.to_wire());
        wire::VoteRequest { vote, last, pre_vote: false, transfer: self.leadership_transfer }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        let (vote, last_log_id) = (required(message.vote)?, Wire::from_wire(message.last)?);
        Ok(Self { vote, last_log_id, leadership_transfer: message.transfer })
    }
}

impl Wire for VoteResponse<Types> {
    type Message = wire::VoteResponse;

    fn to_wire(&self) -> Self::Message {
        let (vote, last) = (Some(self.vote.to_wire()), self.last_log_id.to_wire());
        wire::VoteResponse { vote, last, granted: self.vote_granted }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self::new(required::<Vote>(message.vote)?, Wire::from_wire(message.last)?, message.granted))
    }
}

impl Wire for TransferLeaderRequest<Types> {
    type Message = wire::TransferRequest;

    fn to_wire(&self) -> Self::Message {
        let last = self.last_log_id().map(Wire::to_wire);
        wire::TransferRequest { from: Some(self.from_leader().to_wire()), to: *self.to_node_id(), last }
    }

    fn from_wire(message: Self::Message) -> io::Result<Self> {
        Ok(Self::new(required(message.from)?, message.to, Wire::from_wire(message.last)?))
    }
}
