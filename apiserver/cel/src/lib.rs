//! The Common Expression Language (CEL), as Kubernetes runs it.
//!
//! A [`Scope`] declares variables and compiles an expression: it parses it, checks its types and estimates its cost.
//! The [`Program`] then runs on JSON values, within a budget. No expression and no input can make either step panic,
//! or take stack, memory or time without bound. This crate does no I/O.
//!
//! The `cel` crate has no type checker, no costs and no limits. Those reach into every node of the syntax tree and
//! every function, so this crate has its own.

mod check;
mod cost;
mod declared;
mod error;
mod estimate;
mod evaluate;
mod library;
mod pattern;
mod program;
mod syntax;
mod time;
mod types;
mod value;

pub use declared::Declared;
pub use error::{CompileError, EvalError};
pub use library::Authorizer;
pub use pattern::{Pattern, PatternError};
pub use program::{Output, Program, Scope};
pub use time::{date, go_duration, openapi_duration, openapi_timestamp};
