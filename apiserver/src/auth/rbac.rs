//! Role-based access control, from the cached roles and bindings.

use std::sync::Arc;

use keelson_api::authentication::UserInfo;
use keelson_api::rbac::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject};

use super::{Access, account_of, in_group};
use crate::cache::{Cache, Entry};

pub fn allows(cache: &Cache, user: &UserInfo, access: &Access) -> bool {
    roles_of(cache, user, &access.namespace).iter().flat_map(|role| rules_in(role)).any(|rule| permits(rule, access))
}

/// Every rule that holds for the user in a namespace, or with an empty one, everywhere.
pub fn rules_of(cache: &Cache, user: &UserInfo, namespace: &str) -> Vec<PolicyRule> {
    roles_of(cache, user, namespace).iter().flat_map(|role| rules_in(role)).cloned().collect()
}

pub fn rules_in(role: &Entry) -> &[PolicyRule] {
    if role.namespace.is_empty() { &role.shared::<ClusterRole>().rules } else { &role.shared::<Role>().rules }
}

fn roles_of(cache: &Cache, user: &UserInfo, namespace: &str) -> Vec<Arc<Entry>> {
    let mut roles = Vec::new();
    let mut consider = |subjects: &[Subject], role: &RoleRef, home: &str| {
        if subjects.iter().any(|subject| is_user(subject, home, user)) {
            roles.extend(match role.kind.as_str() {
                "Role" => cache.of::<Role>().get(home, &role.name),
                _ => cache.of::<ClusterRole>().get("", &role.name),
            });
        }
    };
    for entry in cache.of::<ClusterRoleBinding>().all("") {
        let binding = entry.shared::<ClusterRoleBinding>();
        consider(&binding.subjects, &binding.role_ref, "");
    }
    if !namespace.is_empty() {
        for entry in cache.of::<RoleBinding>().all(namespace) {
            let binding = entry.shared::<RoleBinding>();
            consider(&binding.subjects, &binding.role_ref, namespace);
        }
    }
    roles
}

/// A service account without a namespace is in the binding's `home`.
fn is_user(subject: &Subject, home: &str, user: &UserInfo) -> bool {
    match subject.kind.as_str() {
        "User" => subject.name == user.username,
        "Group" => in_group(user, &subject.name),
        _ => {
            account_of(&user.username)
                == Some((if subject.namespace.is_empty() { home } else { &subject.namespace }, &subject.name))
        }
    }
}

pub fn permits(rule: &PolicyRule, access: &Access) -> bool {
    let covers = |allowed: &[String], wanted: &str| allowed.iter().any(|one| one == "*" || one == wanted);
    if !covers(&rule.verbs, &access.verb) {
        return false;
    }
    if access.resource.is_empty() {
        return rule.non_resource_urls.iter().any(|url| access.is_at(url));
    }
    let is_resource = |allowed: &String| match allowed.split_once('/') {
        Some((resource, subresource)) => {
            subresource == access.subresource && (resource == "*" || resource == access.resource)
        }
        None => allowed == "*" || (*allowed == access.resource && access.subresource.is_empty()),
    };
    covers(&rule.api_groups, &access.group)
        && rule.resources.iter().any(is_resource)
        && (rule.resource_names.is_empty() || rule.resource_names.contains(&access.name))
}

/// Each single thing that a rule allows. A wildcard stays one, so that only a wildcard permits it.
pub fn grants(rule: &PolicyRule) -> impl Iterator<Item = Access> {
    const ANY_NAME: &[String] = &[String::new()];
    let names = if rule.resource_names.is_empty() { ANY_NAME } else { &rule.resource_names };
    rule.verbs.iter().flat_map(move |verb| {
        let urls = rule.non_resource_urls.iter().map(|path| Access {
            verb: verb.clone(),
            path: path.clone(),
            ..Access::default()
        });
        let resources =
            rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |resource| (group, resource)));
        urls.chain(resources.flat_map(move |(group, resource)| {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            names.iter().map(move |name| Access {
                subresource: subresource.to_owned(),
                ..Access::to(verb, group, resource, "", name)
            })
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bootstrap::roles::rule;

    #[test]
    fn a_rule_covers_another_only_if_it_permits_all_of_it() {
        for (held, wanted, expected) in [
            ("read core pods", "get,list core pods web", true),
            ("read core pods", "get core pods/log", false),
            ("read core pods", "* core pods", false),
            ("read core pods", "get apps pods", false),
            ("get core pods web", "get core pods", false),
            ("get * */scale", "get apps deployments/scale", true),
            ("get * */scale", "get apps deployments", false),
            ("* * *", "* * pods/log,*", true),
            ("* * *", "get urls /metrics", false),
            ("get urls /api/*", "get urls /api/v1,/api/*", true),
            ("get urls /api", "get urls /api*", false),
        ] {
            assert_eq!(grants(&rule(wanted)).all(|access| permits(&rule(held), &access)), expected, "{held}: {wanted}");
        }
    }
}
