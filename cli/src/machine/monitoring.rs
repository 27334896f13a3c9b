//! What a Prometheus on a control plane needs: a certificate that reads metrics, and the list of all programs.

use std::collections::BTreeMap;
use std::fs::{Permissions, read, set_permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use nix::unistd::Group;
use serde_json::{Value, json};

use super::charter::Charter;
use super::credentials::pki;
use super::report::Report;
use super::units::{KEEPER_PORT, Unit};
use crate::lab::programs::Role;
use crate::system;

pub const FOLDER: &str = "/etc/keelson/monitoring";
/// A certificate of the store's authority could read all data, so the keeper fetches the store's metrics.
pub const STORE_METRICS: &str = "/metrics/store";

/// The folder is open to the group `prometheus`, if there is one.
fn put(file: &str, content: impl AsRef<[u8]>) -> Result<()> {
    system::make_folder(FOLDER, 0o750)?;
    std::os::unix::fs::chown(FOLDER, None, Group::from_name("prometheus")?.map(|group| group.gid.as_raw()))?;
    let path = format!("{FOLDER}/{file}");
    system::update(&path, content, 0o644)?;
    // Whatever the umask of the command that made them.
    [(FOLDER, 0o750), (&path, 0o644)]
        .into_iter()
        .try_for_each(|(path, mode)| Ok(set_permissions(path, Permissions::from_mode(mode))?))
}

pub fn publish_credential() -> Result<()> {
    ["ca.crt", "monitoring.pem"].into_iter().try_for_each(|file| put(file, read(pki(file))?))
}

pub fn publish_targets(charter: &Charter, reports: &BTreeMap<String, Report>) -> Result<()> {
    let mut targets = Vec::new();
    for (name, seat) in &charter.machines {
        for unit in reports.get(name).into_iter().flat_map(Report::served) {
            let (port, path) = if unit == Unit::Of(Role::Store) {
                (Some(KEEPER_PORT), STORE_METRICS)
            } else {
                (unit.port(), "/metrics")
            };
            let labels = json!({"job": job(unit), "instance": name, "__metrics_path__": path});
            targets.extend(port.map(|port| json!({"targets": [format!("{}:{port}", seat.address)], "labels": labels})));
        }
    }
    put("targets.json", format!("{:#}\n", Value::Array(targets)))
}

/// As dashboards that were made for upstream expect it.
fn job(unit: Unit) -> &'static str {
    match unit {
        Unit::Of(Role::Store) => "etcd",
        Unit::Of(Role::ApiServer) => "apiserver",
        Unit::Of(Role::Scheduler) => "kube-scheduler",
        Unit::Of(Role::ControllerManager) => "kube-controller-manager",
        Unit::Of(Role::NodeAgent) => "kubelet",
        _ => unit.name(),
    }
}
