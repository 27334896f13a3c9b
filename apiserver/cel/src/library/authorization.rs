//! The questions that an admission rule can put to its `authorizer`.
//!
//! They are declared so that such rules are checked when they are stored. Nothing binds an authorizer, so none can run.

use super::Function;
use crate::cost::Price::Unit;
use crate::error::failed;

pub const FUNCTIONS: &[Function] = &[(
    "dyn.path(string) -> dyn; dyn.group(string) -> dyn; dyn.serviceAccount(string, string) -> dyn; \
     dyn.resource(string) -> dyn; dyn.subresource(string) -> dyn; dyn.namespace(string) -> dyn; \
     dyn.name(string) -> dyn; dyn.fieldSelector(string) -> dyn; dyn.labelSelector(string) -> dyn; \
     dyn.check(string) -> dyn; dyn.allowed() -> bool; dyn.reason() -> string; dyn.errored() -> bool; \
     dyn.error() -> string",
    Unit,
    |_| Err(failed("there is no authorizer here")),
)];
