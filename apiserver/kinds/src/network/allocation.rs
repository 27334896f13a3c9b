//! The ranges that Services get their addresses from, and the addresses that are taken.

use jiff::Timestamp;
use keelson_api::names;
use keelson_api::networking::{IPAddress, ServiceCIDR};
use serde_json::Value;

use crate::address;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

pub(crate) struct IPAddresses;

impl Strategy for IPAddresses {
    type Object = IPAddress;
    const INFO: Info = Info { short_names: &["ip"], ..Info::PLAIN };
    const NAME_RULE: fn(&str) -> Result<(), String> = address::strict_ip;
    const COLUMNS: &'static [Column] = &[NAME, Column::text("ParentRef", "The object that holds the address.")];

    fn validate(address: &IPAddress, at: At<'_>) {
        let at = at.field("spec.parentRef");
        let Some(parent) = &address.spec.parent_ref else { return at.required("") };
        at.field("group").follows_if_set(&parent.group, names::dns_subdomain);
        at.field("resource").present_and_follows(&parent.resource, names::path_segment);
        at.field("name").present_and_follows(&parent.name, names::path_segment);
        at.field("namespace").follows(&parent.namespace, names::path_segment);
    }

    fn validate_update(address: &IPAddress, old: &IPAddress, at: At<'_>) {
        at.field("spec.parentRef").immutable(&address.spec.parent_ref, &old.spec.parent_ref);
    }

    fn row(address: &IPAddress, _now: Timestamp) -> Vec<Value> {
        let parent = address.spec.parent_ref.as_ref().map_or("<none>".to_owned(), |parent| {
            let after = |glue, text: &str| if text.is_empty() { String::new() } else { format!("{glue}{text}") };
            let resource = format!("{}{}", parent.resource, after('.', &parent.group)).to_lowercase();
            format!("{resource}{}/{}", after('/', &parent.namespace), parent.name)
        });
        cells![address.metadata.name, parent]
    }
}

pub(crate) struct ServiceCIDRs;

impl Strategy for ServiceCIDRs {
    type Object = ServiceCIDR;
    const INFO: Info = Info { parts: &[Part::Status], ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("CIDRs", "Its range of each IP family."), AGE];

    /// A write to the main part may set the status too, as upstream's may.
    fn prepare_update(ranges: &mut ServiceCIDR, old: &ServiceCIDR, part: Part) {
        if part == Part::Status {
            ranges.spec = old.spec.clone();
        }
    }

    fn validate(ranges: &ServiceCIDR, at: At<'_>) {
        let (at, ranges) = (at.field("spec.cidrs"), &ranges.spec.cidrs);
        match ranges.len() {
            0 => return at.required("needs a range"),
            3.. => return at.invalid(ranges, "may hold only two ranges"),
            _ => at.each(ranges, |range, at| at.follows(range, address::strict_cidr)),
        }
        let are_valid = ranges.iter().all(|range| address::strict_cidr(range).is_ok());
        if ranges.len() == 2 && are_valid && !address::is_dual_stack(ranges) {
            at.invalid(ranges, "may hold only one range of each IP family");
        }
    }

    /// The one change allowed is a second range, of the other family.
    fn validate_update(ranges: &ServiceCIDR, old: &ServiceCIDR, at: At<'_>) {
        let (at, ranges, old) = (at.field("spec.cidrs"), &ranges.spec.cidrs, &old.spec.cidrs);
        if ranges.len() != old.len() && (old.len(), ranges.len()) != (1, 2) {
            return at.immutable(ranges, old);
        }
        ranges.iter().zip(old).enumerate().for_each(|(index, (range, old))| at.index(index).immutable(range, old));
    }

    fn row(ranges: &ServiceCIDR, now: Timestamp) -> Vec<Value> {
        cells![ranges.metadata.name, ranges.spec.cidrs.join(","), age(ranges.metadata.creation_timestamp, now)]
    }
}
