//! The kinds that tell the API server what to allow.

mod admission_policy;
mod expression;
mod flow_schema;
mod matching;
mod priority_level;
mod rbac;
mod signing_request;
pub mod webhook;
mod webhook_configuration;

use std::sync::Arc;

use crate::{Kind, erase};

pub use expression::admission_scope;
pub(crate) use expression::identifier;
pub use signing_request::requested_groups;

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<admission_policy::Bindings>(),
        erase::<admission_policy::Policies>(),
        erase::<flow_schema::FlowSchemas>(),
        erase::<priority_level::PriorityLevels>(),
        erase::<rbac::ClusterRoleBindings>(),
        erase::<rbac::ClusterRoles>(),
        erase::<rbac::RoleBindings>(),
        erase::<rbac::Roles>(),
        erase::<signing_request::SigningRequests>(),
        erase::<webhook_configuration::MutatingConfigurations>(),
        erase::<webhook_configuration::ValidatingConfigurations>(),
    ]
}

#[cfg(test)]
mod tests;
