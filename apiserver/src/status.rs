//! Errors, as the Status objects that clients read.

use std::fmt::Display;

use keelson_api::ResourceType;
use keelson_api::meta::{Status, StatusCause, StatusDetails};
use keelson_kinds::Fault;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(pub Box<Status>);

/// An object, as an error names it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub group: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
}

impl<'a> Subject<'a> {
    pub fn new(resource: &ResourceType, name: &'a str) -> Self {
        Self { group: resource.group, resource: resource.plural, name }
    }

    pub fn details(self) -> StatusDetails {
        StatusDetails {
            name: self.name.into(),
            group: self.group.into(),
            kind: self.resource.into(),
            ..Default::default()
        }
    }

    fn error(self, code: i32, reason: &str, message: String) -> Error {
        let mut error = Error::new(code, reason, message);
        error.0.details = Some(Box::new(self.details()));
        error
    }

    pub fn not_found(self) -> Error {
        self.error(404, "NotFound", format!("{self} not found"))
    }

    pub fn already_exists(self) -> Error {
        self.error(409, "AlreadyExists", format!("{self} already exists"))
    }

    pub fn conflict(self, why: impl Display) -> Error {
        self.error(409, "Conflict", format!("Operation cannot be fulfilled on {self}: {why}"))
    }

    pub fn forbidden(self, why: impl Display) -> Error {
        self.error(403, "Forbidden", format!("{self} is forbidden: {why}"))
    }
}

impl Display for Subject<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}{}", self.resource, if self.group.is_empty() { "" } else { "." }, self.group)?;
        if self.name.is_empty() { Ok(()) } else { write!(out, " {:?}", self.name) }
    }
}

impl Error {
    pub fn new(code: i32, reason: &str, message: impl Display) -> Self {
        let (status, reason, message) = ("Failure".to_owned(), reason.to_owned(), message.to_string());
        Self(Box::new(Status { status, reason, message, code, ..Status::default() }))
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn method_not_allowed() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(413, "RequestEntityTooLarge", format!("Request entity too large: {message}"))
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(500, "InternalError", format!("Internal error occurred: {message}"))
    }

    /// Some mistakes of a client get this answer from upstream, and programs may count on that.
    pub fn unexplained(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    /// Nothing was done, so the request can be sent again.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(503, "ServiceUnavailable", message).retry_soon()
    }

    /// The request may have taken effect.
    pub fn timeout(message: impl Display) -> Self {
        Self::new(504, "Timeout", format!("Timeout: {message}"))
    }

    pub fn invalid(group: &str, kind: &str, name: &str, faults: &[Fault]) -> Self {
        let all = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join(", ");
        let all = if faults.len() > 1 { format!("[{all}]") } else { all };
        let subject = Subject { group, resource: kind, name };
        let nameless = if name.is_empty() { " \"\"" } else { "" };
        let error = subject.error(422, "Invalid", format!("{subject}{nameless} is invalid: {all}"));
        faults.iter().fold(error, |error, fault| error.because(fault.problem.names().0, &fault.field, &fault.message))
    }

    pub fn because(mut self, reason: &str, field: &str, message: &str) -> Self {
        let cause = StatusCause { reason: reason.to_owned(), message: message.to_owned(), field: field.to_owned() };
        self.0.details.get_or_insert_default().causes.push(cause);
        self
    }

    pub fn retry_soon(mut self) -> Self {
        self.0.details.get_or_insert_default().retry_after_seconds = 1;
        self
    }

    pub fn code(&self) -> i32 {
        self.0.code
    }
}
