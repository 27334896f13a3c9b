//! Leases.

use jiff::Timestamp;
use keelson_api::coordination::Lease;
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

pub(crate) struct Leases;

impl Strategy for Leases {
    type Object = Lease;
    const INFO: Info = Info { creates_on_update: true, update_needs_version: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Holder", "Who holds the lease."), AGE];

    /// Coordinated election is off by default in 1.34, and its fields are dropped.
    fn prepare_create(lease: &mut Lease) {
        (lease.spec.strategy, lease.spec.preferred_holder) = (None, None);
    }

    fn prepare_update(lease: &mut Lease, _old: &Lease, _part: Part) {
        Self::prepare_create(lease);
    }

    fn validate(lease: &Lease, at: At<'_>) {
        if let Some(seconds @ ..=0) = lease.spec.lease_duration_seconds {
            at.field("spec.leaseDurationSeconds").invalid(seconds, "must be greater than 0");
        }
        at.field("spec.leaseTransitions").not_negative(lease.spec.lease_transitions.unwrap_or(0));
    }

    fn row(lease: &Lease, now: Timestamp) -> Vec<Value> {
        let holder = lease.spec.holder_identity.as_deref().unwrap_or_default();
        cells![lease.metadata.name, holder, age(lease.metadata.creation_timestamp, now)]
    }
}
