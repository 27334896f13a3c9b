//! Passes a request on, and its answer back: plain, streamed, or switched to another protocol.

use anyhow::Result;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures::StreamExt;
use http::header::{
    AUTHORIZATION, CONNECTION, HOST, PROXY_AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName};

use super::Peer;
use crate::http::{Call, Verbatim};

/// `added` are the headers by which this server vouches for the caller.
pub async fn relay(call: &Call, mut request: Request, peer: &Peer, url: &str, added: HeaderMap) -> Result<Response> {
    let (client, method) = (hyper::upgrade::on(&mut request), request.method().clone());
    let mut onward = http::Request::builder().method(method).uri(url).body(request.into_body())?;
    *onward.headers_mut() = passed_on(&call.headers);
    onward.headers_mut().extend(added);

    let mut answer = call.server.outgoing.send(peer, onward).await?;
    keelson_process::join_if_upgraded(client, &mut answer, call.ended.clone());
    if !answer.status().is_informational() {
        drop_hop_headers(answer.headers_mut());
        let stopped = call.ended.clone().cancelled_owned();
        answer = answer.map(|body| Body::from_stream(body.into_data_stream().take_until(stopped)));
    }
    answer.extensions_mut().insert(Verbatim);
    Ok(answer)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION, TE, TRANSFER_ENCODING, HeaderName::from_static("keep-alive")] {
        headers.remove(name);
    }
}

/// Neither the caller's credentials nor its own claims about who it is go any further.
fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let is_private = |name: &HeaderName, value: &[u8]| {
        [AUTHORIZATION, PROXY_AUTHORIZATION, HOST].contains(name)
            || ["impersonate-", "x-remote-"].iter().any(|prefix| name.as_str().starts_with(prefix))
            || (name == SEC_WEBSOCKET_PROTOCOL && String::from_utf8_lossy(value).contains("bearer.authorization"))
    };
    let kept = headers.iter().filter(|(name, value)| !is_private(name, value.as_bytes()));
    let mut kept: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    if !kept.contains_key(UPGRADE) {
        drop_hop_headers(&mut kept);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_cannot_vouch_for_itself() {
        let names = ["accept", "authorization", "connection", "impersonate-user", "x-remote-extra-a", "x-remote-user"];
        let sent = names.map(|name| (HeaderName::from_static(name), "a".parse().unwrap()));
        assert_eq!(passed_on(&HeaderMap::from_iter(sent)).keys().collect::<Vec<_>>(), ["accept"]);
    }
}
