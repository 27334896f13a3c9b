use prost::encoding::{WireType, encode_key, encode_varint};

use crate::IntOrString;
use crate::reflect::{Struct, View};
use crate::schema::{Content, Place};
use crate::wire::USUAL_BYTES;

pub fn encode(value: &dyn Struct) -> Vec<u8> {
    let mut out = Vec::with_capacity(if value.describe().is_kind { USUAL_BYTES } else { 0 });
    put_fields(&mut out, value, value.describe().layout);
    out
}

fn put_fields(out: &mut Vec<u8>, value: &dyn Struct, layout: &[Place]) {
    for &Place { number, ref content } in layout {
        match *content {
            Content::Inline(inner) => message(out, number, |out| put_fields(out, value, inner)),
            Content::Field(index) => {
                let field = &value.describe().fields[index];
                match value.field(index).view() {
                    View::Absent if !field.optional => put_bytes(out, number, &[]),
                    View::Bytes(bytes) if bytes.0.is_empty() => {}
                    view if field.wrapped && !view.is_empty() => message(out, number, |out| put(out, 1, view)),
                    view => put(out, number, view),
                }
            }
        }
    }
}

fn put(out: &mut Vec<u8>, number: u32, view: View<'_>) {
    match view {
        View::Absent => {}
        View::String(text) => put_bytes(out, number, text.as_bytes()),
        View::Bool(flag) => put_integer(out, number, i64::from(*flag)),
        View::Int32(value) => put_integer(out, number, i64::from(*value)),
        View::Int64(value) => put_integer(out, number, *value),
        View::Float(value) => {
            encode_key(number, WireType::SixtyFourBit, out);
            out.extend(value.to_le_bytes());
        }
        View::Bytes(bytes) => put_bytes(out, number, &bytes.0),
        View::Time(time) => put_time(out, number, time.timestamp()),
        View::MicroTime(time) => put_time(out, number, time.timestamp()),
        View::Quantity(quantity) => message(out, number, |out| put_bytes(out, 1, quantity.to_string().as_bytes())),
        View::IntOrString(value) => message(out, number, |out| {
            let (is_text, integer, text) = match value {
                IntOrString::Int(integer) => (0, *integer, ""),
                IntOrString::String(text) => (1, 0, text.as_str()),
            };
            put_integer(out, 1, is_text);
            put_integer(out, 2, integer.into());
            put_bytes(out, 3, text.as_bytes());
        }),
        View::Json(raw) if raw.0.is_empty() => put_bytes(out, number, &[]),
        View::Json(raw) => message(out, number, |out| put_bytes(out, 1, &raw.0)),
        View::Struct(value) => message(out, number, |out| put_fields(out, value, value.describe().layout)),
        View::List(list) => (0..list.count()).for_each(|index| put(out, number, list.item(index).view())),
        View::Map(map) if map.count() == 0 => {}
        View::Map(map) => {
            for (key, value) in map.entries() {
                message(out, number, |out| {
                    put_bytes(out, 1, key.as_bytes());
                    match value.view() {
                        list @ View::List(_) => message(out, 2, |out| put(out, 1, list)),
                        view => put(out, 2, view),
                    }
                });
            }
        }
    }
}

fn put_time(out: &mut Vec<u8>, number: u32, time: jiff::Timestamp) {
    let nanos = time.as_nanosecond();
    message(out, number, |out| {
        put_integer(out, 1, nanos.div_euclid(1_000_000_000) as i64);
        put_integer(out, 2, nanos.rem_euclid(1_000_000_000) as i64);
    });
}

fn put_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    put_field(out, number, WireType::Varint, value as u64);
}

pub(crate) fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    put_field(out, number, WireType::LengthDelimited, length as u64);
}

fn put_field(out: &mut Vec<u8>, number: u32, wire_type: WireType, value: u64) {
    // Most fields, and all empty ones, begin with just two bytes.
    if number < 16 && value < 0x80 {
        return out.extend_from_slice(&[(number << 3) as u8 | wire_type as u8, value as u8]);
    }
    encode_key(number, wire_type, out);
    encode_varint(value, out);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// Writes a nested message in one pass: most lengths fit one byte, and the others make room afterwards.
pub(crate) fn message(out: &mut Vec<u8>, number: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    put_header(out, number, 0);
    let start = out.len();
    fill(out);
    match out.len() - start {
        short @ ..0x80 => out[start - 1] = short as u8,
        long => {
            let mut length = Vec::with_capacity(4);
            encode_varint(long as u64, &mut length);
            out.splice(start - 1..start, length);
        }
    }
}
