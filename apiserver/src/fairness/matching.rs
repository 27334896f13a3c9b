//! Which requests a FlowSchema takes, and which of them are one flow.

use keelson_api::authentication::UserInfo;
use keelson_api::flowcontrol::{FlowSchema, NonResourcePolicyRule, ResourcePolicyRule, Subject};

use crate::auth::{Access, account_of, in_group};

pub fn takes(schema: &FlowSchema, user: &UserInfo, access: &Access) -> bool {
    schema.spec.rules.iter().any(|rule| {
        rule.subjects.iter().any(|subject| is_user(subject, user))
            && match access.resource.as_str() {
                "" => rule.non_resource_rules.iter().any(|rule| names_path(rule, access)),
                _ => rule.resource_rules.iter().any(|rule| names_resource(rule, access)),
            }
    })
}

pub fn flow(FlowSchema { metadata, spec, .. }: &FlowSchema, user: &UserInfo, access: &Access) -> String {
    let within = match spec.distinguisher_method.as_ref().map(|method| method.r#type.as_str()) {
        Some("ByUser") => &user.username,
        Some(_) => &access.namespace,
        None => "",
    };
    format!("{}/{within}", metadata.name)
}

fn is_user(subject: &Subject, user: &UserInfo) -> bool {
    let account = account_of(&user.username);
    match (subject.kind.as_str(), &subject.user, &subject.group, &subject.service_account) {
        ("User", Some(it), ..) => it.name == "*" || it.name == user.username,
        ("Group", _, Some(it), _) => it.name == "*" || in_group(user, &it.name),
        (.., Some(it)) => {
            account.is_some_and(|(home, name)| it.namespace == home && (it.name == "*" || it.name == name))
        }
        _ => false,
    }
}

fn covers(all: &[String], wanted: &str) -> bool {
    all.iter().any(|one| one == "*" || one == wanted)
}

fn names_path(rule: &NonResourcePolicyRule, access: &Access) -> bool {
    let is_within = |url: &String| access.is_at(url) || access.is_at(&format!("{}/*", url.trim_end_matches('/')));
    covers(&rule.verbs, &access.verb) && rule.non_resource_urls.iter().any(is_within)
}

fn names_resource(rule: &ResourcePolicyRule, access: &Access) -> bool {
    covers(&rule.verbs, &access.verb)
        && covers(&rule.api_groups, &access.group)
        && covers(&rule.resources, &access.full_resource())
        && if access.namespace.is_empty() { rule.cluster_scope } else { covers(&rule.namespaces, &access.namespace) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::{account_user, user};
    use crate::http::Query;

    #[test]
    fn the_defaults_keep_heartbeats_apart_from_all_else() {
        let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/a";
        let (node, scheduler) =
            (user("system:node:a", vec!["system:nodes".into()]), user("system:kube-scheduler", vec![]));
        for (user, path, expected) in [
            (user("root", vec!["system:masters".into()]), "/api/v1/pods", "exempt/"),
            (user("system:anonymous", vec![]), "/readyz", "probes/"),
            (scheduler.clone(), lease, "system-leader-election/system:kube-scheduler"),
            (scheduler, "/api/v1/namespaces/shop/pods", "kube-scheduler/shop"),
            (node.clone(), lease, "system-node-high/system:node:a"),
            (node, "/api/v1/pods", "system-nodes/system:node:a"),
            (account_user("kube-system", "a"), "/api", "kube-system-service-accounts/"),
            (account_user("shop", "a"), lease, "service-accounts/system:serviceaccount:shop:a"),
            (user("ada", vec![]), lease, "global-default/ada"),
        ] {
            let access = Access::read(&http::Method::GET, path, &Query::default());
            let schema = super::super::defaults::schemas().into_iter().find(|schema| takes(schema, &user, &access));
            assert_eq!(flow(&schema.unwrap(), &user, &access), expected);
        }
    }
}
