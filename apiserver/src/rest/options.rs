//! The parameters that several verbs share.

use http::header::USER_AGENT;
use keelson_kinds::At;

use crate::http::{Call, Query};
use crate::status::{Error, Result};

const MAX_MANAGER_BYTES: usize = 128;

/// Refuses parameters as upstream does: as an invalid object of this `kind`.
pub fn check(kind: &str, rules: impl FnOnce(At<'_>)) -> Result<()> {
    let faults = At::collect(rules);
    if faults.is_empty() { Ok(()) } else { Err(Error::invalid("meta.k8s.io", kind, "", &faults)) }
}

pub fn dry_run<'a>(kind: &str, values: impl IntoIterator<Item = &'a str>) -> Result<bool> {
    let values: Vec<_> = values.into_iter().collect();
    check(kind, |at| values.iter().for_each(|value| at.field("dryRun").one_of(value, &["All"])))?;
    Ok(!values.is_empty())
}

pub fn version(query: &Query) -> Result<Option<i64>> {
    let version = query.number::<u64>("resourceVersion")?;
    Ok(version.map(|version| i64::try_from(version).unwrap_or(i64::MAX)))
}

pub struct WriteOptions<'a> {
    pub dry_run: bool,
    pub manager: &'a str,
}

impl<'a> WriteOptions<'a> {
    pub fn read(call: &'a Call, kind: &str) -> Result<Self> {
        let named = call.query.text("fieldManager");
        check(kind, |at| {
            at.field("fieldManager").at_most_bytes(named.len(), MAX_MANAGER_BYTES);
            if named.contains(char::is_control) {
                at.field("fieldManager").invalid(named, "must hold only printable characters");
            }
            at.field("fieldValidation").one_of(call.query.text("fieldValidation"), &["", "Ignore", "Strict", "Warn"]);
        })?;
        let program = call.header(USER_AGENT).split('/').next().unwrap_or_default();
        let program = &program[..program.floor_char_boundary(MAX_MANAGER_BYTES)];
        let manager = [named, program].into_iter().find(|name| !name.is_empty()).unwrap_or("unknown");
        Ok(Self { dry_run: dry_run(kind, call.query.all("dryRun"))?, manager })
    }
}
