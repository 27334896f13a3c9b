//! How a request fails, and what that says about its effect.

use keelson_api::meta::Status;
use keelson_api::{DecodeError, wire};

/// How much of a body that is no `Status` goes into the error's message.
const MAX_QUOTED_BYTES: usize = 512;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No server got the request, so it had no effect.
    #[error("{0}")]
    NotSent(String),
    /// The request left, and no whole answer came back.
    #[error("{0}")]
    Unanswered(String),
    /// The server's own verdict.
    #[error("{}", .0.message)]
    Status(Box<Status>),
    #[error("the API server's answer is unreadable: {0}")]
    Unreadable(#[from] DecodeError),
}

impl Error {
    pub(crate) fn from_answer(code: http::StatusCode, body: &[u8]) -> Self {
        let stated = wire::decode::<Status>(body).ok().filter(|status| status.code != 0);
        Self::Status(Box::new(stated.unwrap_or_else(|| {
            let text = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
            let message = format!("the API server answered {code}: {}", text.trim());
            Status { code: code.as_u16().into(), message, ..Status::default() }
        })))
    }

    pub fn status(&self) -> Option<&Status> {
        if let Self::Status(status) = self { Some(status) } else { None }
    }

    /// The HTTP status, if a server answered.
    pub fn code(&self) -> Option<i32> {
        self.status().map(|status| status.code)
    }

    /// Whether a write that failed this way may have changed something all the same. A server's own failure counts:
    /// its store can commit a write and lose the acknowledgement.
    pub fn may_have_applied(&self) -> bool {
        match self {
            Self::NotSent(_) => false,
            Self::Unanswered(_) | Self::Unreadable(_) => true,
            Self::Status(status) => status.code >= 500,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }

    /// Whether a precondition on the object's version or UID failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// Whether the history that a watch or a page asked for is no longer kept.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.has_cause("NamespaceTerminating")
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_deref());
        details.is_some_and(|details| details.causes.iter().any(|cause| cause.reason == reason))
    }
}

pub trait ResultExt<T> {
    /// Turns "not found" into `None`.
    fn optional(self) -> Result<Option<T>>;
}

impl<T> ResultExt<T> for Result<T> {
    fn optional(self) -> Result<Option<T>> {
        match self {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}

/// An error and its causes on one line. hyper's own text is often only "http2 error".
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
