//! APIServices: which server answers for a group version.

use jiff::Timestamp;
use keelson_api::apiregistration::{APIService, APIServiceCondition, APIServiceSpec};
use keelson_api::{Time, names};
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata};

pub(crate) struct APIServices;

impl Strategy for APIServices {
    type Object = APIService;
    const INFO: Info = Info {
        categories: &["api-extensions"],
        folder: Some("apiregistration.k8s.io/apiservices"),
        parts: &[Part::Status],
        update_needs_version: true,
        stored_as_json: true,
        ..Info::PLAIN
    };
    const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;
    const KNOWS_FINALIZERS: bool = false;
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Service", "The Service that answers, or Local."),
        Column::text("Available", "Whether it answers."),
        AGE,
    ];

    fn fill_defaults(api: &mut APIService) {
        if let Some(service) = &mut api.spec.service {
            service.port.get_or_insert(443);
        }
    }

    fn prepare_create(api: &mut APIService) {
        let local = api.spec.service.is_none().then(|| APIServiceCondition {
            r#type: "Available".to_owned(),
            status: "True".to_owned(),
            last_transition_time: Some(Time::now()),
            reason: "Local".to_owned(),
            message: "The API server itself serves this version".to_owned(),
        });
        api.status.conditions = Vec::from_iter(local);
    }

    fn prepare_update(api: &mut APIService, old: &APIService, part: Part) {
        if part == Part::Status {
            api.spec = old.spec.clone();
            metadata::keep(&mut api.metadata, &old.metadata);
        } else {
            api.status = old.status.clone();
        }
    }

    fn validate(api: &APIService, at: At<'_>) {
        let expected = format!("{}.{}", api.spec.version, api.spec.group);
        for (field, name) in [("name", &api.metadata.name), ("generateName", &api.metadata.generate_name)] {
            if !name.is_empty() && *name != expected {
                at.field("metadata").field(field).invalid(name, &format!("must be VERSION.GROUP: {expected:?}"));
            }
        }
        validate_spec(&api.spec, at.field("spec"));
    }

    fn validate_status(api: &APIService, _old: &APIService, at: At<'_>) {
        at.field("status.conditions").each(&api.status.conditions, |condition, at| {
            at.field("status").one_of(&condition.status, &["True", "False", "Unknown"]);
        });
    }

    fn row(api: &APIService, now: Timestamp) -> Vec<Value> {
        let service = api.spec.service.as_ref().map(|service| format!("{}/{}", service.namespace, service.name));
        let available = match api.status.conditions.iter().find(|condition| condition.r#type == "Available") {
            None => "Unknown".to_owned(),
            Some(found) if found.status == "True" || found.reason.is_empty() => found.status.clone(),
            Some(found) => format!("{} ({})", found.status, found.reason),
        };
        let service = service.as_deref().unwrap_or("Local");
        cells![api.metadata.name, service, available, age(api.metadata.creation_timestamp, now)]
    }
}

fn validate_spec(spec: &APIServiceSpec, at: At<'_>) {
    if spec.group.is_empty() && spec.version != "v1" {
        at.field("group").required("only v1 may have no group");
    }
    at.field("group").follows_if_set(&spec.group, names::dns_subdomain);
    at.field("version").follows(&spec.version, names::letter_label);
    at.field("groupPriorityMinimum").within(spec.group_priority_minimum, 1, 20_000);
    at.field("versionPriority").within(spec.version_priority, 1, 1000);

    let has_bundle = !spec.ca_bundle.0.is_empty();
    if spec.insecure_skip_tls_verify && (has_bundle || spec.service.is_none()) {
        at.field("insecureSkipTLSVerify").invalid(true, "needs a service, and no caBundle");
    }
    match &spec.service {
        None if has_bundle => at.field("caBundle").invalid(spec.ca_bundle.0.len(), "needs a service"),
        None => {}
        Some(service) => {
            at.field("service.namespace").present(&service.namespace);
            at.field("service.name").present(&service.name);
            at.field("service.port").within(service.port.unwrap_or(0), 1, 65535);
        }
    }
}
