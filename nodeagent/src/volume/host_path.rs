//! A path of the node, checked against the type that the pod expects.

use std::fs::{self, DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::core::HostPathVolumeSource;

pub fn prepare(volume: &HostPathVolumeSource) -> Result<()> {
    let (path, kind) = (Path::new(&volume.path), volume.r#type.as_deref().unwrap_or_default());
    ensure!(path.is_absolute(), "the hostPath {} is not absolute", path.display());
    match kind {
        "" => return Ok(()),
        "DirectoryOrCreate" if !path.exists() => DirBuilder::new().recursive(true).mode(0o755).create(path),
        "FileOrCreate" if !path.exists() => {
            OpenOptions::new().append(true).create(true).mode(0o644).open(path).map(drop)
        }
        _ => Ok(()),
    }
    .with_context(|| format!("create {}", path.display()))?;
    let found =
        fs::metadata(path).with_context(|| format!("hostPath type check failed: {}", path.display()))?.file_type();
    let (fits, name) = match kind {
        "Directory" | "DirectoryOrCreate" => (found.is_dir(), "directory"),
        "File" | "FileOrCreate" => (found.is_file(), "file"),
        "Socket" => (found.is_socket(), "socket"),
        "CharDevice" => (found.is_char_device(), "character device"),
        "BlockDevice" => (found.is_block_device(), "block device"),
        _ => bail!("there is no hostPath type {kind}"),
    };
    ensure!(fits, "hostPath type check failed: {} is not a {name}", path.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_made_only_when_asked_and_must_fit_its_type() {
        let top = tempfile::tempdir().unwrap();
        for (name, kind, fits) in [
            ("a", "", true),
            ("a", "Directory", false),
            ("a/file", "FileOrCreate", false),
            ("a", "DirectoryOrCreate", true),
            ("a/file", "FileOrCreate", true),
            ("a/file", "DirectoryOrCreate", false),
            ("a/file", "Socket", false),
        ] {
            let volume =
                HostPathVolumeSource { path: top.path().join(name).display().to_string(), r#type: Some(kind.into()) };
            assert_eq!(prepare(&volume).is_ok(), fits, "{name} {kind}");
        }
    }
}
