//! LimitRanges give containers their default resources, and bound containers, pods and claims.

use keelson_api::core::{LimitRange, LimitRangeItem, PersistentVolumeClaim, Pod};
use keelson_api::pod::Resources;
use keelson_api::{Object, Quantity};
use keelson_kinds::downcast;

use super::Attempt;
use crate::cache::Cache;

const NOTE: &str = "kubernetes.io/limit-ranger";

fn items(cache: &Cache, namespace: &str) -> Vec<LimitRangeItem> {
    cache.of::<LimitRange>().all(namespace).iter().flat_map(|range| range.owned::<LimitRange>().spec.limits).collect()
}

pub fn fill_in(cache: &Cache, pod: &mut Pod) {
    apply_defaults(&items(cache, &pod.metadata.namespace), pod);
}

fn apply_defaults(items: &[LimitRangeItem], Pod { metadata, spec, .. }: &mut Pod) {
    let mut notes = Vec::new();
    for item in items.iter().filter(|item| item.r#type == "Container") {
        let inits = spec.init_containers.iter_mut().map(|container| ("init container", container));
        for (role, container) in spec.containers.iter_mut().map(|container| ("container", container)).chain(inits) {
            let stated = &mut container.resources;
            for (what, held, defaults) in
                [("request", &mut stated.requests, &item.default_request), ("limit", &mut stated.limits, &item.default)]
            {
                let missing: Vec<_> = defaults.keys().filter(|name| !held.contains_key(*name)).cloned().collect();
                held.extend(missing.iter().map(|name| (name.clone(), defaults[name])));
                notes.extend(
                    (!missing.is_empty())
                        .then(|| format!("{} {what} for {role} {}", missing.join(", "), container.name)),
                );
            }
        }
    }
    if !notes.is_empty() {
        metadata.annotations.insert(NOTE.to_owned(), format!("LimitRanger plugin set: {}", notes.join("; ")));
    }
}

pub fn check(attempt: Attempt<'_>, object: &dyn Object) -> Result<(), String> {
    // A range that came later must not keep a pod from being labelled, or a claim from being let go.
    let is_judged = match attempt.access.subresource.as_str() {
        "" if downcast::<Pod>(object).is_some() => attempt.old.is_none(),
        "" => downcast::<PersistentVolumeClaim>(object).is_some_and(|claim| !claim.metadata.is_deleting()),
        part => part == "resize",
    };
    let items = if is_judged { items(&attempt.server.cache, &object.metadata().namespace) } else { Vec::new() };
    match &Vec::from_iter(items.iter().flat_map(|item| breaches(item, object)))[..] {
        [] => Ok(()),
        [one] => Err(one.clone()),
        all => Err(format!("[{}]", all.join(", "))),
    }
}

fn breaches(item: &LimitRangeItem, object: &dyn Object) -> Vec<String> {
    match (item.r#type.as_str(), downcast::<Pod>(object), downcast::<PersistentVolumeClaim>(object)) {
        ("Container", Some(pod), _) => pod
            .spec
            .all_containers()
            .flat_map(|it| measure(item, &it.resources.requests, &it.resources.limits))
            .collect(),
        ("Pod", Some(pod), _) => {
            let bare = keelson_api::core::PodSpec { overhead: Resources::new(), ..pod.spec.clone() };
            measure(item, &bare.requests(), &bare.limits())
        }
        ("PersistentVolumeClaim", _, Some(claim)) => {
            let bounds = LimitRangeItem { max_limit_request_ratio: Resources::new(), ..item.clone() };
            measure(&bounds, &claim.spec.resources.requests, &claim.spec.resources.requests)
        }
        _ => Vec::new(),
    }
}

fn measure(item: &LimitRangeItem, requests: &Resources, limits: &Resources) -> Vec<String> {
    let (per, mut found) = (&item.r#type, Vec::new());
    let (request, limit) = (("request", requests), ("limit", limits));
    // The first of each pair must be stated.
    for (side, bounds, stated) in [("minimum", &item.min, [request, limit]), ("maximum", &item.max, [limit, request])] {
        for (name, bound) in bounds {
            let is_beyond = |amount: &&Quantity| if side == "minimum" { *amount < bound } else { *amount > bound };
            let beyond = stated.iter().find_map(|(what, amounts)| Some((what, amounts.get(name).filter(is_beyond)?)));
            let rule = format!("{side} {name} usage per {per} is {bound}");
            found.extend(match beyond {
                _ if !stated[0].1.contains_key(name) => Some(format!("{rule}.  No {} is specified", stated[0].0)),
                beyond => beyond.map(|(what, amount)| format!("{rule}, but {what} is {amount}")),
            });
        }
    }
    for (name, most) in &item.max_limit_request_ratio {
        let rule = format!("{name} max limit to request ratio per {per} is {most}");
        let milli = |amounts: &Resources| amounts.get(name).map_or(0, |amount| i128::from(amount.milli_value()));
        match (milli(requests), milli(limits)) {
            (0, _) | (_, 0) => found.push(format!("{rule}, but the request or the limit is missing or 0")),
            (request, limit) if 1000 * limit > request * i128::from(most.milli_value()) => {
                found.push(format!("{rule}, but provided ratio is {:.6}", limit as f64 / request as f64));
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use keelson_api::Message;
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_come_first_and_then_the_bounds() {
        let range = json!({
            "type": "Container", "min": {"cpu": "50m"}, "max": {"cpu": "500m"}, "maxLimitRequestRatio": {"cpu": "4"},
            "default": {"cpu": "200m"}, "defaultRequest": {"cpu": "100m"},
        });
        let item = LimitRangeItem::from_value(&range).unwrap();
        for (resources, expected) in [
            (json!({}), ""),
            (json!({"limits": {"cpu": "400m"}}), ""),
            (
                json!({"limits": {"cpu": "401m"}}),
                "cpu max limit to request ratio per Container is 4, but provided ratio is 4.010000",
            ),
            (json!({"requests": {"cpu": "501m"}}), "maximum cpu usage per Container is 500m, but request is 501m"),
            (
                json!({"requests": {"cpu": "49m"}, "limits": {"cpu": "60m"}}),
                "minimum cpu usage per Container is 50m, but request is 49m",
            ),
        ] {
            let mut pod = Pod::from_value(&json!({"spec": {"initContainers": [{"resources": resources}]}})).unwrap();
            apply_defaults(std::slice::from_ref(&item), &mut pod);
            assert_eq!(breaches(&item, &pod).join("; "), expected);
        }
        let bare = Pod::from_value(&json!({"spec": {"containers": [{}]}})).unwrap();
        let of_pods = LimitRangeItem { r#type: "Pod".to_owned(), ..item };
        assert_eq!(breaches(&of_pods, &bare)[1], "maximum cpu usage per Pod is 500m.  No limit is specified");
    }
}
