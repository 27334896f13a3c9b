//! The ways in which durations and times are written.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;

/// A unit's nanoseconds, its symbols, and the word that OpenAPI's longer names start with. Go lacks the last two.
const UNITS: [(i64, &[&str], &str); 8] = [
    (1, &["ns"], "nano"),
    (1_000, &["us", "µs", "μs"], "micro"),
    (1_000_000, &["ms"], "milli"),
    (SECOND, &["s"], "sec"),
    (60 * SECOND, &["m"], "min"),
    (HOUR, &["h", "hr"], "hour"),
    (24 * HOUR, &["d"], "day"),
    (7 * 24 * HOUR, &["w", "wk"], "week"),
];

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, |c| c.is_ascii_digit())
}

/// So many units, where the digits stand behind a decimal point.
fn fraction_of(unit: i64, digits: &str) -> i64 {
    digits.bytes().rev().fold(0, |sum, digit| (sum + i64::from(digit - b'0') * unit) / 10)
}

/// What Go's `time.ParseDuration` takes, such as `1h30m` or `-1.5s`.
pub fn go_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let (sign, mut nanos) = (if text.starts_with('-') { -1 } else { 1 }, 0_i64);
    loop {
        let (whole, after) = split_digits(rest);
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), split_digits);
        let (symbol, after) = split_while(after, |c| c != '.' && !c.is_ascii_digit());
        let (unit, ..) = UNITS[..6].iter().find(|(_, symbols, _)| symbols.contains(&symbol) && symbol != "hr")?;
        let count: i128 = if whole.is_empty() && !fraction.is_empty() { 0 } else { whole.parse::<u64>().ok()?.into() };
        let part = count * i128::from(*unit) + i128::from(fraction_of(*unit, fraction));
        nanos = (i128::from(nanos) + sign * part).try_into().ok()?;
        rest = after;
        if rest.is_empty() {
            return Some(SignedDuration::from_nanos(nanos));
        }
    }
}

/// OpenAPI's `duration` format: Go's form, or else the sum of the counts with units in the text, such as `3d` or
/// `2 weeks`. Whatever stands between those is ignored.
pub fn openapi_duration(text: &str) -> Option<SignedDuration> {
    if let Some(duration) = go_duration(text) {
        return Some(duration);
    }
    let (mut rest, mut nanos) = (text, None);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (count, after) = split_digits(&rest[start..]);
        let (name, after) = split_while(after.trim_ascii_start(), |c| c.is_ascii_alphabetic() || c == 'µ');
        let name = name.to_ascii_lowercase();
        let is_meant = |(_, symbols, word): &&(_, &[&str], &str)| symbols.contains(&&*name) || name.starts_with(word);
        if let Some((unit, ..)) = UNITS.iter().find(is_meant) {
            nanos = Some(count.parse::<i64>().ok()?.checked_mul(*unit)?.checked_add(nanos.unwrap_or(0))?);
        }
        rest = after;
    }
    nanos.map(SignedDuration::from_nanos)
}

/// Whether `text` has a digit wherever `shape` has a zero, and is the same elsewhere.
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(found, wanted): (u8, u8)| if wanted == b'0' { found.is_ascii_digit() } else { found == wanted };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}

/// The midnight that starts a day such as `2001-02-03`.
pub fn date(text: &str) -> Option<DateTime> {
    has_shape(text, "0000-00-00").then(|| text.parse::<Date>().ok())?.map(DateTime::from)
}

/// A time in RFC 3339's form, moved to UTC.
pub fn timestamp(text: &str) -> Option<DateTime> {
    let (day, rest) = text.split_once('T')?;
    let (clock, rest) = rest.split_at_checked(8).filter(|(clock, _)| has_shape(clock, "00:00:00"))?;
    let (fraction, zone) =
        rest.strip_prefix(['.', ',']).map(split_digits).filter(|split| !split.0.is_empty()).unwrap_or(("", rest));
    let offset = match zone {
        "Z" => SignedDuration::ZERO,
        _ if has_shape(zone, "+00:00") || has_shape(zone, "-00:00") => offset(zone)?,
        _ => return None,
    };
    let part = |at: usize| clock[at..at + 2].parse().ok();
    let time = Time::new(part(0)?, part(3)?, part(6)?, fraction_of(SECOND, fraction) as i32).ok()?;
    date(day)?.date().to_datetime(time).checked_sub(offset).ok()
}

/// OpenAPI's `date-time` format, which also takes a lowercase `t` and `z`.
pub fn openapi_timestamp(text: &str) -> Option<DateTime> {
    timestamp(&text.to_ascii_uppercase())
}

/// How far a zone such as `-02:30` is ahead of UTC.
pub fn offset(text: &str) -> Option<SignedDuration> {
    let (hours, minutes) = text.split_once(':')?;
    let (hours, minutes) = (hours.parse::<i8>().ok()?, minutes.parse::<u8>().ok()?);
    let length = SignedDuration::from_mins(i64::from(hours.unsigned_abs()) * 60 + i64::from(minutes));
    (hours.unsigned_abs() <= 24 && minutes <= 60).then_some(if text.starts_with('-') { -length } else { length })
}
