//! Namespaces.

use jiff::Timestamp;
use keelson_api::core::{Namespace, NamespaceStatus};
use keelson_api::names;
use serde_json::Value;

use crate::strategy::or;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy};

/// The namespace controller removes this once the namespace is empty.
const FINALIZER: &str = "kubernetes";

pub(crate) struct Namespaces;

impl Strategy for Namespaces {
    type Object = Namespace;
    const INFO: Info = Info {
        short_names: &["ns"],
        parts: &[Part::Finalize, Part::Status],
        fields: &["status.phase"],
        returns_deleted: true,
        deletes_collections: false,
        ..Info::PLAIN
    };
    const NAME_RULE: fn(&str) -> Result<(), String> = names::dns_label;
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Status", "Active or Terminating."), AGE];

    fn fill_defaults(namespace: &mut Namespace) {
        or(&mut namespace.status.phase, "Active");
        if !namespace.metadata.name.is_empty() {
            namespace.metadata.labels.insert("kubernetes.io/metadata.name".to_owned(), namespace.metadata.name.clone());
        }
    }

    fn prepare_create(namespace: &mut Namespace) {
        namespace.status = NamespaceStatus::default();
        // Again, since a generated name is known only now.
        Self::fill_defaults(namespace);
        if !namespace.spec.finalizers.iter().any(|name| name == FINALIZER) {
            namespace.spec.finalizers.push(FINALIZER.to_owned());
        }
    }

    fn prepare_update(namespace: &mut Namespace, old: &Namespace, part: Part) {
        if part != Part::Finalize {
            namespace.spec = old.spec.clone();
        }
        if part != Part::Status {
            namespace.status = old.status.clone();
        }
    }

    fn validate(namespace: &Namespace, at: At<'_>) {
        for (key, value) in &namespace.metadata.labels {
            let is_level = ["privileged", "baseline", "restricted"].contains(&value.as_str());
            let is_version =
                value == "latest" || value.strip_prefix("v1.").is_some_and(|minor| minor.parse::<u32>().is_ok());
            let fault = match key.strip_prefix("pod-security.kubernetes.io/") {
                Some("enforce" | "audit" | "warn") if !is_level => "must be one of privileged, baseline, restricted",
                Some("enforce-version" | "audit-version" | "warn-version") if !is_version => {
                    r#"must be "latest" or "v1.x""#
                }
                _ => continue,
            };
            at.field("metadata.labels").key(key).invalid(value, fault);
        }
        for name in &namespace.spec.finalizers {
            at.field("spec.finalizers").follows(name, names::qualified_name);
            at.field("spec.finalizers").follows(name, crate::metadata::finalizer_name);
        }
    }

    fn validate_status(namespace: &Namespace, _old: &Namespace, at: At<'_>) {
        let phase = if namespace.metadata.is_deleting() { "Terminating" } else { "Active" };
        if namespace.status.phase != phase {
            at.field("status.Phase")
                .invalid(&namespace.status.phase, &format!("must be {phase}, as deletionTimestamp says"));
        }
    }

    fn begin_deletion(namespace: &mut Namespace) {
        "Terminating".clone_into(&mut namespace.status.phase);
    }

    fn is_held(namespace: &Namespace) -> bool {
        !namespace.spec.finalizers.is_empty()
    }

    fn fields(namespace: &Namespace) -> Vec<String> {
        vec![namespace.status.phase.clone()]
    }

    fn row(namespace: &Namespace, now: Timestamp) -> Vec<Value> {
        cells![namespace.metadata.name, namespace.status.phase, age(namespace.metadata.creation_timestamp, now)]
    }
}
