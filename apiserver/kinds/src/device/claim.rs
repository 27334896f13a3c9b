//! ResourceClaims, which ask for devices, and the templates from which each pod gets a claim of its own.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::names;
use keelson_api::resource::{DeviceClaim, DeviceRequest, DeviceSelector, ResourceClaim, ResourceClaimTemplate};
use serde_json::Value;

use super::allocation;
use super::parts::{self, MAX_ITEMS};
use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata};

const MAX_ALTERNATIVES: usize = 8;

pub(crate) struct Claims;

impl Strategy for Claims {
    type Object = ResourceClaim;
    const INFO: Info = Info { parts: &[Part::Status], ..super::INFO };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("State", "Whether it has devices, and users."), AGE];

    fn fill_defaults(claim: &mut ResourceClaim) {
        fill_defaults(&mut claim.spec.devices);
    }

    fn prepare_create(claim: &mut ResourceClaim) {
        claim.status = Default::default();
        drop_gated(&mut claim.spec.devices);
    }

    fn prepare_update(claim: &mut ResourceClaim, old: &ResourceClaim, part: Part) {
        if part == Part::Status {
            claim.spec = old.spec.clone();
            metadata::keep(&mut claim.metadata, &old.metadata);
            allocation::prepare(&mut claim.status, &old.status);
        } else {
            claim.status = old.status.clone();
            drop_gated(&mut claim.spec.devices);
        }
    }

    fn validate(claim: &ResourceClaim, at: At<'_>) {
        validate(&claim.spec.devices, at.field("spec.devices"));
    }

    fn validate_update(claim: &ResourceClaim, old: &ResourceClaim, at: At<'_>) {
        refuse_change(claim.spec != old.spec, at);
    }

    fn validate_status(claim: &ResourceClaim, old: &ResourceClaim, at: At<'_>) {
        allocation::validate(claim, &old.status, at.field("status"));
    }

    fn row(ResourceClaim { metadata, status, .. }: &ResourceClaim, now: Timestamp) -> Vec<Value> {
        let is_allocated = status.allocation.is_some();
        let states = [
            ("deleted", metadata.is_deleting()),
            ("pending", !is_allocated && !metadata.is_deleting()),
            ("allocated", is_allocated),
            ("reserved", !status.reserved_for.is_empty()),
        ];
        let states: Vec<_> = states.into_iter().filter_map(|(state, holds)| holds.then_some(state)).collect();
        cells![metadata.name, states.join(","), age(metadata.creation_timestamp, now)]
    }
}

pub(crate) struct Templates;

impl Strategy for Templates {
    type Object = ResourceClaimTemplate;
    const INFO: Info = super::INFO;
    const COLUMNS: &'static [Column] = &[NAME, AGE];

    fn fill_defaults(template: &mut ResourceClaimTemplate) {
        fill_defaults(&mut template.spec.spec.devices);
    }

    fn prepare_create(template: &mut ResourceClaimTemplate) {
        drop_gated(&mut template.spec.spec.devices);
    }

    fn prepare_update(template: &mut ResourceClaimTemplate, _old: &ResourceClaimTemplate, _part: Part) {
        Self::prepare_create(template);
    }

    fn validate(ResourceClaimTemplate { spec, .. }: &ResourceClaimTemplate, at: At<'_>) {
        metadata::only_labels_and_annotations(&spec.metadata, at.field("spec.metadata"));
        validate(&spec.spec.devices, at.field("spec.spec.devices"));
    }

    fn validate_update(template: &ResourceClaimTemplate, old: &ResourceClaimTemplate, at: At<'_>) {
        refuse_change(template.spec != old.spec, at);
    }

    fn row(template: &ResourceClaimTemplate, now: Timestamp) -> Vec<Value> {
        cells![template.metadata.name, age(template.metadata.creation_timestamp, now)]
    }
}

fn refuse_change(has_changed: bool, at: At<'_>) {
    if has_changed {
        at.field("spec").invalid("<value omitted>", "field is immutable");
    }
}

fn fill_defaults(claim: &mut DeviceClaim) {
    for request in &mut claim.requests {
        let exact = request.exactly.iter_mut().map(|it| (&mut it.allocation_mode, &mut it.count));
        for (mode, count) in
            exact.chain(request.first_available.iter_mut().map(|it| (&mut it.allocation_mode, &mut it.count)))
        {
            or(mode, "ExactCount");
            if mode == "ExactCount" && *count == 0 {
                *count = 1;
            }
        }
    }
}

fn drop_gated(claim: &mut DeviceClaim) {
    for request in &mut claim.requests {
        request.exactly.iter_mut().for_each(|it| (it.tolerations, it.capacity) = Default::default());
        request.first_available.iter_mut().for_each(|it| (it.tolerations, it.capacity) = Default::default());
    }
    claim.constraints.iter_mut().for_each(|constraint| constraint.distinct_attribute = None);
}

fn validate(claim: &DeviceClaim, at: At<'_>) {
    let mut seen = HashSet::new();
    parts::each(&claim.requests, MAX_ITEMS, at.field("requests"), |request, at| {
        at.field("name").unique(&request.name, &mut seen);
        validate_request(request, at);
    });
    let requests = Requests::of(claim);
    parts::each(&claim.constraints, MAX_ITEMS, at.field("constraints"), |constraint, at| {
        requests.validate_all(&constraint.requests, at.field("requests"));
        let (name, at) = (constraint.match_attribute.as_deref().unwrap_or_default(), at.field("matchAttribute"));
        parts::attribute_name(name, at);
        if !name.is_empty() && !name.contains('/') {
            at.invalid(name, "must have a domain");
        }
    });
    parts::each(&claim.config, MAX_ITEMS, at.field("config"), |config, at| {
        requests.validate_all(&config.requests, at.field("requests"));
        parts::configuration(config.opaque.as_deref(), at);
    });
}

fn validate_request(request: &DeviceRequest, at: At<'_>) {
    at.field("name").follows(&request.name, names::dns_label);
    match (&request.exactly, &request.first_available[..]) {
        (None, []) => at.required("needs exactly or firstAvailable"),
        (Some(it), []) => {
            validate_wish(&it.device_class_name, &it.selectors, &it.allocation_mode, it.count, at.field("exactly"))
        }
        (None, alternatives) => {
            let mut seen = HashSet::new();
            parts::each(alternatives, MAX_ALTERNATIVES, at.field("firstAvailable"), |it, at| {
                at.field("name").follows(&it.name, names::dns_label);
                at.field("name").unique(&it.name, &mut seen);
                validate_wish(&it.device_class_name, &it.selectors, &it.allocation_mode, it.count, at);
            });
        }
        (Some(_), _) => at.invalid(&request.name, "cannot have both exactly and firstAvailable"),
    }
}

fn validate_wish(class: &str, selectors: &[DeviceSelector], mode: &str, count: i64, at: At<'_>) {
    at.field("deviceClassName").present_and_follows(class, names::dns_subdomain);
    parts::selectors(selectors, at.field("selectors"));
    match (mode, count) {
        ("All", 0) | ("ExactCount", 1..) => {}
        ("All", _) => at.field("count").invalid(count, "the mode All takes no count"),
        ("ExactCount", _) => at.field("count").invalid(count, "must be greater than 0"),
        _ => at.field("allocationMode").one_of(mode, &["All", "ExactCount"]),
    }
}

/// The names by which the rest of a claim refers to its requests: `REQUEST` or `REQUEST/ALTERNATIVE`.
pub(super) struct Requests<'a>(HashSet<(&'a str, Option<&'a str>)>);

impl<'a> Requests<'a> {
    pub fn of(claim: &'a DeviceClaim) -> Self {
        let names = claim.requests.iter().flat_map(|request| {
            let alternatives = request.first_available.iter().map(|alternative| Some(&*alternative.name));
            alternatives.chain([None]).map(|alternative| (&*request.name, alternative))
        });
        Self(names.collect())
    }

    pub fn validate(&self, name: &str, at: At<'_>) {
        let key = name.split_once('/').map_or((name, None), |(request, alternative)| (request, Some(alternative)));
        if !self.0.contains(&key) || name.split('/').any(|part| names::dns_label(part).is_err()) {
            at.invalid(name, "must be one of the claim's requests, as REQUEST or REQUEST/ALTERNATIVE");
        }
    }

    pub fn validate_all(&self, names: &[String], at: At<'_>) {
        let mut seen = HashSet::new();
        parts::each(names, MAX_ITEMS, at, |name, at| {
            self.validate(name, at);
            at.unique(name, &mut seen);
        });
    }
}
