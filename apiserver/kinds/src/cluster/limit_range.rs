//! LimitRanges: the bounds and defaults of what one pod, container or claim asks for.

use std::collections::HashSet;

use keelson_api::core::{LimitRange, LimitRangeItem};
use keelson_api::names::{self, Verdict};

use crate::resources::{self, Amounts};
use crate::{At, Info, Strategy};

pub(crate) struct LimitRanges;

impl Strategy for LimitRanges {
    type Object = LimitRange;
    const INFO: Info = Info { short_names: &["limits"], creates_on_update: true, ..Info::PLAIN };

    fn fill_defaults(range: &mut LimitRange) {
        for item in &mut range.spec.limits {
            let LimitRangeItem { r#type, max, min, default, default_request, max_limit_request_ratio } = item;
            if r#type == "Container" {
                complete(default, max);
                complete(default_request, default);
                complete(default_request, min);
            }
            [max, min, default, default_request, max_limit_request_ratio].into_iter().for_each(resources::round_up);
        }
    }

    fn validate(range: &LimitRange, at: At<'_>) {
        let mut seen = HashSet::new();
        at.field("spec.limits").each(&range.spec.limits, |item, at| {
            at.field("type").follows(&item.r#type, type_name);
            at.field("type").unique(&item.r#type, &mut seen);
            validate_item(item, at);
        });
    }
}

fn complete(amounts: &mut Amounts, from: &Amounts) {
    for (name, amount) in from {
        amounts.entry(name.clone()).or_insert(*amount);
    }
}

fn type_name(name: &str) -> Verdict {
    names::qualified_name(name)?;
    if name.contains('/') || ["Pod", "Container", "PersistentVolumeClaim"].contains(&name) {
        return Ok(());
    }
    Err("must be Pod, Container or PersistentVolumeClaim, or have a domain".to_owned())
}

fn validate_item(item: &LimitRangeItem, at: At<'_>) {
    let nothing = Amounts::new();
    let unless_pod = |field, amounts| {
        if item.r#type != "Pod" {
            return amounts;
        }
        if !Amounts::is_empty(amounts) {
            at.field(field).forbidden("a whole pod has no defaults");
        }
        &nothing
    };
    let (min, max, ratio) =
        (("min", &item.min), ("max", &item.max), ("maxLimitRequestRatio", &item.max_limit_request_ratio));
    let limit = ("default", unless_pod("default", &item.default));
    let request = ("defaultRequest", unless_pod("defaultRequest", &item.default_request));

    let name_rule =
        if ["Pod", "Container"].contains(&&*item.r#type) { resources::container_name } else { resources::any_name };
    for (field, amounts) in [max, min, limit, request, ratio] {
        amounts.keys().for_each(|name| at.field(field).key(name).follows(name, name_rule));
    }
    if item.r#type == "PersistentVolumeClaim" && !item.min.contains_key("storage") && !item.max.contains_key("storage")
    {
        at.field("limits").required("needs a min or a max of storage");
    }

    let orders = [
        (min, max, min),
        (min, request, request),
        (request, max, request),
        (request, limit, request),
        (min, limit, limit),
        (limit, max, limit),
    ];
    for ((lower, lows), (upper, highs), (blamed, amounts)) in orders {
        for (name, _) in lows.iter().filter(|(name, low)| highs.get(*name).is_some_and(|high| *low > high)) {
            at.field(blamed).key(name).invalid(amounts[name].to_string(), &format!("{lower} may not exceed {upper}"));
        }
    }
    for (name, amount) in request.1 {
        if !resources::can_overcommit(name) && limit.1.get(name).is_some_and(|limit| limit != amount) {
            at.field(request.0).key(name).invalid(amount.to_string(), "cannot be overcommitted, so must equal default");
        }
    }
    validate_ratios(item, at.field(ratio.0));
}

fn validate_ratios(item: &LimitRangeItem, at: At<'_>) {
    for (name, ratio) in &item.max_limit_request_ratio {
        let number = |amount: &keelson_api::Quantity| amount.milli_value() as f64 / 1000.0;
        let widest = item.max.get(name).zip(item.min.get(name)).map(|(max, min)| number(max) / number(min));
        if number(ratio) < 1.0 || widest.is_some_and(|widest| number(ratio) > widest) {
            at.key(name).invalid(ratio.to_string(), "must be between 1 and max divided by min");
        }
    }
}
