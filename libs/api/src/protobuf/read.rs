use prost::encoding::{WireType, decode_key, decode_varint};

use crate::reflect::{Map, Reflect, Slot, Struct};
use crate::schema::{Content, Place, Type};
use crate::{DecodeError, IntOrString, RawJson};

/// Messages that nest deeper are refused, since each level takes stack. One of JSON's 128 levels makes at most two here.
const MAX_DEPTH: usize = 256;

type Result<T> = std::result::Result<T, DecodeError>;

pub fn decode(bytes: &[u8], into: &mut dyn Struct) -> Result<()> {
    read_fields(bytes, into.describe().layout, into, 0)
}

fn invalid(cause: impl ToString) -> DecodeError {
    DecodeError::Protobuf(cause.to_string())
}

#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Integer(i64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub(crate) fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(invalid("a number stands where bytes belong")) }
    }

    pub(crate) fn text(self) -> Result<String> {
        // The strict check is several times faster than the lossy one.
        let bytes = self.bytes()?;
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned))
    }

    fn integer(self) -> Result<i64> {
        if let Self::Integer(value) = self { Ok(value) } else { Err(invalid("bytes stand where an integer belongs")) }
    }
}

/// The fields of one message, in the order they were written.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn next(&mut self) -> Result<Option<(u32, Payload<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = decode_key(&mut self.0).map_err(invalid)?;
        let payload = match wire_type {
            WireType::Varint => Payload::Integer(self.varint()? as i64),
            WireType::SixtyFourBit => Payload::Fixed(self.take(8)?),
            WireType::ThirtyTwoBit => Payload::Fixed(self.take(4)?),
            WireType::LengthDelimited => {
                let length = self.varint()?;
                Payload::Bytes(self.take(usize::try_from(length).map_err(invalid)?)?)
            }
            WireType::StartGroup | WireType::EndGroup => return Err(invalid("groups are not supported")),
        };
        Ok(Some((number, payload)))
    }

    /// The last field of this number, as protobuf asks for a scalar.
    pub(crate) fn find(mut self, wanted: u32) -> Result<Option<Payload<'a>>> {
        let mut found = None;
        while let Some((number, payload)) = self.next()? {
            if number == wanted {
                found = Some(payload);
            }
        }
        Ok(found)
    }

    /// Empty if the field is absent.
    pub(crate) fn bytes(self, number: u32) -> Result<&'a [u8]> {
        self.find(number)?.map_or(Ok(&[]), Payload::bytes)
    }

    /// Empty if the field is absent.
    pub(crate) fn text(self, number: u32) -> Result<String> {
        Payload::Bytes(self.bytes(number)?).text()
    }

    fn integer(self, number: u32) -> Result<i64> {
        self.find(number)?.map_or(Ok(0), Payload::integer)
    }

    fn varint(&mut self) -> Result<u64> {
        decode_varint(&mut self.0).map_err(invalid)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| invalid("a field is longer than its message"))
    }
}

fn read_fields(bytes: &[u8], layout: &[Place], into: &mut dyn Struct, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(invalid(format_args!("messages nest deeper than {MAX_DEPTH} levels")));
    }
    let mut fields = Fields(bytes);
    while let Some((number, payload)) = fields.next()? {
        let Ok(at) = layout.binary_search_by_key(&number, |place| place.number) else { continue };
        match layout[at].content {
            Content::Inline(inner) => read_fields(payload.bytes()?, inner, into, depth + 1)?,
            Content::Field(index) => {
                let field = &into.describe().fields[index];
                let value = into.field_mut(index);
                match (field.ty, payload) {
                    (Type::Time | Type::MicroTime, Payload::Bytes([])) => value.clear(),
                    (Type::List(Type::Int32 | Type::Int64), Payload::Bytes(packed)) => read_packed(packed, value)?,
                    _ if field.wrapped => read_wrapped(payload.bytes()?, value)?,
                    _ => read(payload, value, depth)?,
                }
            }
        }
    }
    Ok(())
}

fn read(payload: Payload<'_>, into: &mut dyn Reflect, depth: usize) -> Result<()> {
    let inner = || payload.bytes().map(Fields);
    match into.slot() {
        Slot::String(text) => *text = payload.text()?,
        Slot::Bool(flag) => *flag = payload.integer()? != 0,
        Slot::Int32(number) => *number = payload.integer()? as i32,
        Slot::Int64(number) => *number = payload.integer()?,
        Slot::Float(number) => {
            let Payload::Fixed(bytes) = payload else { return Err(invalid("a float is not 8 bytes long")) };
            *number = f64::from_le_bytes(bytes.try_into().map_err(invalid)?);
        }
        Slot::Bytes(bytes) => bytes.0 = payload.bytes()?.to_vec(),
        Slot::Time(time) => *time = timestamp(payload)?.into(),
        Slot::MicroTime(time) => *time = timestamp(payload)?.into(),
        Slot::Quantity(quantity) => match inner()?.text(1)?.as_str() {
            "" => {}
            text => *quantity = text.parse().map_err(invalid)?,
        },
        Slot::IntOrString(value) => {
            *value = match inner()?.integer(1)? {
                0 => IntOrString::Int(inner()?.integer(2)? as i32),
                _ => IntOrString::String(inner()?.text(3)?),
            }
        }
        Slot::Json(raw) => *raw = RawJson::new(inner()?.bytes(1)?).map_err(invalid)?,
        Slot::Struct(value) => read_fields(payload.bytes()?, value.describe().layout, value, depth + 1)?,
        Slot::List(list) => read(payload, list.append_item(), depth)?,
        Slot::Map(map) => read_entry(payload.bytes()?, map, depth)?,
    }
    Ok(())
}

fn timestamp(payload: Payload<'_>) -> Result<jiff::Timestamp> {
    let bytes = payload.bytes()?;
    let nanos = Fields(bytes).integer(2)?.try_into().map_err(invalid)?;
    jiff::Timestamp::new(Fields(bytes).integer(1)?, nanos).map_err(invalid)
}

fn read_entry(entry: &[u8], map: &mut dyn Map, depth: usize) -> Result<()> {
    let value = map.value_mut(Fields(entry).text(1)?);
    match Fields(entry).find(2)? {
        None => Ok(()),
        Some(payload) if matches!(value.slot(), Slot::List(_)) => read_wrapped(payload.bytes()?, value),
        Some(payload) => read(payload, value, depth),
    }
}

/// Reads a list of strings that is field 1 of a message.
fn read_wrapped(message: &[u8], list: &mut dyn Reflect) -> Result<()> {
    let mut fields = Fields(message);
    while let Some((number, payload)) = fields.next()? {
        if number == 1 {
            read(payload, list, 0)?;
        }
    }
    Ok(())
}

fn read_packed(packed: &[u8], list: &mut dyn Reflect) -> Result<()> {
    let mut rest = Fields(packed);
    while !rest.0.is_empty() {
        read(Payload::Integer(rest.varint()? as i64), list, 0)?;
    }
    Ok(())
}
