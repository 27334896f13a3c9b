//! A watch or a log over a WebSocket, as browsers ask for them.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use bytes::{Buf, Bytes, BytesMut};
use futures::{SinkExt, StreamExt};
use http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use http::{HeaderMap, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use keelson_api::wire;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};

use crate::auth::Access;

const IN_BASE64: &str = "base64.binary.k8s.io";
/// A client has nothing to say but pings and goodbye.
const MAX_INCOMING_BYTES: usize = 4096;

/// What one message holds.
#[derive(Clone, Copy)]
enum Framing {
    JsonEvent,
    ProtobufEvent,
    Bytes,
    Base64,
}

impl Framing {
    /// Takes a whole message from the front, if there is one.
    fn take(self, pending: &mut BytesMut) -> Option<Message> {
        pending.first()?;
        Some(match self {
            Self::JsonEvent => {
                let line = pending.split_to(pending.iter().position(|byte| *byte == b'\n')? + 1);
                Message::text(String::from_utf8_lossy(&line).into_owned())
            }
            Self::ProtobufEvent => {
                let (length, rest) = pending.split_first_chunk()?;
                let event = Bytes::copy_from_slice(rest.get(..u32::from_be_bytes(*length) as usize)?);
                pending.advance(4 + event.len());
                Message::binary(event)
            }
            Self::Bytes => Message::binary(pending.split().freeze()),
            Self::Base64 => Message::text(BASE64_STANDARD.encode(pending.split())),
        })
    }
}

/// Switches protocols if the client asks for that, and the answer is such a stream.
pub fn carry(access: &Access, asked: &HeaderMap, upgrade: Option<OnUpgrade>, answer: Response) -> Response {
    let is_stream = answer.status() == StatusCode::OK && (access.verb == "watch" || access.subresource == "log");
    let is_asked = asked.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let Some((upgrade, key)) = upgrade.zip(asked.get(SEC_WEBSOCKET_KEY)).filter(|_| is_stream && is_asked) else {
        return answer;
    };
    let offered = asked.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    let protocol =
        offered.flat_map(|list| list.split(',')).map(str::trim).find(|it| !it.contains("bearer.authorization"));
    let framing = match answer.headers().get(CONTENT_TYPE) {
        _ if access.verb != "watch" => {
            if protocol == Some(IN_BASE64) {
                Framing::Base64
            } else {
                Framing::Bytes
            }
        }
        Some(media_type) if media_type == wire::JSON => Framing::JsonEvent,
        _ => Framing::ProtobufEvent,
    };
    let (head, body) = answer.into_parts();
    tokio::spawn(async move {
        let outcome = send(upgrade, framing, body).await;
        tracing::debug!(?outcome, "a WebSocket has ended");
    });
    let agreed =
        [(CONNECTION, "Upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &derive_accept_key(key.as_bytes()))];
    (StatusCode::SWITCHING_PROTOCOLS, head.extensions, agreed, protocol.map(|it| [(SEC_WEBSOCKET_PROTOCOL, it)]), ())
        .into_response()
}

async fn send(upgrade: OnUpgrade, framing: Framing, body: Body) -> anyhow::Result<()> {
    let limit = Some(MAX_INCOMING_BYTES);
    let config =
        WebSocketConfig::default().read_buffer_size(MAX_INCOMING_BYTES).max_frame_size(limit).max_message_size(limit);
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, Some(config)).await;
    let (mut pieces, mut pending) = (body.into_data_stream(), BytesMut::new());
    loop {
        tokio::select! {
            piece = pieces.next() => match piece {
                Some(piece) => pending.extend_from_slice(&piece?),
                None => return Ok(socket.close(None).await?),
            },
            heard = socket.next() => if heard.transpose()?.is_none() { return Ok(()) },
        }
        while let Some(message) = framing.take(&mut pending) {
            socket.send(message).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_a_whole_event() {
        for (framing, stream, expected, rest) in [
            (Framing::JsonEvent, &b"{}\n[]\n{"[..], vec![Message::text("{}\n"), Message::text("[]\n")], 1),
            (Framing::ProtobufEvent, b"\0\0\0\x02ab\0\0\0\x02c", vec![Message::binary(&b"ab"[..])], 5),
            (Framing::Base64, b"a\n", vec![Message::text("YQo=")], 0),
        ] {
            let mut pending = BytesMut::from(stream);
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| framing.take(&mut pending))), expected);
            assert_eq!(pending.len(), rest);
        }
    }
}
