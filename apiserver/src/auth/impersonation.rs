//! Acting as another user. Each part of the claimed identity needs its own permission.

use http::HeaderMap;
use keelson_api::authentication::UserInfo;

use super::{Access, account_groups, account_of, authorize, header_extras, header_texts, user};
use crate::server::Server;
use crate::status::{Error, Result};

const GROUP: &str = "authentication.k8s.io";

/// The user that the headers claim, if they claim one.
pub async fn impersonate(server: &Server, real: &UserInfo, headers: &HeaderMap) -> Result<Option<UserInfo>> {
    let Some((claimed, needs)) = claim(headers)? else { return Ok(None) };
    for access in &needs {
        authorize(server, real, access).await?;
    }
    Ok(Some(claimed))
}

fn claim(headers: &HeaderMap) -> Result<Option<(UserInfo, Vec<Access>)>> {
    let [name, uid] =
        ["impersonate-user", "impersonate-uid"].map(|name| header_texts(headers, name).next().unwrap_or_default());
    let mut groups: Vec<_> = header_texts(headers, "impersonate-group").collect();
    let extra = header_extras(headers, "impersonate-extra-");
    if name.is_empty() {
        let is_plain = uid.is_empty() && groups.is_empty() && extra.is_empty();
        return if is_plain {
            Ok(None)
        } else {
            Err(Error::bad_request("to impersonate a group, a UID or an extra, name a user too"))
        };
    }

    let need = |group, resource, namespace, name: &str| Access::to("impersonate", group, resource, namespace, name);
    let mut needs: Vec<_> = groups.iter().map(|group| need("", "groups", "", group)).collect();
    match account_of(&name) {
        Some((namespace, account)) => {
            needs.push(need("", "serviceaccounts", namespace, account));
            if groups.is_empty() {
                groups = account_groups(namespace);
            }
        }
        None => needs.push(need("", "users", "", &name)),
    }
    needs.extend((!uid.is_empty()).then(|| need(GROUP, "uids", "", &uid)));
    for (key, values) in &extra {
        needs.extend(
            values.iter().map(|value| Access { subresource: key.clone(), ..need(GROUP, "userextras", "", value) }),
        );
    }
    Ok(Some((UserInfo { uid, extra, ..user(&name, groups) }, needs)))
}
