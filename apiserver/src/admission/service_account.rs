//! Gives a new pod its service account, and the files with which it reaches the API.

use keelson_api::Message;
use keelson_api::core::{Pod, PodSpec, ServiceAccount, Volume, VolumeMount};
use serde_json::json;

use super::Attempt;
use crate::rest::generate_name;
use crate::status::Result;

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub async fn equip(attempt: Attempt<'_>, pod: &mut Pod) -> Result<()> {
    // A mirror only shows a pod that its node already runs.
    if pod.is_mirror() {
        return Ok(());
    }
    if pod.spec.service_account_name.is_empty() {
        "default".clone_into(&mut pod.spec.service_account_name);
    }
    let (namespace, name) = (&pod.metadata.namespace, &pod.spec.service_account_name);
    let Some(entry) = attempt.server.look_up::<ServiceAccount>(namespace, name).await? else {
        return Err(attempt.refuse(
            pod,
            format!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found"),
        ));
    };
    let account = entry.shared::<ServiceAccount>();
    if pod.spec.image_pull_secrets.is_empty() {
        pod.spec.image_pull_secrets = account.image_pull_secrets.clone();
    }
    if pod.spec.automount_service_account_token.or(account.automount_service_account_token) != Some(false) {
        mount_token(&mut pod.spec);
    }
    Ok(())
}

fn mount_token(spec: &mut PodSpec) {
    let existing =
        spec.volumes.iter().find(|volume| volume.name.starts_with(VOLUME_PREFIX)).map(|volume| volume.name.clone());
    let name = existing.clone().unwrap_or_else(|| generate_name(VOLUME_PREFIX));
    let mut is_mounted = false;
    for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
        if !container.volume_mounts.iter().any(|mount| mount.mount_path == MOUNT_PATH) {
            let mount = VolumeMount {
                name: name.clone(),
                read_only: true,
                mount_path: MOUNT_PATH.to_owned(),
                ..Default::default()
            };
            container.volume_mounts.push(mount);
            is_mounted = true;
        }
    }
    if is_mounted && existing.is_none() {
        let volume = json!({"name": name, "projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]}});
        spec.volumes.push(Volume::from_value(&volume).expect("the literal is a volume"));
    }
}
