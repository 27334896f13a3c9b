//! Acting as another user. Each part of the claimed identity needs its own permission.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderValue};
use keelson_api::authentication::UserInfo;
use percent_encoding::percent_decode_str;

use super::{Access, account_groups, account_of, authorize, user};
use crate::server::Server;
use crate::status::{Error, Result};

const GROUP: &str = "authentication.k8s.io";

pub async fn impersonate(server: &Server, real: UserInfo, headers: &HeaderMap) -> Result<UserInfo> {
    let Some((claimed, needs)) = claim(headers)? else { return Ok(real) };
    for access in &needs {
        authorize(server, &real, access).await?;
    }
    Ok(claimed)
}

fn claim(headers: &HeaderMap) -> Result<Option<(UserInfo, Vec<Access>)>> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let [name, uid] =
        ["impersonate-user", "impersonate-uid"].map(|header| headers.get(header).map(text).unwrap_or_default());
    let mut groups: Vec<_> = headers.get_all("impersonate-group").iter().map(text).collect();
    let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (header, value) in headers {
        if let Some(key) = header.as_str().strip_prefix("impersonate-extra-") {
            extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(text(value));
        }
    }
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
