use keelson_api::{Message, yaml};

use super::*;

pub(crate) fn definition(schema: &str, version: &str) -> CustomResourceDefinition {
    let text = format!(
        "{{metadata: {{name: pies.food.example}}, spec: {{group: food.example, scope: Cluster, names: {{kind: Pie, plural: pies}},
          versions: [{{name: v1, served: true, storage: true, {version}
            schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {{{schema}}}, status: {{type: integer}}}}}}}}}}]}}}}"
    );
    let mut definition = CustomResourceDefinition::from_value(&yaml::document(text.as_bytes()).unwrap()).unwrap();
    Definitions::fill_defaults(&mut definition);
    definition
}

#[test]
fn a_schema_must_be_structural_and_its_rules_cheap() {
    let ruled = |schema: &str, rule: &str| format!("{schema}, x-kubernetes-validations: [{{rule: '{rule}'}}]");
    let (texts, pairs) = ("type: array, items: {type: string}", "self.all(a, self.all(b, a.contains(b)))");
    for (schema, expected) in [
        ("x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]", ""),
        ("description: untyped", ".type Required"),
        ("type: array", ".items Required"),
        ("type: string, anyOf: [{default: a}]", ".anyOf[0].default Forbidden"),
        ("type: string, pattern: (", ".pattern Invalid"),
        ("type: string, $ref: a", ".$ref Forbidden"),
        ("type: integer, minimum: 1, default: 0", ".default Invalid"),
        ("type: object, default: {a: 1}", ".default Invalid"),
        ("type: array, x-kubernetes-list-type: set, items: {type: object}", ".items.x-kubernetes-map-type Invalid"),
        (&ruled("type: integer", "self > 0"), ""),
        (&ruled("type: integer", "self.size() > 0"), ".x-kubernetes-validations[0].rule Invalid"),
        (&ruled(texts, pairs), ".x-kubernetes-validations[0].rule Forbidden"),
        (&ruled("type: array, maxItems: 9, items: {type: string, maxLength: 9}", pairs), ""),
        (
            &format!("type: array, items: {{{}}}", ruled("type: boolean", "self == oldSelf")),
            ".items.x-kubernetes-validations[0].rule Invalid",
        ),
    ] {
        let faults = definitions().validate(&definition(schema, ""), None, Part::Main);
        let first = faults.first().map(|fault| format!("{} {:?}", fault.field, fault.problem)).unwrap_or_default();
        assert_eq!(first.trim_start_matches("spec.validation.openAPIV3Schema.properties[spec]"), expected, "{schema}");
    }
}

#[test]
fn a_scale_path_leads_no_deeper_than_an_object_can_be() {
    let faults = |steps: usize| {
        let path = format!(".spec{}", ".a".repeat(steps - 1));
        let scale =
            format!("subresources: {{scale: {{specReplicasPath: '{path}', statusReplicasPath: '.status.a'}}}},");
        let faults = definitions().validate(&definition("type: object", &scale), None, Part::Main);
        faults.into_iter().map(|fault| fault.field).collect::<Vec<_>>()
    };
    assert_eq!(faults(crate::MAX_DEPTH), [""; 0]);
    assert_eq!(faults(crate::MAX_DEPTH + 1), ["spec.subresources.scale.specReplicasPath"]);
}

#[test]
fn a_name_that_is_taken_holds_a_definition_back_until_it_is_free() {
    let (mut pies, now) = (definition("type: string", ""), Time::default());
    let tarts = CustomResourceDefinitionNames { short_names: vec!["pie".to_owned()], ..Default::default() };
    settle_names(&mut pies, &[&tarts], now);
    assert_eq!((has_condition(&pies, "Established"), &*pies.status.conditions[0].reason), (false, "SingularConflict"));
    settle_names(&mut pies, &[], now);
    assert!(has_condition(&pies, "Established") && pies.status.accepted_names == pies.spec.names);
}

#[test]
fn what_the_older_version_states_once_goes_to_each_version() {
    let mut stored = serde_json::json!({"apiVersion": "apiextensions.k8s.io/v1beta1", "spec": {
        "versions": [{"name": "v1"}, {"name": "v2"}],
        "validation": {"openAPIV3Schema": {"type": "object"}},
        "additionalPrinterColumns": [{"JSONPath": ".a"}],
        "conversion": {"webhookClientConfig": {"url": "https://a"}, "conversionReviewVersions": ["v1"]},
    }});
    older::upgrade(&mut stored);
    let spec = CustomResourceDefinition::from_value(&stored).unwrap().spec;
    assert!(
        spec.versions.iter().all(|one| schema_of(one).is_some() && one.additional_printer_columns[0].json_path == ".a")
    );
    assert_eq!(spec.conversion.unwrap().webhook.unwrap().conversion_review_versions, ["v1"]);
}
