//! Where a webhook is, and which versions of a review it reads. Admission and conversion share these rules.

use std::collections::HashSet;

use keelson_api::names;

use crate::At;

pub fn validate_url(url: &str, at: At<'_>) {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None if scheme.is_empty() || rest.starts_with('/') => ("", rest),
        None => ("", ""),
    };
    let host = authority.rsplit('@').next().unwrap_or_default();
    let has_broken_scheme = path.split('/').next().is_some_and(|first| first.contains(':'));
    let is_readable = !url.contains(|c: char| c.is_ascii_control())
        && !has_broken_scheme
        && is_host(host)
        && [authority, path, fragment].into_iter().all(has_whole_escapes);
    if !is_readable {
        return at.required("must be a URL of the form https://HOST[/PATH]");
    }
    let rules = [
        (scheme.eq_ignore_ascii_case("https"), "must use https"),
        (!host.is_empty(), "must have a host"),
        (host == authority, "may not hold a user or a password"),
        (query.is_empty(), "may not have a query"),
        (fragment.is_empty(), "may not have a fragment"),
    ];
    for (_, detail) in rules.into_iter().filter(|(holds, _)| !holds) {
        at.invalid(format!("{scheme}://{host}{path}"), detail);
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// With or without a port.
fn is_host(text: &str) -> bool {
    let after_brackets = if text.starts_with('[') { text.rsplit_once(']').map(|(_, rest)| rest) } else { Some(text) };
    let port = after_brackets.map(|rest| rest.rsplit_once(':').map_or("", |(_, port)| port));
    port.is_some_and(|port| port.bytes().all(|digit| digit.is_ascii_digit()))
        && !text.contains([' ', '\\', '^', '`', '{', '|', '}'])
}

fn has_whole_escapes(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|rest| rest.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)))
}

pub fn validate_service(namespace: &str, name: &str, path: Option<&str>, port: i32, at: At<'_>) {
    at.field("name").present(name);
    at.field("namespace").present(namespace);
    at.field("port").within(port, 1, 65535);
    at.field("path").follows_if_set(path.unwrap_or_default(), |path| {
        let steps = path.strip_prefix('/').ok_or("must start with '/'")?;
        steps.split_terminator('/').try_for_each(names::dns_subdomain).map_err(|fault| format!("in each step, {fault}"))
    });
}

pub fn validate_review_versions(versions: &[String], at: At<'_>) {
    const NEEDED: &str = "must include at least one of v1, v1beta1";
    if versions.is_empty() {
        return at.required(NEEDED);
    }
    let mut seen = HashSet::new();
    at.each(versions, |version, at| match seen.insert(version) {
        true => at.follows(version, names::letter_label),
        false => at.invalid(version, "duplicate version"),
    });
    if !versions.iter().any(|version| version == "v1" || version == "v1beta1") {
        at.invalid(versions, NEEDED);
    }
}
