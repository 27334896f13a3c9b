//! The pods that a file describes, under the API server's own defaults and validation.

use anyhow::{Result, anyhow, bail, ensure};
use keelson_api::core::{Pod, Toleration};
use keelson_api::meta::ObjectMeta;
use keelson_api::yaml::Lines;
use keelson_api::{Message, json, yaml};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::SOURCE;
use crate::sources::Source;
use crate::volume;

pub fn read(text: &[u8], node: &str) -> Result<Vec<Pod>> {
    let read =
        |(index, document)| read_one(document, node).map_err(|error| anyhow!(Lines::nth(text, index).locate(error)));
    yaml::documents(text)?.iter().enumerate().map(read).collect()
}

fn read_one(document: &Value, node: &str) -> Result<Pod> {
    ensure!(document["apiVersion"] == "v1" && document["kind"] == "Pod", "only a v1 Pod can be static");
    let mut stated = Pod::default();
    if let Some(fault) = json::decode_value(document, &mut stated)?.faults.first() {
        bail!("{fault}");
    }
    let ObjectMeta { name, namespace, labels, annotations, .. } = stated.metadata;
    ensure!(!name.is_empty(), "metadata.name is missing");
    let place = ObjectMeta::named(if namespace.is_empty() { "default" } else { &namespace }, &format!("{name}-{node}"));
    let mut pod = Pod { metadata: ObjectMeta { labels, annotations, ..place }, spec: stated.spec, ..Pod::default() };
    pod.spec.node_name = node.to_owned();
    pod.spec.tolerations.push(Toleration {
        operator: "Exists".into(),
        effect: "NoExecute".into(),
        ..Toleration::default()
    });
    // Before the defaults, which a later release may add to: the same file must stay the same pod.
    pod.metadata.uid = hex::encode(&digest(&SHA256, &pod.to_protobuf()).as_ref()[..16]);
    pod.metadata.annotations.insert(SOURCE.to_owned(), "file".to_owned());
    pod.metadata.annotations.insert("kubernetes.io/config.hash".to_owned(), pod.metadata.uid.clone());

    if let Some(fault) = keelson_kinds::complete_pod(&mut pod).first() {
        bail!("{fault}");
    }
    match needs(&pod) {
        Some(what) => bail!("a static pod must run without the API server, and this one needs {what}"),
        None => Ok(pod),
    }
}

fn needs(Pod { spec, .. }: &Pod) -> Option<String> {
    let projections = || spec.volumes.iter().filter_map(volume::projection);
    let for_pulls = spec.image_pull_secrets.iter().map(|secret| Source::secret(&secret.name));
    let for_files = projections().flat_map(|projection| volume::sources(&projection));
    let source = spec.all_containers().flat_map(Source::of_environment).chain(for_files).chain(for_pulls).next();
    let has_token = projections().any(|it| it.sources.iter().any(|source| source.service_account_token.is_some()));
    let account = (has_token || !spec.service_account_name.is_empty()).then(|| "a service account".to_owned());
    source.map(|source| format!("the {source}")).or(account)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: &str =
        "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers: [{name: app, image: web}]\n";

    #[test]
    fn a_pod_is_the_same_however_its_file_is_saved() {
        let read = |text: &str, node| read(text.as_bytes(), node).unwrap();
        let clean = read(WEB, "a");
        assert_eq!((clean[0].metadata.name.as_str(), clean[0].spec.restart_policy.as_str()), ("web-a", "Always"));
        assert_eq!(read(&format!("\u{feff}# ours\n---\n---\n{WEB}---\n").replace('\n', "\r\n"), "a"), clean);
        for other in [read(WEB, "b"), read(&WEB.replace("image: web", "image: next"), "a")] {
            assert_ne!(other[0].metadata.uid, clean[0].metadata.uid);
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (from, to, cause) in [
            ("kind: Pod", "kind: Job", "only a v1 Pod"),
            ("{name: web}", "{}", "metadata.name is missing"),
            ("{name: web}", "{name: ../web}", "metadata.name"),
            ("image: web", "imag: web", "imag"),
            ("name: app", "name: App", "spec.containers[0].name"),
            ("spec:", "spec:\n  serviceAccountName: robot", "needs a service account"),
            ("spec:", "spec:\n  volumes: [{name: a, secret: {secretName: key}}]", r#"needs the secret "key""#),
            ("}]", "}", "invalid YAML"),
        ] {
            let error = read(WEB.replace(from, to).as_bytes(), "a").unwrap_err().to_string();
            assert!(error.contains(cause), "{to}: {error}");
        }
    }
}
