//! Who is asking, and whether they may.

mod access;
mod authenticator;
mod bootstrap_token;
mod front_proxy;
mod impersonation;
mod jwt;
mod node;
mod oidc;
pub mod rbac;
mod revocation;
mod tokens;

use std::collections::BTreeMap;

use http::HeaderMap;
use keelson_api::authentication::UserInfo;
use keelson_api::credential::KEY_DIGEST;
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};

pub use access::Access;
pub use authenticator::{Authenticator, Caller};
pub use impersonation::impersonate;
pub use node::{node_name, references};
pub use oidc::OidcFlags;
pub use tokens::{Reference, Scope, Tokens};

use crate::server::Server;
use crate::status::{Error, Result, Subject};

pub const AUTHENTICATED: &str = "system:authenticated";
pub const MASTERS: &str = "system:masters";
const ANONYMOUS: &str = "system:anonymous";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
/// For clocks that differ between machines, and for a pod that is still stopping.
const LEEWAY_SECONDS: i64 = 60;

/// Adds the group that says whether the user has proved who they are.
pub fn user(name: &str, mut groups: Vec<String>) -> UserInfo {
    if !groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
        groups.push(if name == ANONYMOUS { UNAUTHENTICATED } else { AUTHENTICATED }.to_owned());
    }
    UserInfo { username: name.to_owned(), groups, ..UserInfo::default() }
}

pub fn in_group(user: &UserInfo, group: &str) -> bool {
    user.groups.iter().any(|held| held == group)
}

/// The namespace and the name of the service account that has this user name.
pub fn account_of(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
}

fn account_groups(namespace: &str) -> Vec<String> {
    vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]
}

pub fn account_user(namespace: &str, name: &str) -> UserInfo {
    user(&format!("{ACCOUNT_PREFIX}{namespace}:{name}"), account_groups(namespace))
}

/// Its time tells nothing of how much was guessed right.
fn is_same_secret(one: &str, other: &str) -> bool {
    digest(&SHA256, one.as_bytes()).as_ref() == digest(&SHA256, other.as_bytes()).as_ref()
}

fn header_texts<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> + 'a {
    headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn header_extras(headers: &HeaderMap, prefix: &str) -> BTreeMap<String, Vec<String>> {
    let extra = |name: &http::HeaderName| {
        let key = percent_decode_str(name.as_str().strip_prefix(prefix)?).decode_utf8_lossy().into_owned();
        Some((key, header_texts(headers, name.as_str()).collect()))
    };
    headers.keys().filter_map(extra).collect()
}

pub async fn allows(server: &Server, user: &UserInfo, access: &Access) -> bool {
    // A node agent asks so about a certificate that it was shown.
    if user.extra.get(KEY_DIGEST).into_iter().flatten().any(|key| revocation::is_revoked(&server.cache, key)) {
        return false;
    }
    let has_right = |access: &Access| rbac::allows(&server.cache, user, access);
    in_group(user, MASTERS)
        || has_right(access)
        || access.of_certificates().as_ref().is_some_and(has_right)
        || node::allows(server, user, access).await
}

pub async fn authorize(server: &Server, user: &UserInfo, access: &Access) -> Result<()> {
    if allows(server, user, access).await {
        return Ok(());
    }
    let refusal = format!("User {:?} cannot {access}", user.username);
    Err(match access.resource.as_str() {
        "" => Error::new(403, "Forbidden", format!("forbidden: {refusal}")),
        resource => Subject { group: &access.group, resource, name: &access.name }.forbidden(refusal),
    })
}
