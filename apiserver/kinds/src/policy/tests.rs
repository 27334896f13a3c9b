use crate::testing::creates;

#[test]
fn a_webhook_is_reached_safely_and_its_conditions_compile() {
    let hook = |url: &str, condition: &str| {
        format!(
            "webhooks: [{{name: a.b.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {{url: '{url}'}},
              matchConditions: [{{name: a, expression: \"{condition}\"}}]}}]"
        )
    };
    creates(
        "ValidatingWebhookConfiguration",
        &[
            (&hook("https://a.example/", "!authorizer.group('').resource('pods').check('get').allowed()"), ""),
            (&hook("http://a.example/", "true"), "webhooks[0].clientConfig.url Invalid"),
            (&hook("https://a.example/", "1 + 1"), "webhooks[0].matchConditions[0].expression Invalid"),
        ],
    );
}

#[test]
fn a_policy_may_use_only_the_variables_that_it_defines() {
    let policy = |rule: &str| {
        format!(
            "spec: {{matchConstraints: {{resourceRules: [{{apiGroups: [a], apiVersions: [v1], operations: [CREATE], resources: [b]}}]}},
              variables: [{{name: size, expression: object.size}}], validations: [{{expression: {rule}}}]}}"
        )
    };
    let refused = "spec.validations[0].expression Invalid";
    creates(
        "ValidatingAdmissionPolicy",
        &[
            (&policy("variables.size < 3"), ""),
            (&policy("variables.count < 3"), refused),
            (&policy("params.a == 1"), refused),
        ],
    );
}

#[test]
fn a_signing_request_holds_a_request() {
    creates(
        "CertificateSigningRequest",
        &[("spec: {signerName: a.example/b, usages: [any], request: AAAA}", "spec.request Invalid")],
    );
}
