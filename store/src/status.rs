//! Errors as etcd's clients know them.

use std::error::Error as _;

use keelson_store_core::{Error, Refusal};
use tonic::{Code, Status};

/// Promises that the request had no effect, and never will.
pub fn no_leader() -> Status {
    Status::unavailable("etcdserver: no leader")
}

/// The request may or may not take effect.
pub fn timed_out() -> Status {
    Status::unavailable("etcdserver: request timed out")
}

pub fn stopped() -> Status {
    Status::unavailable("etcdserver: server stopped")
}

/// Between members: nothing was done, so ask again, or ask another.
pub fn not_leading() -> Status {
    Status::aborted("this member does not lead")
}

/// Why a call failed. For a broken connection, only the innermost error says so.
pub fn explain(status: &Status) -> String {
    let causes = std::iter::successors(status.source(), |error| (*error).source());
    causes.last().map_or_else(|| status.message().into(), ToString::to_string)
}

pub fn refused(refusal: Refusal) -> Status {
    let code = match refusal {
        Refusal::EmptyKey
        | Refusal::KeyNotFound
        | Refusal::ValueProvided
        | Refusal::LeaseProvided
        | Refusal::InvalidSort
        | Refusal::InvalidCompare
        | Refusal::TooManyOperations
        | Refusal::DuplicateKey
        | Refusal::TooLarge => Code::InvalidArgument,
        Refusal::Compacted | Refusal::FutureRevision | Refusal::LeaseTooLong => Code::OutOfRange,
        Refusal::LeaseNotFound => Code::NotFound,
        Refusal::LeaseExists => Code::FailedPrecondition,
        Refusal::NoSpace => Code::ResourceExhausted,
        Refusal::Corrupt => Code::DataLoss,
    };
    Status::new(code, refusal.to_string())
}

pub fn failed(error: impl Into<Error>) -> Status {
    match error.into() {
        Error::Refused(refusal) => refused(refusal),
        Error::Disk(error) => {
            tracing::error!(%error, "cannot read the state");
            Status::internal(format!("this member cannot read its state: {error}"))
        }
    }
}

/// Whether a call failed before any connection came about, and so had no effect.
pub fn never_connected(status: &Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |error| (*error).source());
    causes.any(|error| error.is::<tonic::ConnectError>())
}
