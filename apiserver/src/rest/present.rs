//! Gives objects the form and the encoding that the client asked for. The usual ones are the cache's own bytes.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use jiff::Timestamp;
use keelson_api::meta::{ListMeta, ObjectMeta, PartialObjectMetadata, Table, TableRow};
use keelson_api::schema::Schema;
use keelson_api::{Message, Object, RawJson, json, protobuf, wire};

use super::Objects;
use crate::audit::Trail;
use crate::cache::Entry;
use crate::http::{Call, Encoding, Form, Format};
use crate::status::{Error, Result};

/// A long answer is sent in pieces of about this size.
const CHUNK_BYTES: usize = 64 << 10;
const WHOLE_JSON: Format = Format { encoding: Encoding::Json, form: Form::Whole };

pub struct Presenter {
    objects: Objects,
    trail: Trail,
    format: Format,
    /// What each row of a table carries beside its cells.
    in_rows: Option<Form>,
    shows_columns: bool,
}

impl Presenter {
    pub fn negotiate(call: &Call, objects: &Objects) -> Result<Self> {
        let is_list = ["list", "deletecollection"].contains(&call.access.verb.as_str());
        let has_protobuf = !objects.kind.info().is_custom;
        let format = Format::choose(&call.headers, |Format { encoding, form }| match form {
            Form::Whole => has_protobuf || encoding != Encoding::Protobuf,
            other => other != Form::Discovery,
        })?;
        let format = match (format.form, is_list) {
            (Form::MetadataList, true) => Format { form: Form::Metadata, ..format },
            (Form::MetadataList, false) | (Form::Metadata, true) => {
                let message = "PartialObjectMetadata is for one object, and PartialObjectMetadataList for a list";
                return Err(Error::new(406, "NotAcceptable", message));
            }
            _ => format,
        };
        let in_rows = match call.query.text("includeObject") {
            "" | "Metadata" => Some(Form::Metadata),
            "Object" => Some(Form::Whole),
            "None" => None,
            other => {
                return Err(Error::bad_request(format!(
                    "includeObject must be Metadata, Object or None, not {other:?}"
                )));
            }
        };
        Ok(Self { objects: objects.clone(), trail: call.trail.clone(), format, in_rows, shows_columns: true })
    }

    pub fn encoding(&self) -> Encoding {
        self.format.encoding
    }

    /// A watch names its columns only once.
    pub fn omit_columns(&mut self) {
        self.shows_columns = false;
    }

    pub fn reply(&self, code: StatusCode, entry: &Entry) -> Response {
        self.trail.note_response(|| self.item(entry, WHOLE_JSON).into());
        self.encoding().send(code, self.body(entry).into())
    }

    /// One object, standing alone.
    pub fn body(&self, entry: &Entry) -> Bytes {
        if self.format.form == Form::Table {
            let metadata = ListMeta { resource_version: entry.revision.to_string(), ..ListMeta::default() };
            return self.table(metadata, [entry]).to_json().into();
        }
        let (item, Schema { api_version, name, .. }) = (self.item(entry, self.format), self.schema());
        match self.encoding() {
            Encoding::Protobuf => {
                [&wire::envelope_start(api_version, name, item.len()), &item[..], wire::ENVELOPE_END].concat().into()
            }
            _ => item,
        }
    }

    /// An object that has nothing but this metadata.
    pub fn hollow(&self, metadata: ObjectMeta) -> Vec<u8> {
        if self.format.form == Form::Table {
            return self
                .table(ListMeta { resource_version: metadata.resource_version, ..ListMeta::default() }, [])
                .to_json();
        }
        let mut object = self.objects.kind.blank();
        *object.metadata_mut() = metadata;
        self.encoding().encode(&*reduce(object, self.format.form))
    }

    pub fn list(&self, metadata: ListMeta, entries: &[std::sync::Arc<Entry>]) -> Response {
        self.trail.note_response(|| {
            let (kind, items) = (&self.objects.kind, entries.iter().map(|entry| self.item(entry, WHOLE_JSON)));
            json_list(&kind.resource().api_version(), &kind.list_kind(), 0, &metadata.to_value(), items).concat()
        });
        let encoding = self.encoding();
        if self.format.form == Form::Table {
            return encoding.reply(StatusCode::OK, &self.table(metadata, entries.iter().map(|entry| &**entry)));
        }
        let items = entries.iter().map(|entry| self.item(entry, self.format));
        let pieces = match encoding {
            Encoding::Protobuf => protobuf_list(self.schema(), &metadata, items),
            _ if self.format.form == Form::Metadata => json_list(
                PartialObjectMetadata::schema().api_version,
                "PartialObjectMetadataList",
                0,
                &metadata.to_value(),
                items,
            ),
            _ => {
                // The list names the kind, so the items of a built-in one leave that out.
                let (kind, Schema { name, api_version, .. }) = (&self.objects.kind, self.schema());
                let head = if kind.info().is_custom {
                    0
                } else {
                    format!(r#""kind":"{name}","apiVersion":"{api_version}","#).len()
                };
                let mut metadata = metadata.to_value();
                if kind.info().is_custom && metadata["continue"].is_null() {
                    metadata["continue"] = "".into();
                }
                json_list(&kind.resource().api_version(), &kind.list_kind(), head, &metadata, items)
            }
        };
        if encoding == Encoding::Yaml {
            return encoding.send(StatusCode::OK, pieces.concat());
        }
        let length = pieces.iter().map(Bytes::len).sum::<usize>().to_string();
        let chunks = futures::stream::iter(chunks(pieces).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, encoding.media_type()), (CONTENT_LENGTH, &length)], Body::from_stream(chunks)).into_response()
    }

    fn schema(&self) -> &'static Schema {
        if self.format.form == Form::Metadata { PartialObjectMetadata::schema() } else { self.objects.kind.schema() }
    }

    /// JSON, or a protobuf message without its envelope.
    fn item(&self, entry: &Entry, Format { encoding, form }: Format) -> Bytes {
        let (is_protobuf, view) = (encoding == Encoding::Protobuf, &self.objects.view);
        if form == Form::Whole && view.is_none() {
            return if is_protobuf { entry.protobuf.clone() } else { entry.json().clone() };
        }
        // The garbage collector asks for this form of every change, so it must not take decoding.
        if is_protobuf && view.is_none() && !entry.kind.info().is_custom {
            return entry.protobuf.slice_ref(wire::metadata_part(&entry.protobuf));
        }
        let shown = reduce(view.as_ref().map_or_else(|| entry.object(), |view| view.show(&*entry.object())), form);
        if is_protobuf { protobuf::encode(&*shown) } else { json::encode(&*shown) }.into()
    }

    /// A view that is a resource of its own has the stored kind's.
    fn table<'a>(&self, metadata: ListMeta, entries: impl IntoIterator<Item = &'a Entry>) -> Table {
        let view = self.objects.view.as_ref().filter(|view| view.subresource().is_some());
        let (kind, now) =
            (if view.is_some() { &self.objects.kind } else { &self.objects.source.kind }, Timestamp::now());
        let object = |entry: &Entry| view.map_or_else(|| entry.object(), |view| view.show(&*entry.object()));
        let row = |entry: &Entry| TableRow {
            cells: kind.row(&*object(entry), now).iter().map(RawJson::from).collect(),
            object: RawJson(
                self.in_rows
                    .map(|form| self.item(entry, Format { encoding: Encoding::Json, form }))
                    .unwrap_or_default()
                    .into(),
            ),
            conditions: Vec::new(),
        };
        Table {
            metadata,
            column_definitions: if self.shows_columns { kind.columns() } else { Vec::new() },
            rows: entries.into_iter().map(row).collect(),
        }
    }
}

fn reduce(mut object: Box<dyn Object>, form: Form) -> Box<dyn Object> {
    if form == Form::Metadata {
        Box::new(PartialObjectMetadata { metadata: std::mem::take(object.metadata_mut()) })
    } else {
        object
    }
}

fn protobuf_list(item: &Schema, metadata: &ListMeta, items: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let mut pieces = vec![Bytes::new(), wire::list_start(metadata).into()];
    pieces.extend(items.flat_map(|item| [wire::item_start(item.len()).into(), item]));
    let length = pieces.iter().map(Bytes::len).sum();
    pieces[0] = wire::envelope_start(item.api_version, &format!("{}List", item.name), length).into();
    pieces.push(wire::ENVELOPE_END.into());
    pieces
}

/// Each item loses the first `head` bytes after its brace.
fn json_list(
    api_version: &str,
    kind: &str,
    head: usize,
    metadata: &serde_json::Value,
    items: impl Iterator<Item = Bytes>,
) -> Vec<Bytes> {
    let start = format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}","metadata":{metadata},"items":["#);
    let mut pieces = vec![start.into()];
    for (index, item) in items.enumerate() {
        pieces.extend([if index == 0 { "{" } else { ",{" }.into(), item.slice(1 + head..)]);
    }
    pieces.push("]}\n".into());
    pieces
}

fn chunks(pieces: Vec<Bytes>) -> impl Iterator<Item = Vec<u8>> {
    let mut pieces = pieces.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        chunk.extend_from_slice(&pieces.next()?);
        while let Some(piece) = pieces.next_if(|piece| chunk.len() + piece.len() <= CHUNK_BYTES) {
            chunk.extend_from_slice(&piece);
        }
        Some(chunk)
    })
}

#[cfg(test)]
mod tests {
    use keelson_api::core::ConfigMap;

    use super::*;

    #[test]
    fn every_kinds_message_begins_with_its_metadata() {
        for kind in [keelson_kinds::stored(), vec![keelson_custom::definitions()]].concat() {
            let (mut object, metadata) = (kind.blank(), ObjectMeta::named("shop", &"web".repeat(80)));
            object.metadata_mut().clone_from(&metadata);
            let expected = PartialObjectMetadata { metadata }.to_protobuf();
            assert_eq!(wire::metadata_part(&protobuf::encode(&*object)), expected, "{}", kind.schema().name);
        }
    }

    #[test]
    fn a_list_in_pieces_reads_back_whole() {
        let metadata = ListMeta { resource_version: "7".to_owned(), ..ListMeta::default() };
        for count in [0, 1, 5000] {
            let map =
                |index: i32| ConfigMap { metadata: ObjectMeta::named("a", &index.to_string()), ..ConfigMap::default() };
            let items: Vec<_> = (0..count).map(map).collect();
            for pieces in [
                json_list(
                    "v1",
                    "ConfigMapList",
                    0,
                    &metadata.to_value(),
                    items.iter().map(|item| item.to_json().into()),
                ),
                protobuf_list(ConfigMap::schema(), &metadata, items.iter().map(|item| item.to_protobuf().into())),
            ] {
                let list = wire::decode_list(&chunks(pieces).flatten().collect::<Vec<_>>()).unwrap();
                assert_eq!(list, wire::List { metadata: metadata.clone(), items: items.clone() });
            }
        }
    }
}
