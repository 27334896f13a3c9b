//! Nobody grants a permission that they lack, unless they may `escalate` or `bind` that role.

use keelson_api::meta::ObjectMeta;
use keelson_api::rbac::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef};
use keelson_api::{Object, Resource};
use keelson_kinds::downcast;

use super::Attempt;
use crate::auth::{self, Access, rbac};
use crate::bootstrap::roles::rule;
use crate::status::{Result, Subject};

/// A rule multiplies its lists. One that grants more than this needs the right to escalate.
const MAX_GRANTS: usize = 100_000;

pub async fn check(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    if attempt.access.group != Role::TYPE.group || attempt.old.is_some_and(|old| is_collection(attempt, object, old)) {
        return Ok(());
    }
    let ObjectMeta { namespace, name, .. } = object.metadata();
    let may = async |verb, resource, name| {
        auth::allows(attempt.server, attempt.user, &Access::to(verb, Role::TYPE.group, resource, namespace, name)).await
    };
    let granted = match bound_role(object) {
        None if may("escalate", &attempt.access.resource, name).await => return Ok(()),
        None => own_rules(object),
        Some(role) => {
            let (resource, home) =
                if role.kind == "Role" { (Role::TYPE, namespace.as_str()) } else { (ClusterRole::TYPE, "") };
            if may("bind", resource.plural, &role.name).await {
                return Ok(());
            }
            let found = attempt.server.read(attempt.server.cache.shelf(resource), home, &role.name).await?;
            rbac::rules_in(&*found.ok_or_else(|| Subject::new(resource, &role.name).not_found())?).to_vec()
        }
    };
    let held = rbac::rules_of(&attempt.server.cache, attempt.user, namespace);
    let is_lacking = |(count, access): &(usize, Access)| {
        *count >= MAX_GRANTS || !held.iter().any(|rule| rbac::permits(rule, access))
    };
    let Some((_, lacking)) = granted.iter().flat_map(rbac::grants).enumerate().find(is_lacking) else { return Ok(()) };
    let (user, lacking) = (&attempt.user.username, Access { namespace: namespace.clone(), ..lacking });
    Err(attempt.refuse(
        object,
        format!("user {user:?} is attempting to grant RBAC permissions not currently held, such as to {lacking}"),
    ))
}

fn bound_role(object: &dyn Object) -> Option<&RoleRef> {
    let local = downcast::<RoleBinding>(object).map(|binding| &binding.role_ref);
    local.or(downcast::<ClusterRoleBinding>(object).map(|binding| &binding.role_ref))
}

fn own_rules(object: &dyn Object) -> Vec<PolicyRule> {
    match downcast::<ClusterRole>(object) {
        // Aggregation can gather any rule at all.
        Some(role) if role.aggregation_rule.is_some() => vec![rule("* * *"), rule("* urls *")],
        Some(role) => role.rules.clone(),
        None => downcast::<Role>(object).map(|role| role.rules.clone()).unwrap_or_default(),
    }
}

/// Whether only what the garbage collector tends has changed.
fn is_collection(attempt: Attempt<'_>, new: &dyn Object, old: &dyn Object) -> bool {
    let kind = &attempt.server.cache.shelf_of(new).kind;
    let rest = |object| {
        let mut copy = kind.copy(object);
        let metadata = copy.metadata_mut();
        (metadata.owner_references, metadata.finalizers, metadata.managed_fields) = Default::default();
        copy
    };
    kind.same(&*rest(new), &*rest(old))
}
