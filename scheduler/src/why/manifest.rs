//! The pods that a manifest would make.

use anyhow::{Context, Result, ensure};
use keelson_api::core::{Pod, PodTemplateSpec};
use keelson_api::meta::ObjectMeta;
use keelson_api::yaml;
use serde_json::Value;

use crate::config::message;

/// Where the workloads' kinds keep their template.
const TEMPLATES: [&str; 2] = ["/spec/template", "/spec/jobTemplate/spec/template"];

/// Each with what to call it, such as `deployment/web`. Objects that make no pod are passed over.
pub fn pods(text: &[u8], namespace: &str) -> Result<Vec<(String, Pod)>> {
    let documents = yaml::documents(text)?;
    let objects =
        documents.iter().flat_map(|it| it["items"].as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let mut pods = Vec::new();
    for object in objects {
        let text_at = |pointer| object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let name = text_at("/metadata/name").or(text_at("/metadata/generateName")).unwrap_or_default();
        let title = format!("{}/{name}", text_at("/kind").unwrap_or_default().to_lowercase());
        let Some(PodTemplateSpec { metadata, spec }) = template(object).with_context(|| title.clone())? else {
            continue;
        };
        let metadata = ObjectMeta {
            // A pod of the manifest's own name may exist.
            generate_name: "why-".to_owned(),
            namespace: text_at("/metadata/namespace").unwrap_or(namespace).to_owned(),
            labels: metadata.labels,
            annotations: metadata.annotations,
            ..ObjectMeta::default()
        };
        pods.push((title, Pod { metadata, spec, ..Pod::default() }));
    }
    ensure!(!pods.is_empty(), "it has no pod, and no workload with a pod template");
    Ok(pods)
}

fn template(object: &Value) -> Result<Option<PodTemplateSpec>> {
    if object["kind"] == "Pod" {
        return message(object).map(|Pod { metadata, spec, .. }| Some(PodTemplateSpec { metadata, spec }));
    }
    let found =
        TEMPLATES.iter().filter_map(|at| object.pointer(at)).find(|it| it.pointer("/spec/containers").is_some());
    let Some(mut template): Option<PodTemplateSpec> = found.map(message).transpose()? else { return Ok(None) };
    // A StatefulSet's controller adds these volumes, which the containers mount.
    for claim in object.pointer("/spec/volumeClaimTemplates").and_then(Value::as_array).into_iter().flatten() {
        let name = &claim["metadata"]["name"];
        template
            .spec
            .volumes
            .push(message(&serde_json::json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))?);
    }
    Ok(Some(template))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_pod_and_template_is_found_in_a_file_as_people_save_it() {
        let text = "\u{feff}# web\r\n---\r\n{kind: Service, metadata: {name: web}}\r\n---\r\n---\r\n\
            {kind: Pod, metadata: {name: one, namespace: shop}, spec: {containers: [{name: a}]}}\r\n---\r\n\
            {kind: List, items: [{kind: CronJob, metadata: {name: two}, spec: {jobTemplate: {spec: {template: \
            {metadata: {labels: {app: b}}, spec: {containers: [{name: b}]}}}}}}]}\r\n";
        let pods = super::pods(text.as_bytes(), "home").unwrap();
        let found = Vec::from_iter(
            pods.iter().map(|(title, pod)| (&**title, &*pod.metadata.namespace, pod.metadata.labels.len())),
        );
        assert_eq!(found, [("pod/one", "shop", 0), ("cronjob/two", "home", 1)]);
    }

    #[test]
    fn a_misspelt_field_or_a_file_without_pods_is_an_error() {
        let error = |text: &str| format!("{:#}", super::pods(text.as_bytes(), "home").unwrap_err());
        assert!(error("{kind: Pod, metadata: {name: a}, spec: {nodeSelektor: {}}}").contains("nodeSelektor"));
        assert!(error("").contains("no pod"));
    }
}
