//! Who is asking, and whether they may.

mod access;
mod impersonation;
mod node;
pub mod rbac;
mod tokens;

use http::HeaderMap;
use keelson_api::authentication::UserInfo;
use keelson_process::Credential;

pub use access::Access;
pub use impersonation::impersonate;
pub use node::{node_name, references};
pub use tokens::{Reference, Scope, Tokens};

use crate::server::Server;
use crate::status::{Error, Result, Subject};

pub const AUTHENTICATED: &str = "system:authenticated";
pub const MASTERS: &str = "system:masters";
const ANONYMOUS: &str = "system:anonymous";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// A credential that is offered and does not hold is an error. Only a client that offers none is anonymous.
pub async fn authenticate(server: &Server, credential: &Credential, headers: &HeaderMap) -> Result<UserInfo> {
    let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    match (credential, token) {
        (Credential::Verified(identity), _) if !identity.name.is_empty() => {
            Ok(user(&identity.name, identity.groups.clone()))
        }
        (_, Some(token)) => match server.tokens.review(server, token, &[]).await? {
            Ok((user, _)) => Ok(user),
            Err(why) => {
                tracing::debug!(why, "a token was refused");
                Err(Error::unauthorized())
            }
        },
        (Credential::Absent, None) => Ok(user(ANONYMOUS, Vec::new())),
        (_, None) => Err(Error::unauthorized()),
    }
}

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
fn account_of(username: &str) -> Option<(&str, &str)> {
    username.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
}

fn account_groups(namespace: &str) -> Vec<String> {
    vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]
}

pub async fn allows(server: &Server, user: &UserInfo, access: &Access) -> bool {
    in_group(user, MASTERS) || rbac::allows(&server.cache, user, access) || node::allows(server, user, access).await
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
