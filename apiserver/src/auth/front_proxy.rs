//! A proxy with a certificate of its own authority is believed about who its user is.

use http::HeaderMap;
use keelson_api::authentication::UserInfo;
use keelson_pki::{ClientAuthority, Pem};
use keelson_process::Peer;

use super::{header_extras, header_texts, user};
use crate::flags::FrontProxyFlags;

pub struct FrontProxy {
    authority: ClientAuthority,
    /// Empty for any.
    names: Vec<String>,
}

impl FrontProxy {
    pub fn new(flags: &FrontProxyFlags) -> anyhow::Result<Option<Self>> {
        let authority = flags.requestheader_client_ca_file.as_ref().map(|file| ClientAuthority::new(Pem::file(file)));
        Ok(authority.transpose()?.map(|authority| Self { authority, names: flags.requestheader_allowed_names.clone() }))
    }

    /// The user, and the digest of the proxy's key.
    pub fn review(&self, peer: &Peer, headers: &HeaderMap) -> Option<(UserInfo, String)> {
        let name = header_texts(headers, "x-remote-user").next().filter(|name| !name.is_empty())?;
        let proxy = self.authority.identify(&peer.chain).ok()?;
        let groups = header_texts(headers, "x-remote-group").collect();
        let vouched = UserInfo { extra: header_extras(headers, "x-remote-extra-"), ..user(&name, groups) };
        (self.names.is_empty() || self.names.contains(&proxy.name)).then_some((vouched, proxy.key_digest))
    }
}
