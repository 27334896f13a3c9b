//! IngressClasses: which controller serves an Ingress.

use jiff::Timestamp;
use keelson_api::names;
use keelson_api::networking::{IngressClass, IngressClassParametersReference};
use serde_json::Value;

use super::ingress::validate_reference;
use crate::address::domain_and_path;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Strategy};

pub(crate) struct IngressClasses;

impl Strategy for IngressClasses {
    type Object = IngressClass;
    const INFO: Info = Info { has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Controller", "The controller that serves the class."),
        Column::text("Parameters", "The object that configures it."),
        AGE,
    ];

    fn fill_defaults(class: &mut IngressClass) {
        if let Some(parameters) = &mut class.spec.parameters {
            parameters.scope.get_or_insert_with(|| "Cluster".to_owned());
        }
    }

    fn is_new_generation(class: &IngressClass, old: &IngressClass) -> bool {
        class.spec != old.spec
    }

    fn validate(class: &IngressClass, at: At<'_>) {
        at.field("spec.controller").at_most_bytes(class.spec.controller.len(), 250);
        at.field("spec.controller").present_and_follows(&class.spec.controller, domain_and_path);
        class
            .spec
            .parameters
            .iter()
            .for_each(|parameters| validate_parameters(parameters, at.field("spec.parameters")));
    }

    fn validate_update(class: &IngressClass, old: &IngressClass, at: At<'_>) {
        at.field("spec.controller").immutable(&class.spec.controller, &old.spec.controller);
    }

    fn row(class: &IngressClass, now: Timestamp) -> Vec<Value> {
        let parameters = class.spec.parameters.as_ref().map_or("<none>".to_owned(), |target| {
            let group = target.api_group.as_ref().map(|group| format!(".{group}")).unwrap_or_default();
            format!("{}{group}/{}", target.kind, target.name)
        });
        cells![class.metadata.name, class.spec.controller, parameters, age(class.metadata.creation_timestamp, now)]
    }
}

fn validate_parameters(target: &IngressClassParametersReference, at: At<'_>) {
    validate_reference(target.api_group.as_deref(), &target.kind, &target.name, at);
    match (target.scope.as_deref().unwrap_or_default(), &target.namespace) {
        ("Namespace", None) => at.field("namespace").required("the scope is Namespace"),
        ("Namespace", Some(namespace)) => at.field("namespace").follows(namespace, names::dns_label),
        ("Cluster", Some(_)) => at.field("namespace").forbidden("the scope is Cluster"),
        (scope, _) => at.field("scope").one_of(scope, &["Cluster", "Namespace"]),
    }
}
