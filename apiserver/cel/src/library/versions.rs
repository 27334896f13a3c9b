//! Semantic versions. They are compared by the same methods as quantities.

use semver::Version;

use super::{Arguments, Function};
use crate::cost::Price::{Scan, Unit};
use crate::error::{Outcome, failed};
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    ("isSemver(string) -> bool; isSemver(string, bool) -> bool", Scan(0), |a| Ok(parse(a).is_ok().into())),
    ("semver(string) -> Semver; semver(string, bool) -> Semver", Scan(0), |a| Ok(Value::Semver(parse(a)?.into()))),
    ("Semver.major() -> int", Unit, |a| Ok(a[0].semver()?.major.cast_signed().into())),
    ("Semver.minor() -> int", Unit, |a| Ok(a[0].semver()?.minor.cast_signed().into())),
    ("Semver.patch() -> int", Unit, |a| Ok(a[0].semver()?.patch.cast_signed().into())),
];

fn parse(a: &Arguments) -> Outcome<Version> {
    let (text, is_lenient) = (a[0].str()?, a.get(1).map_or(Ok(false), Value::bool)?);
    if is_lenient { Version::parse(&normalize(text)) } else { Version::parse(text) }.map_err(failed)
}

/// Drops a `v` and leading zeros, and fills in a missing minor or patch number.
fn normalize(text: &str) -> String {
    let mut parts = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(|part| {
        let trimmed = part.trim_start_matches('0');
        let needs_zero = part.len() > 1 && !trimmed.starts_with(|c: char| c.is_ascii_digit()) || part == "0";
        if needs_zero { format!("0{trimmed}") } else { trimmed.to_owned() }
    });
    [(); 3].map(|()| parts.next().unwrap_or_else(|| "0".to_owned())).join(".")
}
