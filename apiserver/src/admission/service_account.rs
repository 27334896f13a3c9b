//! Gives a new pod its service account, and the files with which it reaches the API.

use keelson_api::core::{Pod, PodSpec, ServiceAccount, Volume, VolumeMount};
use keelson_api::{Message, Object};
use keelson_kinds::downcast;
use serde_json::json;

use super::Attempt;
use crate::auth::references;
use crate::rest::generate_name;
use crate::status::Result;

const CONFINES: &str = "kubernetes.io/enforce-mountable-secrets";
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

/// A mirror runs without the API, and an account may confine its pods to the Secrets that it lists.
pub async fn check(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    let adds_containers = attempt.old.is_none() || attempt.access.subresource == "ephemeralcontainers";
    let Some(pod) = downcast::<Pod>(object).filter(|_| adds_containers) else { return Ok(()) };
    let secrets =
        || references(&mut pod.spec.clone()).into_iter().filter(|(of, _)| *of == "secrets").map(|(_, name)| name);
    if pod.is_mirror() {
        let sources = pod.spec.volumes.iter().flat_map(|volume| &volume.projected).flat_map(|it| &it.sources);
        let has_token = sources.into_iter().any(|source| source.service_account_token.is_some());
        let is_alone = pod.spec.service_account_name.is_empty() && !has_token && secrets().next().is_none();
        return is_alone
            .then_some(())
            .ok_or_else(|| attempt.refuse(pod, "a mirror pod may not use service accounts or secrets"));
    }
    let found =
        attempt.server.look_up::<ServiceAccount>(&pod.metadata.namespace, &pod.spec.service_account_name).await?;
    let account = found.as_ref().map(|entry| entry.shared::<ServiceAccount>());
    let Some(account) = account.filter(|it| it.metadata.annotation(CONFINES) == Some("true")) else { return Ok(()) };
    let listed = account.secrets.iter().map(|it| &it.name).chain(account.image_pull_secrets.iter().map(|it| &it.name));
    secrets().find(|name| listed.clone().all(|listed| listed != name)).map_or(Ok(()), |name| {
        Err(attempt
            .refuse(pod, format!("service account {} does not reference the secret {name:?}", account.metadata.name)))
    })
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
