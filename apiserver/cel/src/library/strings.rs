//! Functions of strings, regular expressions among them. Places in a string count characters.

use super::{Arguments, Function, printf};
use crate::cost::Price::{Match, Rewrite, Scan, Search, Unit};
use crate::error::{Outcome, failed};
use crate::value::{List, Value};

pub const FUNCTIONS: &[Function] = &[
    ("string.contains(string) -> bool", Search, |a| Ok(a[0].str()?.contains(a[1].str()?).into())),
    ("string.startsWith(string) -> bool", Scan(1), |a| Ok(a[0].str()?.starts_with(a[1].str()?).into())),
    ("string.endsWith(string) -> bool", Scan(1), |a| Ok(a[0].str()?.ends_with(a[1].str()?).into())),
    ("string.charAt(int) -> string", Unit, |a| {
        let text = a[0].str()?;
        Ok(text[offset(text, &a[1])?..].chars().take(1).collect::<String>().into())
    }),
    ("string.indexOf(string) -> int; string.indexOf(string, int) -> int", Scan(0), index_of),
    ("string.lastIndexOf(string) -> int; string.lastIndexOf(string, int) -> int", Scan(0), last_index_of),
    ("string.lowerAscii() -> string", Scan(0), |a| Ok(a[0].str()?.to_ascii_lowercase().into())),
    ("string.upperAscii() -> string", Scan(0), |a| Ok(a[0].str()?.to_ascii_uppercase().into())),
    ("string.trim() -> string", Scan(0), |a| Ok(a[0].str()?.trim().to_owned().into())),
    ("string.substring(int) -> string; string.substring(int, int) -> string", Scan(0), substring),
    ("string.replace(string, string) -> string; string.replace(string, string, int) -> string", Rewrite, replace),
    ("string.split(string) -> list<string>; string.split(string, int) -> list<string>", Rewrite, split),
    ("list<string>.join() -> string; list<string>.join(string) -> string", Scan(0), join),
    ("string.format(list<dyn>) -> string", Scan(0), |a| Ok(printf::format(a[0].str()?, a[1].list()?, a.meter)?.into())),
    ("strings.quote(string) -> string", Scan(0), |a| Ok(printf::quote(a[0].str()?).into())),
    ("string.matches(string) -> bool", Match, matches),
    ("matches(string, string) -> bool", Unit, matches),
    ("string.find(string) -> string", Match, |a| {
        let text = a[0].str()?;
        let first = a.matcher.prepare(a[1].str()?, text, a.meter)?.find_all(text).next();
        Ok(first.map_or("", |(_, found)| found).to_owned().into())
    }),
    ("string.findAll(string) -> list<string>; string.findAll(string, int) -> list<string>", Match, find_all),
];

/// The offset in bytes of a place, which may be the end.
fn offset(text: &str, place: &Value) -> Outcome<usize> {
    let place = place.int()?;
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let found = usize::try_from(place).ok().and_then(|place| offsets.nth(place));
    found.ok_or_else(|| failed(format!("index out of range: {place}")))
}

/// An argument that limits a count. One that is negative or absent does not.
fn limit(argument: Option<&Value>) -> Outcome<usize> {
    Ok(argument.map(Value::int).transpose()?.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX))
}

/// Looks for the second argument with `find`, from the offset of the place that a third names.
fn search<'a>(a: &Arguments<'_, 'a>, find: fn(&str, &str, Option<usize>) -> Option<usize>) -> Outcome<Value<'a>> {
    let (text, wanted) = (a[0].str()?, a[1].str()?);
    let start = match a.get(2) {
        Some(place) if wanted.is_empty() => return Ok(place.clone()),
        Some(place) if place.int()? >= text.chars().count() as i64 => return Ok(Value::Int(-1)),
        place => place.map(|place| offset(text, place)).transpose()?,
    };
    Ok(find(text, wanted, start).map_or(Value::Int(-1), |found| text[..found].chars().count().into()))
}

fn index_of<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    search(a, |text, wanted, start| {
        let start = start.unwrap_or(0);
        text[start..].find(wanted).map(|found| start + found)
    })
}

fn last_index_of<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    search(a, |text, wanted, start| {
        text[..start.map_or(text.len(), |start| text.floor_char_boundary(start + wanted.len()))].rfind(wanted)
    })
}

fn substring<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let text = a[0].str()?;
    let range = offset(text, &a[1])?..a.get(2).map_or(Ok(text.len()), |end| offset(text, end))?;
    Ok(text.get(range).ok_or_else(|| failed("invalid substring range: it ends before it starts"))?.to_owned().into())
}

fn replace<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let (text, old, new, most) = (a[0].str()?, a[1].str()?, a[2].str()?, limit(a.get(3))?);
    a.meter.work(text.matches(old).take(most).count().saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, most).into())
}

fn split<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let (text, separator, most) = (a[0].str()?, a[1].str()?, limit(a.get(2))?);
    let pieces = if separator.is_empty() {
        // Rust finds the empty string at both ends as well.
        let pieces = text.splitn(most.saturating_add(1), "").filter(|piece| !piece.is_empty());
        List::of_texts(pieces.take(most), a.meter)
    } else {
        List::of_texts(text.splitn(most, separator), a.meter)
    };
    pieces.map(Value::from)
}

fn join<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let separator = a.get(1).map_or(Ok(""), Value::str)?;
    let mut joined = String::new();
    for (index, item) in a[0].list()?.items(a.meter).enumerate() {
        let item = item?;
        a.meter.work(separator.len() + item.text_bytes())?;
        joined.extend([if index == 0 { "" } else { separator }, item.str()?]);
    }
    Ok(joined.into())
}

fn matches<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let text = a[0].str()?;
    Ok(a.matcher.prepare(a[1].str()?, text, a.meter)?.is_match(text).into())
}

fn find_all<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let text = a[0].str()?;
    let pattern = a.matcher.prepare(a[1].str()?, text, a.meter)?;
    let found = pattern.find_all(text).take(limit(a.get(2))?).map(|(start, found)| {
        // Few searches read on to the end of the text, but each may.
        a.meter.work(found.len() + (text.len() - start) / 256)?;
        Ok(found.to_owned().into())
    });
    List::collect(found, a.meter).map(Value::from)
}
