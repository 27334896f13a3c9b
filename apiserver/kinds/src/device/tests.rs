use crate::Part;
use crate::testing::{creates, updates};

#[test]
fn a_selector_must_be_a_question_about_a_device() {
    let class = |expression: &str| format!("spec: {{selectors: [{{cel: {{expression: \"{expression}\"}}}}]}}");
    let refused = "spec.selectors[0].cel.expression Invalid";
    creates(
        "DeviceClass",
        &[
            (
                &class(
                    "device.attributes['a.example'].model == 'b' && device.capacity['a.example'].memory.isGreaterThan(quantity('1Gi'))",
                ),
                "",
            ),
            (&class("device.driver"), refused),
            (&class("device.colour == 'red'"), refused),
        ],
    );
}

#[test]
fn a_claim_never_changes() {
    let claim = "spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu}}]}}";
    updates("ResourceClaim", Part::Main, claim, &[("gpu", "gpu", ""), ("gpu", "nic", "spec Invalid")]);
}
