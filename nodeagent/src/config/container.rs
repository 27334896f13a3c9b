//! One run of a container.

use std::path::Path;

use anyhow::{Result, ensure};
use keelson_api::core::{Container, Pod};
use keelson_proto_cri as cri;

use super::env::{Env, expand};
use super::resources::{Limits, oom_score};
use super::{sandbox, security};
use crate::folders::log_name;
use crate::runtime::{Abilities, keys};

/// What was found out or prepared for the run.
pub struct Parts<'a> {
    pub attempt: u32,
    pub streak: u32,
    pub image: &'a cri::Image,
    pub env: Env,
    pub mounts: Vec<cri::Mount>,
    pub devices: Vec<cri::Device>,
    /// The container whose processes an ephemeral one is to see.
    pub target: Option<String>,
    pub node_memory_bytes: i64,
    pub accounts_swap: bool,
    pub abilities: Abilities,
    pub seccomp_profiles: &'a Path,
}

pub fn config(pod: &Pod, container: &Container, parts: Parts<'_>) -> Result<cri::ContainerConfig> {
    let Parts { attempt, env, .. } = parts;
    let mut security_context = security::of_container(pod, container, parts.image, parts.seccomp_profiles)?;
    ensure!(
        parts.abilities.strict_groups
            || security_context.supplemental_groups_policy() == cri::SupplementalGroupsPolicy::Merge,
        "the node's runtime does not support the supplementalGroupsPolicy Strict"
    );
    if let (Some(namespaces), Some(target)) = (&mut security_context.namespace_options, parts.target) {
        namespaces.set_pid(cri::NamespaceMode::Target);
        namespaces.target_id = target;
    }
    let mut labels = sandbox::labels(pod);
    labels.insert(keys::CONTAINER_NAME.to_owned(), container.name.clone());
    let annotations = [
        (keys::RESTART_COUNT, attempt.to_string()),
        (keys::STREAK, parts.streak.to_string()),
        (keys::IMAGE, container.image.clone()),
    ];
    let mut resources = Limits::of_container(pod, container).to_cri(parts.accounts_swap);
    resources.oom_score_adj = oom_score(pod, container, parts.node_memory_bytes);
    Ok(cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: container.name.clone(), attempt }),
        // By id, so that the image which runs is the one that was checked.
        image: Some(cri::ImageSpec {
            image: parts.image.id.clone(),
            user_specified_image: container.image.clone(),
            ..Default::default()
        }),
        command: container.command.iter().map(|word| expand(word, &env)).collect(),
        args: container.args.iter().map(|word| expand(word, &env)).collect(),
        working_dir: container.working_dir.clone(),
        envs: env.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
        mounts: parts.mounts,
        devices: parts.devices,
        labels,
        annotations: annotations.map(|(key, value)| (key.to_owned(), value)).into(),
        log_path: log_name(&container.name, attempt),
        stdin: container.stdin,
        stdin_once: container.stdin_once,
        tty: container.tty,
        linux: Some(cri::LinuxContainerConfig { resources: Some(resources), security_context: Some(security_context) }),
        ..Default::default()
    })
}
