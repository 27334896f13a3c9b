//! The order of groups and versions in discovery. A client takes the first that has the resource it looks for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use keelson_api::apiregistration::APIService;

use super::Api;

/// Of the group, and of the version.
pub const CUSTOM_PRIORITY: (i32, i32) = (1000, 100);

/// For a built-in group's version.
pub fn priority((group, version): (&str, &str)) -> Option<(i32, i32)> {
    let of_group = match group.strip_suffix(".k8s.io").unwrap_or(group) {
        "" => return Some((18000, 1)),
        "apiregistration" => 18000,
        "apps" => 17800,
        "events" => 17750,
        "authentication" => 17700,
        "authorization" => 17600,
        "autoscaling" => 17500,
        "batch" => 17400,
        "certificates" => 17300,
        "networking" => 17200,
        "policy" => 17100,
        "rbac.authorization" => 17000,
        "storage" => 16800,
        "admissionregistration" | "apiextensions" => 16700,
        "scheduling" => 16600,
        "coordination" => 16500,
        "node" => 16300,
        "discovery" | "resource" => 16200,
        "flowcontrol.apiserver" => 16100,
        _ => return None,
    };
    Some((of_group, if version == "v2" { 30 } else { 15 }))
}

pub(super) fn sort(apis: &mut [Arc<Api>], services: &[APIService]) {
    let stated = |api: &Api| {
        let spec =
            services.iter().map(|service| &service.spec).find(|spec| (&*spec.group, &*spec.version) == api.name())?;
        Some((spec.group_priority_minimum, spec.version_priority))
    };
    let priorities = |api: &Api| stated(api).or_else(|| priority(api.name())).unwrap_or(CUSTOM_PRIORITY);
    let mut groups = HashMap::new();
    for api in apis.iter() {
        let highest = groups.entry(api.group.clone()).or_insert(0);
        *highest = priorities(api).0.max(*highest);
    }
    apis.sort_by_cached_key(|api| {
        (
            Reverse(groups[&api.group]),
            api.group.clone(),
            Reverse((priorities(api).1, maturity(&api.version))),
            api.version.clone(),
        )
    });
}

/// Stable over beta over alpha, and then the higher numbers. `None` for a name of another form.
fn maturity(version: &str) -> Option<(u8, u32, u32)> {
    let numbers = version.strip_prefix('v')?;
    let staged =
        [(1, "beta"), (0, "alpha")].into_iter().find_map(|(stage, word)| Some((stage, numbers.split_once(word)?)));
    let (stage, (major, minor)) = staged.unwrap_or((2, (numbers, "0")));
    Some((stage, major.parse().ok()?, minor.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stable_version_comes_before_a_newer_beta() {
        let ranked = ["v10", "v2", "v1", "v11beta2", "v3beta10", "v3beta1", "v12alpha1", "other"];
        assert!(ranked.map(super::maturity).is_sorted_by(|one, next| one > next));
    }
}
