//! Upstream's audit policy: the first rule that matches a request says how much of it is written.

use anyhow::{Context, Result, bail, ensure};
use keelson_api::audit::{self, GroupResources, PolicyRule};
use keelson_api::authentication::UserInfo;
use keelson_api::{json, yaml};

use crate::auth::{Access, in_group};

pub const STAGES: [&str; 4] = ["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"];

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Level {
    #[default]
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Default)]
pub struct Extent {
    pub level: Level,
    pub omitted_stages: Vec<String>,
    pub omits_managed_fields: bool,
}

pub struct Policy(Vec<(PolicyRule, Extent)>);

impl Policy {
    pub fn parse(text: &[u8]) -> Result<Self> {
        Self::judge(text).map_err(|error| anyhow::anyhow!(yaml::located(text, error)))
    }

    fn judge(text: &[u8]) -> Result<Self> {
        let mut policy = audit::Policy::default();
        let report = json::decode_value(&yaml::document(text)?, &mut policy)?;
        ensure!(
            (&*report.api_version, &*report.kind) == ("audit.k8s.io/v1", "Policy"),
            "it is no Policy of audit.k8s.io/v1"
        );
        ensure!(report.faults.is_empty(), "{}", report.faults.join(", "));
        ensure!(!policy.rules.is_empty(), "it has no rules");
        let read = |(index, rule): (usize, &PolicyRule)| {
            Ok((rule.clone(), extent_of(rule, &policy).with_context(|| format!("rules[{index}]"))?))
        };
        policy.rules.iter().enumerate().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn extent(&self, user: &UserInfo, access: &Access) -> Extent {
        let found = self.0.iter().find(|(rule, _)| matches(rule, user, access));
        let mut extent = found.map(|(_, extent)| extent.clone()).unwrap_or_default();
        if holds_credentials(access) && extent.level > Level::Metadata {
            extent.level = Level::Metadata;
        }
        extent
    }
}

/// Whatever the policy says, these bodies are never written.
pub fn holds_credentials(access: &Access) -> bool {
    matches!((&*access.resource, &*access.subresource), ("secrets" | "tokenreviews", _) | ("serviceaccounts", "token"))
}

fn extent_of(rule: &PolicyRule, policy: &audit::Policy) -> Result<Extent> {
    let level = match rule.level.as_str() {
        "None" => Level::None,
        "Metadata" => Level::Metadata,
        "Request" => Level::Request,
        "RequestResponse" => Level::RequestResponse,
        other => bail!("the level {other:?} is none of None, Metadata, Request and RequestResponse"),
    };
    let omitted_stages = [&policy.omit_stages[..], &rule.omit_stages].concat();
    if let Some(other) = omitted_stages.iter().find(|stage| !STAGES.contains(&stage.as_str())) {
        bail!("the stage {other:?} is none of {}", STAGES.join(", "));
    }
    let is_of_resources = !rule.resources.is_empty() || !rule.namespaces.is_empty();
    ensure!(!is_of_resources || rule.non_resource_urls.is_empty(), "a rule is for resources or for nonResourceURLs");
    Ok(Extent {
        level,
        omitted_stages,
        omits_managed_fields: rule.omit_managed_fields.unwrap_or(policy.omit_managed_fields),
    })
}

fn matches(rule: &PolicyRule, user: &UserInfo, access: &Access) -> bool {
    let lists = |all: &[String], one: &String| all.is_empty() || all.contains(one);
    let names = |GroupResources { group, resources, resource_names }: &GroupResources| {
        let is_resource = |pattern: &String| match pattern.split_once('/') {
            None => pattern == "*" || (*pattern == access.resource && access.subresource.is_empty()),
            Some((resource, "*")) => resource == access.resource,
            Some((resource, part)) => part == access.subresource && (resource == "*" || resource == access.resource),
        };
        *group == access.group
            && (resources.is_empty() || resources.iter().any(is_resource))
            && lists(resource_names, &access.name)
    };
    let is_meant = if !rule.non_resource_urls.is_empty() {
        access.resource.is_empty() && rule.non_resource_urls.iter().any(|pattern| access.is_at(pattern))
    } else if access.resource.is_empty() {
        rule.resources.is_empty() && rule.namespaces.is_empty()
    } else {
        lists(&rule.namespaces, &access.namespace) && (rule.resources.is_empty() || rule.resources.iter().any(names))
    };
    is_meant
        && lists(&rule.users, &user.username)
        && lists(&rule.verbs, &access.verb)
        && (rule.user_groups.is_empty() || rule.user_groups.iter().any(|group| in_group(user, group)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::user;
    use crate::http::Query;

    const POLICY: &str = "\u{feff}# ours\r
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, nonResourceURLs: ['/healthz*']}
- {level: None, userGroups: [quiet], verbs: [get]}
- {level: Request, resources: [{resources: [pods/*]}, {group: apps, resources: ['*/scale']}], namespaces: [a]}
- {level: RequestResponse, resources: [{group: ''}]}
- {level: Metadata, users: [ada]}
";

    #[test]
    fn the_first_rule_that_matches_decides() {
        let policy = Policy::parse(POLICY.as_bytes()).unwrap();
        for (name, group, path, expected) in [
            ("ada", "", "/healthz/ping", Level::None),
            ("ada", "", "/version", Level::Metadata),
            ("ada", "quiet", "/api/v1/nodes/a", Level::None),
            ("bob", "", "/api/v1/namespaces/a/pods/web/log", Level::Request),
            ("bob", "", "/apis/apps/v1/namespaces/a/deployments/web/scale", Level::Request),
            ("bob", "", "/apis/apps/v1/namespaces/a/deployments/web", Level::None),
            ("bob", "", "/api/v1/namespaces/b/pods", Level::RequestResponse),
            ("bob", "", "/api/v1/namespaces/b/secrets", Level::Metadata),
            ("bob", "", "/api/v1/namespaces/b/serviceaccounts/a/token", Level::Metadata),
        ] {
            let access = Access::read(&http::Method::GET, path, &Query::default());
            assert_eq!(policy.extent(&user(name, vec![group.to_owned()]), &access).level, expected, "{name} {path}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (from, to, cause) in [
            ("level: Request,", "level: All,", r#"rules[2]: the level "All""#),
            ("users:", "user:", "unknown field"),
            ("rules:", "omitStages: [Start]\nrules:", r#"the stage "Start""#),
            ("kind: Policy", "kind: Event", "no Policy"),
        ] {
            let error = format!("{:#}", Policy::parse(POLICY.replace(from, to).as_bytes()).err().unwrap());
            assert!(error.contains(cause), "{error}");
        }
    }
}
