//! The kinds that tell the API server what to allow.

mod rbac;

use std::sync::Arc;

use crate::{Kind, erase};

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![
        erase::<rbac::ClusterRoleBindings>(),
        erase::<rbac::ClusterRoles>(),
        erase::<rbac::RoleBindings>(),
        erase::<rbac::Roles>(),
    ]
}
