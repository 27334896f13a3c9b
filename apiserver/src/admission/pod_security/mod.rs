//! Pod Security: a namespace's labels say which standard is enforced, which is audited, and which is warned of.

mod checks;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use keelson_api::Object;
use keelson_api::apps::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use keelson_api::batch::{CronJob, Job};
use keelson_api::core::{Namespace, Pod, PodSpec, PodTemplate, PodTemplateSpec, ReplicationController};
use keelson_api::meta::ObjectMeta;
use keelson_kinds::{At, downcast};

use self::checks::breaches;
use super::Attempt;
use crate::status::{Error, Result};

const PREFIX: &str = "pod-security.kubernetes.io/";
const MODES: [&str; 3] = ["enforce", "audit", "warn"];
/// A change of a namespace's level is tried on this many of its pods.
const MAX_TRIED: usize = 3000;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Level {
    #[default]
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Standard {
    level: Level,
    /// `None` is the latest.
    minor: Option<u32>,
}

impl Display for Standard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.minor.map_or("latest".to_owned(), |minor| format!("v1.{minor}"));
        write!(out, "{}:{version}", format!("{:?}", self.level).to_lowercase())
    }
}

fn level(text: &str) -> Option<Level> {
    let all = [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];
    all.into_iter().find(|(name, _)| *name == text).map(|(_, level)| level)
}

fn minor(text: &str) -> Option<u32> {
    text.strip_prefix("v1.")?.parse().ok().filter(|minor| format!("v1.{minor}") == text)
}

/// For each of [`MODES`]. A level that cannot be read is enforced as the strictest.
fn standards(namespace: &ObjectMeta) -> [Standard; 3] {
    let label = |name: &str| namespace.label(&format!("{PREFIX}{name}"));
    let version = |mode: &str| label(&format!("{mode}-version"));
    let [enforce, audit, warn] = MODES.map(|mode| {
        let unreadable = if mode == "enforce" { Level::Restricted } else { Level::Privileged };
        Standard {
            level: label(mode).map(|text| level(text).unwrap_or(unreadable)).unwrap_or_default(),
            minor: version(mode).and_then(minor),
        }
    });
    // Or the maker of a Deployment would not hear why its pods are refused.
    let implied = Standard { minor: if version("warn").is_some() { warn.minor } else { enforce.minor }, ..enforce };
    [enforce, audit, if label("warn").is_none() { implied } else { warn }]
}

pub async fn check(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    if !["", "ephemeralcontainers"].contains(&attempt.access.subresource.as_str()) {
        return Ok(());
    }
    if let Some(namespace) = downcast::<Namespace>(object) {
        return check_labels(attempt, &namespace.metadata);
    }
    // A pod that was let in under an earlier level can still be labelled.
    let is_new = |pod: &&Pod| attempt.old.and_then(downcast).is_none_or(|old| images(pod).ne(images(old)));
    let pod = downcast::<Pod>(object).filter(is_new);
    let of_pod = pod.map(|pod| (&pod.metadata, &pod.spec));
    let Some((metadata, spec)) = of_pod.or(template(object).map(|it| (&it.metadata, &it.spec))) else { return Ok(()) };
    let Some(namespace) = attempt.server.look_up::<Namespace>("", &object.metadata().namespace).await? else {
        return Ok(());
    };
    let [enforce, audit, warn] = standards(&namespace.shared::<Namespace>().metadata);
    let verdict = |standard| describe(standard, metadata, spec);

    verdict(audit).iter().for_each(|text| {
        attempt.call.trail.annotate(&format!("{PREFIX}audit-violations"), &format!("would violate {text}"))
    });
    if pod.is_some() {
        attempt.call.trail.annotate(&format!("{PREFIX}enforce-policy"), &enforce.to_string());
        verdict(enforce).map_or(Ok(()), |text| Err(attempt.refuse(object, format!("violates {text}"))))?;
    }
    verdict(warn).into_iter().for_each(|text| attempt.call.warn(format!("would violate {text}")));
    Ok(())
}

fn describe(standard: Standard, metadata: &ObjectMeta, spec: &PodSpec) -> Option<String> {
    let found = (standard.level > Level::Privileged).then(|| breaches(standard, metadata, spec))?;
    let all = Vec::from_iter(found.iter().map(|breach| format!("{} ({})", breach.rule, breach.detail))).join(", ");
    (!found.is_empty()).then(|| format!("PodSecurity \"{standard}\": {all}"))
}

fn images(Pod { spec, .. }: &Pod) -> impl Iterator<Item = &String> {
    spec.all_containers().map(|it| &it.image).chain(spec.ephemeral_containers.iter().map(|it| &it.image))
}

fn template(object: &dyn Object) -> Option<&PodTemplateSpec> {
    macro_rules! in_spec {
        ($($kind:ident),*) => { None$(.or(downcast::<$kind>(object).map(|it| &it.spec.template)))* };
    }
    in_spec!(DaemonSet, Deployment, Job, ReplicaSet, StatefulSet)
        .or(downcast::<CronJob>(object).map(|it| &it.spec.job_template.spec.template))
        .or(downcast::<PodTemplate>(object).map(|it| &it.template))
        .or(downcast::<ReplicationController>(object).and_then(|it| it.spec.template.as_deref()))
}

fn check_labels(attempt: Attempt<'_>, new: &ObjectMeta) -> Result<()> {
    let old = attempt.old.map(Object::metadata);
    let faults = At::collect(|at| {
        for (key, value) in new.labels.iter().filter(|(key, value)| old.and_then(|old| old.label(key)) != Some(value)) {
            let (Some(name), at) = (key.strip_prefix(PREFIX), at.field("metadata.labels")) else { continue };
            match name.strip_suffix("-version").map_or((name, false), |mode| (mode, true)) {
                (mode, _) if !MODES.contains(&mode) => at.key(key).invalid(key, "unknown label"),
                (_, true) if value != "latest" && minor(value).is_none() => {
                    at.key(key).invalid(value, r#"must be "latest" or "v1.x""#)
                }
                (_, false) if level(value).is_none() => {
                    at.key(key).invalid(value, "must be one of privileged, baseline, restricted")
                }
                _ => {}
            }
        }
    });
    if !faults.is_empty() {
        return Err(Error::invalid("", "Namespace", &new.name, &faults));
    }
    let [enforce, ..] = standards(new);
    if enforce.level > Level::Privileged && old.is_some_and(|old| standards(old)[0] != enforce) {
        warn_of_pods(attempt, &new.name, enforce);
    }
    Ok(())
}

fn warn_of_pods(attempt: Attempt<'_>, namespace: &str, standard: Standard) {
    let (pods, mut by_rules) = (attempt.server.cache.of::<Pod>().all(namespace), BTreeMap::<_, Vec<_>>::new());
    for Pod { metadata, spec, .. } in pods.iter().take(MAX_TRIED).map(|pod| pod.owned()) {
        let rules = Vec::from_iter(breaches(standard, &metadata, &spec).iter().map(|breach| breach.rule)).join(", ");
        by_rules.entry(rules).or_default().push(metadata.name);
    }
    by_rules.remove("");
    let warn = |text| attempt.call.warn(text);
    if pods.len() > MAX_TRIED {
        warn(format!("only the first {MAX_TRIED} of {} pods were checked", pods.len()));
    }
    if !by_rules.is_empty() {
        warn(format!(
            "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level \"{standard}\""
        ));
    }
    for (rules, names) in by_rules {
        let others = (names.len() > 1).then(|| format!(" (and {} more)", names.len() - 1));
        warn(format!("{}{}: {rules}", names[0], others.unwrap_or_default()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_enforced_is_warned_of_and_a_slip_is_strict() {
        for (labels, expected) in [
            ("enforce=baseline enforce-version=v1.30", "baseline:v1.30 privileged:latest baseline:v1.30"),
            (
                "enforce=baseline warn=privileged audit=restricted",
                "baseline:latest restricted:latest privileged:latest",
            ),
            (
                "enforce=strict audit=strict enforce-version=v1.05",
                "restricted:latest privileged:latest restricted:latest",
            ),
        ] {
            let labels = labels.split(' ').filter_map(|label| label.split_once('='));
            let labels = labels.map(|(name, value)| (format!("{PREFIX}{name}"), value.to_owned())).collect();
            assert_eq!(
                standards(&ObjectMeta { labels, ..ObjectMeta::default() }).map(|it| it.to_string()).join(" "),
                expected
            );
        }
    }
}
