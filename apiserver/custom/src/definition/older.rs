//! kube-apiserver stores definitions as `v1beta1`, which states once what all versions share.

use serde_json::{Value, json};

pub fn upgrade(stored: &mut Value) {
    if stored["apiVersion"] != "apiextensions.k8s.io/v1beta1" {
        return;
    }
    let Some(spec) = stored["spec"].as_object_mut() else { return };
    let shared = [
        ("schema", spec.remove("validation")),
        ("subresources", spec.remove("subresources")),
        ("additionalPrinterColumns", spec.remove("additionalPrinterColumns")),
        ("selectableFields", spec.remove("selectableFields")),
    ];
    let versions = spec.get_mut("versions").and_then(Value::as_array_mut).into_iter().flatten();
    for version in versions.filter_map(Value::as_object_mut) {
        version.extend(shared.iter().filter_map(|(name, value)| Some(((*name).to_owned(), value.clone()?))));
        let columns = version.get_mut("additionalPrinterColumns").and_then(Value::as_array_mut).into_iter().flatten();
        for column in columns.filter_map(Value::as_object_mut) {
            let path = column.remove("JSONPath");
            column.insert("jsonPath".to_owned(), path.into());
        }
    }
    if let Some(Value::Object(conversion)) = spec.get_mut("conversion")
        && let Some(client) = conversion.remove("webhookClientConfig")
    {
        let versions = conversion.remove("conversionReviewVersions");
        conversion.insert("webhook".to_owned(), json!({"clientConfig": client, "conversionReviewVersions": versions}));
    }
}
