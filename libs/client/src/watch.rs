//! One watch: a stream of frames, in protobuf or in lines of JSON.

use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use keelson_api::wire::{self, WatchFrame};
use keelson_api::{DecodeError, Message, Object};
use tokio::time::{Instant, timeout_at};

use crate::client::Answer;
use crate::error::with_causes;
use crate::{Client, Error, Request, Result};

/// Several times the largest object that a server stores. A longer frame ends the watch with an error.
const MAX_FRAME_BYTES: usize = 16 << 20;
/// Watches end at different times, so that their clients do not all return at once.
const LIFETIME_SECONDS: Range<u64> = 300..600;
const OVERTIME: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub enum WatchEvent<K> {
    /// Added or modified.
    Applied(K),
    Deleted(K),
    /// Nothing else happened up to this resource version.
    Bookmark(String),
}

pub struct Watch<K> {
    answer: Answer,
    frames: Frames,
    deadline: Instant,
    kind: PhantomData<fn() -> K>,
}

impl<K: Object + Message> Watch<K> {
    pub(crate) async fn open(client: &Client, request: Request) -> Result<Self> {
        let seconds = fastrand::u64(LIFETIME_SECONDS);
        let answer = client.open(&request.query("timeoutSeconds", seconds)).await?;
        let content_type = answer.http.headers().get(CONTENT_TYPE);
        let protobuf = content_type.is_some_and(|stated| stated.as_bytes().starts_with(wire::PROTOBUF.as_bytes()));
        let deadline = Instant::now() + Duration::from_secs(seconds) + OVERTIME;
        Ok(Self { answer, frames: Frames { protobuf, buffer: BytesMut::new() }, deadline, kind: PhantomData })
    }

    /// `None` once the watch has ended in good order. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<WatchEvent<K>>> {
        loop {
            if let Some(event) = self.frames.next()? {
                return Ok(Some(event));
            }
            let abandoned = self.answer.stream.abandoned();
            let chunk = tokio::select! {
                biased;
                chunk = timeout_at(self.deadline, self.answer.http.body_mut().frame()) => chunk.ok().flatten(),
                () = abandoned => None,
            };
            let Some(chunk) = chunk else { return Ok(None) };
            let server = &self.answer.stream.server;
            let chunk = chunk.map_err(|error| Error::Unanswered(format!("{server}: {}", with_causes(&error))))?;
            self.frames.buffer.extend_from_slice(chunk.data_ref().map_or(&[], |data| data));
        }
    }
}

struct Frames {
    protobuf: bool,
    buffer: BytesMut,
}

impl Frames {
    fn next<K: Object + Message>(&mut self) -> Result<Option<WatchEvent<K>>> {
        let span = if self.protobuf {
            self.buffer.first_chunk().map(|length| 4..4 + u32::from_be_bytes(*length) as usize)
        } else {
            self.buffer.iter().position(|byte| *byte == b'\n').map(|end| 0..end + 1)
        };
        let Some(span) = span.filter(|span| span.end <= self.buffer.len()) else {
            let too_long = || DecodeError::Protobuf(format!("a watch event is longer than {MAX_FRAME_BYTES} bytes"));
            return if self.buffer.len() > MAX_FRAME_BYTES { Err(too_long().into()) } else { Ok(None) };
        };
        let bytes = &self.buffer[span.clone()];
        let frame = if self.protobuf { WatchFrame::from_protobuf(bytes) } else { WatchFrame::from_json(bytes) }?;
        let event = match frame.change.as_str() {
            "ERROR" => return Err(Error::Status(Box::new(wire::decode(frame.object)?))),
            "DELETED" => WatchEvent::Deleted(wire::decode(frame.object)?),
            "BOOKMARK" => WatchEvent::Bookmark(wire::decode::<K>(frame.object)?.metadata().resource_version.clone()),
            _ => WatchEvent::Applied(wire::decode(frame.object)?),
        };
        self.buffer.advance(span.end);
        Ok(Some(event))
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::ConfigMap;
    use keelson_api::meta::{ObjectMeta, Status};

    use super::*;

    #[test]
    fn frames_are_found_however_the_bytes_arrive() {
        let object = ConfigMap { metadata: ObjectMeta::named("shop", "prices"), ..ConfigMap::default() };
        for (protobuf, body) in [(true, wire::encode(&object)), (false, object.to_json())] {
            let mut frames = Frames { protobuf, buffer: BytesMut::new() };
            let mut events = Vec::new();
            for byte in [wire::watch_frame("ADDED", &body), wire::watch_frame("DELETED", &body)].concat() {
                frames.buffer.extend([byte]);
                events.extend(frames.next().unwrap());
            }
            assert_eq!(events, [WatchEvent::Applied(object.clone()), WatchEvent::Deleted(object.clone())]);
        }
    }

    #[test]
    fn an_error_frame_is_an_error() {
        let frame = wire::watch_frame("ERROR", &wire::encode(&Status { code: 410, ..Status::default() }));
        let mut frames = Frames { protobuf: true, buffer: frame[..].into() };
        assert!(frames.next::<ConfigMap>().unwrap_err().is_expired());
    }
}
