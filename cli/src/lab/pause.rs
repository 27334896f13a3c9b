//! The image that holds a pod's namespaces open, made from the machine's static busybox.

use anyhow::{Context, Result};
use serde_json::json;

use crate::system::tools;

pub const NAME: &str = "localhost/keelson/pause:1";
/// A waiting shell also reaps the orphans of a pod that shares its process namespace.
const SCRIPT: &str = "while :; do /busybox sleep 1000d; done";

/// The program's bytes, if it is installed and needs no library.
pub fn busybox() -> Option<Vec<u8>> {
    let mut found = ["busybox", "busybox.static"].into_iter().filter_map(|name| std::fs::read(tools::find(name)?).ok());
    found.find(|program| is_static(program) == Some(true))
}

/// The image as a Docker archive.
pub fn archive() -> Result<Vec<u8>> {
    let layer = pack(&[("busybox", &busybox().context("a static busybox is not installed")?)])?;
    let digest = keelson_pki::sha256(&layer);
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    };
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": {"User": "65535:65535", "Entrypoint": ["/busybox", "sh", "-c", SCRIPT]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]);
    pack(&[
        ("manifest.json", manifest.to_string().as_bytes()),
        ("config.json", config.to_string().as_bytes()),
        ("layer.tar", &layer),
    ])
}

fn pack(files: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, content)?;
    }
    Ok(archive.into_inner()?)
}

/// Whether a 64-bit little-endian ELF program names no dynamic loader; nothing for any other file.
fn is_static(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: usize = 3;
    let number = |at: usize, size: usize| {
        Some(elf.get(at..at.checked_add(size)?)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    elf.starts_with(b"\x7fELF\x02\x01").then_some(())?;
    let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let kinds: Option<Vec<_>> = (0..entries).map(|index| number(table.checked_add(index * entry_size)?, 4)).collect();
    Some(!kinds?.contains(&PT_INTERP))
}

#[cfg(test)]
mod tests {
    use super::is_static;

    #[test]
    fn tells_static_programs_from_dynamic_ones() {
        let mut elf = [0; 64 + 2 * 56];
        elf[..6].copy_from_slice(b"\x7fELF\x02\x01");
        (elf[32], elf[54], elf[56], elf[64]) = (64, 56, 2, 1);
        assert_eq!(is_static(&elf), Some(true));
        elf[64 + 56] = 3;
        assert_eq!(is_static(&elf), Some(false));
        assert_eq!(is_static(&elf[..100]), None);
        assert_eq!(is_static(b"#!/bin/sh\n"), None);
    }
}
