//! The last touches to an answer: indentation for people, and gzip for a long one.

use std::io::Write;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT, VARY};
use http::{HeaderMap, HeaderName, HeaderValue};
use keelson_api::wire::JSON;

use super::{Query, known};
use crate::auth::Access;

const GZIP_ABOVE_BYTES: u64 = 128 << 10;

/// Marks an answer that must be sent as it is.
#[derive(Clone, Copy)]
pub struct Verbatim;

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub async fn dress(request: Request, next: Next) -> Response {
    let agent = text(request.headers(), USER_AGENT);
    let is_person = ["curl", "Wget", "Mozilla"].iter().any(|program| agent.starts_with(program));
    let wants_indent = known::<Query>(&request).choice("pretty").unwrap_or(is_person);
    let takes_gzip = text(request.headers(), ACCEPT_ENCODING).split(',').any(|coding| coding.trim() == "gzip");
    let is_watch = known::<Arc<Access>>(&request).verb == "watch";

    let (mut parts, mut body) = next.run(request).await.into_parts();
    let length = body.size_hint().exact().or_else(|| text(&parts.headers, CONTENT_LENGTH).parse().ok());
    let Some(length) = length.filter(|_| !is_watch && parts.extensions.get::<Verbatim>().is_none()) else {
        return Response::from_parts(parts, body);
    };
    if wants_indent && text(&parts.headers, CONTENT_TYPE).starts_with(JSON) {
        parts.headers.remove(CONTENT_LENGTH);
        let mut indent = Indent::default();
        body = Body::from_stream(body.into_data_stream().map(move |piece| piece.map(|piece| indent.apply(&piece))));
    }
    if takes_gzip && length > GZIP_ABOVE_BYTES {
        parts.headers.remove(CONTENT_LENGTH);
        parts.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        parts.headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        body = gzipped(body);
    }
    Response::from_parts(parts, body)
}

fn gzipped(body: Body) -> Body {
    let start = Some((body.into_data_stream(), GzEncoder::new(Vec::new(), Compression::fast())));
    Body::from_stream(stream::try_unfold(start, async |state| {
        let Some((mut pieces, mut encoder)) = state else { return Ok(None) };
        let Some(piece) = pieces.next().await else { return Ok(Some((encoder.finish()?, None))) };
        encoder.write_all(&piece?)?;
        anyhow::Ok(Some((std::mem::take(encoder.get_mut()), Some((pieces, encoder)))))
    }))
}

/// Indents compact JSON piece by piece, so that a long list is never held whole and its fields keep their order.
#[derive(Default)]
struct Indent {
    depth: usize,
    in_text: bool,
    is_escaped: bool,
    has_just_opened: bool,
}

impl Indent {
    fn apply(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(2 * piece.len());
        let new_line = |out: &mut Vec<u8>, depth| out.extend(b"\n".iter().chain(std::iter::repeat_n(&b' ', 2 * depth)));
        for &byte in piece {
            if self.in_text {
                self.in_text = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                out.push(byte);
                continue;
            }
            let closes = matches!(byte, b'}' | b']');
            self.depth = self.depth.saturating_sub(closes.into());
            // An empty object or list stays on its line.
            if std::mem::take(&mut self.has_just_opened) != closes {
                new_line(&mut out, self.depth);
            }
            out.push(byte);
            match byte {
                b'"' => self.in_text = true,
                b'{' | b'[' => (self.depth, self.has_just_opened) = (self.depth + 1, true),
                b',' => new_line(&mut out, self.depth),
                b':' => out.push(b' '),
                _ => {}
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_does_not_depend_on_where_the_pieces_end() {
        let value = serde_json::json!({"a": [1, {}, [], {"b": "x\\\",{:"}], "c": null});
        for size in 1..8 {
            let mut indent = Indent::default();
            let out: Vec<_> = value.to_string().as_bytes().chunks(size).flat_map(|piece| indent.apply(piece)).collect();
            assert_eq!(String::from_utf8(out).unwrap(), serde_json::to_string_pretty(&value).unwrap());
        }
    }
}
