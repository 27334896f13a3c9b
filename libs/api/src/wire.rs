//! Whole bodies: the protobuf envelope, lists, and the frames of a watch.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::meta::ListMeta;
use crate::protobuf::{self, Fields, message, put_bytes, put_header};
use crate::reflect::Struct;
use crate::{DecodeError, Message};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Room for most objects, in either encoding.
pub(crate) const USUAL_BYTES: usize = 4096;

const MAGIC: &[u8] = b"k8s\0";

/// What follows the message in an envelope: an empty content encoding and an empty content type.
pub const ENVELOPE_END: &[u8] = &[0x1a, 0, 0x22, 0];

/// A protobuf body: a message and the name of its kind.
#[derive(Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub api_version: String,
    pub kind: String,
    pub message: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn open(body: &'a [u8]) -> Result<Self, DecodeError> {
        let unmarked = || DecodeError::Protobuf(r#"the body does not start with "k8s\0""#.to_owned());
        let rest = body.strip_prefix(MAGIC).ok_or_else(unmarked)?;
        let name = Fields(rest).bytes(1)?;
        Ok(Self { api_version: Fields(name).text(1)?, kind: Fields(name).text(2)?, message: Fields(rest).bytes(2)? })
    }
}

pub fn is_protobuf(body: &[u8]) -> bool {
    body.starts_with(MAGIC)
}

/// What precedes a message of `length` bytes in an envelope.
pub fn envelope_start(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    message(&mut out, 1, |out| {
        put_bytes(out, 1, api_version.as_bytes());
        put_bytes(out, 2, kind.as_bytes());
    });
    put_header(&mut out, 2, length);
    out
}

/// A kind as a protobuf body.
pub fn encode(value: &dyn Struct) -> Vec<u8> {
    let (schema, message) = (value.describe(), protobuf::encode(value));
    [&envelope_start(schema.api_version, schema.name, message.len()), &message, ENVELOPE_END].concat()
}

/// Reads a body in either encoding.
pub fn decode<M: Message>(body: &[u8]) -> Result<M, DecodeError> {
    if is_protobuf(body) { M::from_protobuf(Envelope::open(body)?.message) } else { M::from_json(body) }
}

#[derive(Debug, PartialEq)]
pub struct List<M> {
    pub metadata: ListMeta,
    pub items: Vec<M>,
}

/// Reads a list in either encoding.
pub fn decode_list<M: Message>(body: &[u8]) -> Result<List<M>, DecodeError> {
    #[derive(Deserialize)]
    struct JsonList<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
        items: Option<Vec<&'a RawValue>>,
    }

    if !is_protobuf(body) {
        let list: JsonList<'_> = serde_json::from_slice(body).map_err(not_json)?;
        let items = list.items.iter().flatten().map(|item| M::from_json(item.get().as_bytes()));
        let metadata = ListMeta::from_json(list.metadata.get().as_bytes())?;
        return Ok(List { metadata, items: items.collect::<Result<_, _>>()? });
    }
    let mut list = List { metadata: ListMeta::default(), items: Vec::new() };
    let mut fields = Fields(Envelope::open(body)?.message);
    while let Some((number, payload)) = fields.next()? {
        match number {
            1 => list.metadata = ListMeta::from_protobuf(payload.bytes()?)?,
            2 => list.items.push(M::from_protobuf(payload.bytes()?)?),
            _ => {}
        }
    }
    Ok(list)
}

/// The start of a protobuf list's message.
pub fn list_start(metadata: &ListMeta) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, 1, &metadata.to_protobuf());
    out
}

/// What precedes an item of `length` bytes in a protobuf list.
pub fn item_start(length: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(4);
    put_header(&mut out, 2, length);
    out
}

/// One event of a watch. [`decode`] reads its object.
#[derive(Debug, PartialEq, Eq)]
pub struct WatchFrame<'a> {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub change: String,
    pub object: &'a [u8],
}

impl<'a> WatchFrame<'a> {
    /// Reads what follows a frame's four bytes of big-endian length.
    pub fn from_protobuf(frame: &'a [u8]) -> Result<Self, DecodeError> {
        Ok(Self { change: Fields(frame).text(1)?, object: Fields(Fields(frame).bytes(2)?).bytes(1)? })
    }

    pub fn from_json(line: &'a [u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: String,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let line: Line<'_> = serde_json::from_slice(line).map_err(not_json)?;
        Ok(Self { change: line.r#type, object: line.object.get().as_bytes() })
    }
}

/// A watch's frame for `object`, which is a body in either encoding.
pub fn watch_frame(change: &str, object: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_watch_frame(&mut out, change, object);
    out
}

/// Appends a [`watch_frame`].
pub fn put_watch_frame(out: &mut Vec<u8>, change: &str, object: &[u8]) {
    out.reserve(object.len() + 32);
    if !is_protobuf(object) {
        let pieces = [br#"{"type":""#, change.as_bytes(), br#"","object":"#, object, b"}\n"];
        return pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    }
    let start = out.len();
    out.extend([0; 4]);
    put_bytes(out, 1, change.as_bytes());
    put_header(out, 2, 1 + prost::length_delimiter_len(object.len()) + object.len());
    put_bytes(out, 1, object);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The start of an object's bare message, as we encode it, which is the whole message of its `PartialObjectMetadata`.
pub fn metadata_part(message: &[u8]) -> &[u8] {
    let mut fields = Fields(message);
    match fields.next() {
        Ok(Some((1, _))) => &message[..message.len() - fields.0.len()],
        _ => &[],
    }
}

fn not_json(source: serde_json::Error) -> DecodeError {
    DecodeError::Json { path: String::new(), source }
}
