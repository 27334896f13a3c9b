//! The rules for what several of these kinds hold: names, selectors and drivers' parameters.

use keelson_api::resource::{DeviceSelector, OpaqueDeviceConfiguration};
use keelson_api::{RawJson, names};
use serde_json::Value;

use crate::At;

/// The length of most lists.
pub(super) const MAX_ITEMS: usize = 32;
const MAX_TEXT_BYTES: usize = 10 << 10;

pub(super) fn each<'i, T>(items: &'i [T], limit: usize, at: At<'_>, check: impl FnMut(&'i T, At<'_>)) {
    at.each(items, check);
    at.at_most_items(items.len(), limit);
}

pub(super) use crate::pod::source::validate_driver_name as driver_name;

pub(super) fn pool_name(name: &str, at: At<'_>) {
    at.at_most_bytes(name.len(), 253);
    at.present_and_follows(name, |name| name.split('/').try_for_each(names::dns_subdomain));
}

/// The name of an attribute or a capacity: an identifier, which a driver's name may qualify.
pub(super) fn attribute_name(name: &str, at: At<'_>) {
    let identifier = match name.split('/').collect::<Vec<_>>()[..] {
        [identifier] => identifier,
        [driver, identifier] => {
            driver_name(driver, at);
            identifier
        }
        // Upstream stores such names, so they must stay writable.
        _ => return,
    };
    at.at_most_bytes(identifier.len(), 32);
    at.present_and_follows(identifier, crate::policy::identifier);
}

pub(super) fn selectors(selectors: &[DeviceSelector], at: At<'_>) {
    each(selectors, MAX_ITEMS, at, |selector, at| match &selector.cel {
        None => at.field("cel").required(""),
        Some(cel) if cel.expression.len() > MAX_TEXT_BYTES => {
            at.field("cel.expression").at_most_bytes(cel.expression.len(), MAX_TEXT_BYTES);
        }
        Some(cel) => super::selector::validate(&cel.expression, at.field("cel.expression")),
    });
}

/// `at` is the configuration that holds `opaque`.
pub(super) fn configuration(opaque: Option<&OpaqueDeviceConfiguration>, at: At<'_>) {
    let Some(opaque) = opaque else { return at.field("opaque").required("") };
    driver_name(&opaque.driver, at.field("opaque.driver"));
    json_object(&opaque.parameters, at.field("opaque.parameters"));
}

pub(super) fn json_object(RawJson(text): &RawJson, at: At<'_>) {
    match serde_json::from_slice(text) {
        _ if text.is_empty() => at.required(""),
        _ if text.len() > MAX_TEXT_BYTES => at.at_most_bytes(text.len(), MAX_TEXT_BYTES),
        Ok(Value::Object(_)) => {}
        Ok(Value::Null) => at.required(""),
        _ => at.invalid("<value omitted>", "must be a JSON object"),
    }
}
