//! The files of a ConfigMap, Secret, downward API or projected volume. The first three are projections of one source.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keelson_api::core::{
    ConfigMapProjection, DownwardAPIProjection, Pod, ProjectedVolumeSource, SecretProjection,
    ServiceAccountTokenProjection, Volume, VolumeProjection,
};

use crate::config::fields::Downward;
use crate::sources::{Contents, Source};

const DEFAULT_MODE: i32 = 0o644;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub bytes: Vec<u8>,
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

/// By a relative path that stays inside the volume.
pub type Files = BTreeMap<PathBuf, File>;

/// `None` for a volume that the agent does not fill.
pub fn projection(volume: &Volume) -> Option<ProjectedVolumeSource> {
    let mut only = VolumeProjection::default();
    let default_mode = if let Some(it) = volume.config_map.as_deref().cloned() {
        only.config_map = Some(Box::new(ConfigMapProjection { name: it.name, items: it.items, optional: it.optional }));
        it.default_mode
    } else if let Some(it) = volume.secret.as_deref().cloned() {
        only.secret = Some(Box::new(SecretProjection { name: it.secret_name, items: it.items, optional: it.optional }));
        it.default_mode
    } else if let Some(it) = volume.downward_api.as_deref().cloned() {
        only.downward_api = Some(Box::new(DownwardAPIProjection { items: it.items }));
        it.default_mode
    } else {
        return volume.projected.as_deref().cloned();
    };
    Some(ProjectedVolumeSource { sources: vec![only], default_mode })
}

pub fn sources(projection: &ProjectedVolumeSource) -> Vec<Source> {
    let config_maps = projection.sources.iter().flat_map(|it| &it.config_map).map(|it| Source::config_map(&it.name));
    config_maps.chain(projection.sources.iter().flat_map(|it| &it.secret).map(|it| Source::secret(&it.name))).collect()
}

pub fn fs_group(pod: &Pod) -> Option<u32> {
    pod.spec.security_context.as_ref()?.fs_group?.try_into().ok()
}

/// The user that all of the pod's containers run as, if there is one.
fn sole_user(pod: &Pod) -> Option<u32> {
    let shared = pod.spec.security_context.as_ref().and_then(|context| context.run_as_user);
    let mut users =
        pod.spec.all_containers().map(|it| it.security_context.as_ref().and_then(|it| it.run_as_user).or(shared));
    let first = users.next()??;
    users.all(|user| user == Some(first)).then_some(first)?.try_into().ok()
}

/// Where two sources name one path, the later wins.
pub fn files(
    projection: &ProjectedVolumeSource,
    downward: Downward<'_>,
    contents: &Contents,
    token: impl Fn(&ServiceAccountTokenProjection) -> Option<String>,
) -> Result<Files> {
    let group = fs_group(downward.pod);
    let mut files = Files::new();
    let mut add = |path: &str, bytes: Vec<u8>, mode: Option<i32>, user: Option<u32>| -> Result<()> {
        let mode = mode.or(projection.default_mode).unwrap_or(DEFAULT_MODE).cast_unsigned() & 0o777;
        let mode = if group.is_some() { mode | 0o440 } else { mode };
        files.insert(inside(path)?, File { bytes, mode, user: user.unwrap_or(0), group: group.unwrap_or(0) });
        Ok(())
    };
    for part in &projection.sources {
        let config_map = part.config_map.iter().map(|it| (Source::config_map(&it.name), &it.items, it.optional));
        let secret = part.secret.iter().map(|it| (Source::secret(&it.name), &it.items, it.optional));
        for (source, items, optional) in config_map.chain(secret) {
            let Some(data) = contents.get(&source, optional)? else { continue };
            for (key, bytes) in data.values.iter().chain(&data.binary).filter(|_| items.is_empty()) {
                add(key, bytes.clone(), None, None)?;
            }
            for item in items {
                match data.values.get(&item.key).or(data.binary.get(&item.key)) {
                    Some(bytes) => add(&item.path, bytes.clone(), item.mode, None)?,
                    None => ensure!(optional == Some(true), "couldn't find key {} in {source}", item.key),
                }
            }
        }
        for item in part.downward_api.iter().flat_map(|it| &it.items) {
            let text = match (&item.field_ref, &item.resource_field_ref) {
                (Some(field), _) => downward.field(&field.field_path)?,
                (_, Some(resource)) => downward.resource(resource, "")?,
                _ => bail!("the file {} names no field and no resource", item.path),
            };
            add(&item.path, text.into_bytes(), item.mode, None)?;
        }
        if let Some(asked) = &part.service_account_token {
            // A token is closed to others wherever its reader is known.
            let user = sole_user(downward.pod);
            let text = token(asked).context("the token has not been issued")?;
            add(&asked.path, text.into_bytes(), user.or(group).map(|_| 0o600), user)?;
        }
    }
    Ok(files)
}

/// Names that begin with `..` are the volume's own.
fn inside(path: &str) -> Result<PathBuf> {
    let clean: PathBuf = std::path::Path::new(path).components().filter(|part| *part != Component::CurDir).collect();
    let plain = clean.components().all(|part| matches!(part, Component::Normal(_)));
    let name = clean.to_string_lossy();
    ensure!(plain && !name.is_empty() && !name.starts_with(".."), "{path:?} is not a path inside the volume");
    Ok(clean)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn listing(security: Value, volume: Value) -> Result<Vec<String>> {
        let pod =
            object(json!({"metadata": {"name": "web"}, "spec": {"securityContext": security, "containers": [{}]}}));
        let downward = Downward { pod: &pod, pod_addresses: &[], host_address: "", allocatable: &Default::default() };
        let contents = Contents::with([(Source::config_map("fruit"), &[("a", "apple"), ("b", "banana")][..])]);
        let files = files(&projection(&object(volume)).unwrap(), downward, &contents, |_| Some("jwt".into()))?;
        let line = |(path, File { bytes, mode, user, group }): (PathBuf, File)| {
            format!("{} {mode:o} {user}:{group} {}", path.display(), String::from_utf8(bytes).unwrap())
        };
        Ok(files.into_iter().map(line).collect())
    }

    #[test]
    fn items_choose_paths_and_modes() {
        let all = listing(json!({}), json!({"configMap": {"name": "fruit"}}));
        assert_eq!(all.unwrap(), ["a 644 0:0 apple", "b 644 0:0 banana"]);
        let items = json!([{"key": "a", "path": "./deep/a"}, {"key": "b", "path": "b", "mode": 0o755}, {"key": "c", "path": "c"}]);
        let some = |optional| json!({"configMap": {"name": "fruit", "defaultMode": 0o400, "items": items, "optional": optional}});
        assert_eq!(listing(json!({}), some(true)).unwrap(), ["b 755 0:0 banana", "deep/a 400 0:0 apple"]);
        assert_eq!(
            listing(json!({}), some(false)).unwrap_err().to_string(),
            r#"couldn't find key c in configmap "fruit""#
        );
    }

    #[test]
    fn owners_follow_the_security_context() {
        let volume = json!({"projected": {"sources": [
            {"secret": {"name": "absent", "optional": true}},
            {"downwardAPI": {"items": [{"path": "name", "mode": 0o400, "fieldRef": {"fieldPath": "metadata.name"}}]}},
            {"serviceAccountToken": {"path": "token"}},
        ]}});
        for (security, expected) in [
            (json!({}), ["name 400 0:0 web", "token 644 0:0 jwt"]),
            (json!({"runAsUser": 7}), ["name 400 0:0 web", "token 600 7:0 jwt"]),
            (json!({"fsGroup": 9}), ["name 440 0:9 web", "token 640 0:9 jwt"]),
        ] {
            assert_eq!(listing(security, volume.clone()).unwrap(), expected);
        }
    }

    #[test]
    fn no_path_leaves_the_volume() {
        for path in ["", ".", "/a", "../a", "a/../../b", "..data", "./..data/a"] {
            assert!(inside(path).is_err(), "{path}");
        }
        assert!(inside("a/..b").is_ok());
    }
}
