//! The mounts of one run of a container.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelson_api::core::{Container, Pod, Volume, VolumeMount};
use keelson_proto_cri as cri;
use keelson_proto_cri::MountPropagation;

use super::persistent::is_persistent;
use super::{projection, sub_path};
use crate::config::env::{Env, expand};
use crate::folders::{self, Folders};
use crate::runtime::Abilities;

const HOSTS: &str = "/etc/hosts";

pub fn mounts(
    folders: &Folders,
    pod: &Pod,
    container: &Container,
    attempt: u32,
    env: &Env,
    abilities: Abilities,
) -> Result<Vec<cri::Mount>> {
    let bind = |from: &Path, to: &str| cri::Mount {
        host_path: from.display().to_string(),
        container_path: Path::new("/").join(to).display().to_string(),
        selinux_relabel: true,
        ..Default::default()
    };
    let mut mounts = Vec::new();
    for (index, asked) in container.volume_mounts.iter().enumerate() {
        let volume = pod.spec.volumes.iter().find(|volume| volume.name == asked.name);
        let volume = volume.with_context(|| format!("the pod has no volume {:?}", asked.name))?;
        let of_host = volume.host_path.as_ref().map(|it| PathBuf::from(&it.path));
        let mut from = of_host.unwrap_or_else(|| folders.volume(pod, &volume.name));
        let part = if asked.sub_path_expr.is_empty() {
            asked.sub_path.clone()
        } else {
            expand_path(&asked.sub_path_expr, env)?
        };
        if !part.is_empty() {
            let target = folders.sub_path(pod, &container.name, index);
            sub_path::bind(&from, &part, &target)?;
            from = target;
        }
        let propagation = match asked.mount_propagation.as_deref() {
            Some("HostToContainer") => MountPropagation::PropagationHostToContainer,
            Some("Bidirectional") => MountPropagation::PropagationBidirectional,
            _ => MountPropagation::PropagationPrivate,
        };
        let recursive_read_only = is_recursively_read_only(asked, abilities);
        ensure!(
            recursive_read_only || asked.recursive_read_only.as_deref() != Some("Enabled"),
            "the node's runtime does not support recursiveReadOnly, which the mount of {:?} needs",
            asked.name
        );
        mounts.push(cri::Mount {
            recursive_read_only,
            readonly: asked.read_only || is_read_only(volume),
            selinux_relabel: volume.host_path.is_none() && !is_persistent(volume),
            propagation: propagation.into(),
            ..bind(&from, &asked.mount_path)
        });
    }
    if mounts.iter().all(|mount| mount.container_path != HOSTS) {
        mounts.push(bind(&folders.hosts_file(pod), HOSTS));
    }
    if !container.termination_message_path.is_empty() {
        let file = folders.termination_message(pod, &container.name, attempt);
        folders::write(&file, b"", 0o666)?;
        mounts.push(bind(&file, &container.termination_message_path));
    }
    Ok(mounts)
}

pub fn devices(folders: &Folders, pod: &Pod, container: &Container) -> Vec<cri::Device> {
    let devices = container.volume_devices.iter().map(|asked| {
        let is_read_only = pod.spec.volumes.iter().any(|volume| volume.name == asked.name && is_read_only(volume));
        cri::Device {
            container_path: asked.device_path.clone(),
            host_path: folders.volume(pod, &asked.name).display().to_string(),
            permissions: if is_read_only { "r" } else { "mrw" }.to_owned(),
        }
    });
    devices.collect()
}

fn is_read_only(volume: &Volume) -> bool {
    projection(volume).is_some()
        || volume.persistent_volume_claim.as_ref().is_some_and(|it| it.read_only)
        || volume.csi.as_ref().is_some_and(|it| it.read_only == Some(true))
}

pub fn is_recursively_read_only(mount: &VolumeMount, abilities: Abilities) -> bool {
    abilities.recursive_read_only && matches!(mount.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible"))
}

/// A variable without a value would make pods share a folder that is meant to tell them apart.
fn expand_path(expression: &str, env: &Env) -> Result<String> {
    let unescaped = expression.replace("$$", "");
    for (name, _) in unescaped.split("$(").skip(1).filter_map(|rest| rest.split_once(')')) {
        env.get(name)
            .filter(|value| !value.is_empty())
            .with_context(|| format!("missing value for {name} in subPathExpr"))?;
    }
    Ok(expand(expression, env))
}
