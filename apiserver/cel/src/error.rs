use std::fmt::Display;

/// Why an expression was refused, and where. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ERROR: <input>:{line}:{column}: {message}")]
pub struct CompileError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// A [`CompileError`] that knows its place only as an offset in bytes.
pub struct Fault {
    at: usize,
    message: String,
}

impl Fault {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    pub fn within(self, source: &str) -> CompileError {
        let lines = source[..self.at].split('\n');
        let (line, column) = lines.fold((0, 0), |(count, _), line| (count + 1, line.chars().count() + 1));
        CompileError { line, column, message: self.message }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// This one evaluation went over its limit.
    #[error("operation cancelled: actual cost limit exceeded")]
    TooCostly,
    /// The caller's budget is used up.
    #[error("running out of cost budget")]
    OutOfBudget,
    /// A dynamic value turned out to have a type that the operation does not take.
    #[error("no such overload: {0}")]
    NoSuchOverload(String),
    /// The authorizer has no answer to this question yet. See [`crate::Authorizer`].
    #[error("the authorizer has not been asked")]
    Unanswered(String),
    #[error("{0}")]
    Failed(String),
}

impl EvalError {
    /// Whether the evaluation ends here, even where `&&` or `||` would overlook an error.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::TooCostly | Self::OutOfBudget | Self::Unanswered(_))
    }
}

pub type Outcome<T> = Result<T, EvalError>;

pub fn failed(message: impl Display) -> EvalError {
    EvalError::Failed(message.to_string())
}

/// As much of an input as a message should quote.
pub fn excerpt(text: &str) -> &str {
    const LONGEST: usize = 128;
    &text[..text.floor_char_boundary(LONGEST)]
}
