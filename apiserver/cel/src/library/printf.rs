//! `'%s has %d'.format([name, count])`

use crate::cost::Meter;
use crate::error::{EvalError, Outcome, failed};
use crate::syntax::Element;
use crate::types::Kind;
use crate::value::{List, Value};

const DEFAULT_PRECISION: u8 = 6;

enum Piece<'t> {
    Text(&'t str),
    Clause { verb: char, precision: u8 },
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Outcome<Piece<'_>>> {
    std::iter::from_fn(move || (!rest.is_empty()).then(|| piece(&mut rest)))
}

fn piece<'t>(rest: &mut &'t str) -> Outcome<Piece<'t>> {
    let unparsed = |problem: &str| failed(format!("could not parse formatting clause: {problem}"));
    let Some(mut clause) = rest.strip_prefix('%') else {
        let text;
        (text, *rest) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        return Ok(Piece::Text(text));
    };
    if let Some(after) = clause.strip_prefix('%') {
        *rest = after;
        return Ok(Piece::Text("%"));
    }
    let mut precision = DEFAULT_PRECISION;
    if let Some(digits) = clause.strip_prefix('.') {
        clause = digits.trim_start_matches(|c: char| c.is_ascii_digit());
        precision = digits[..digits.len() - clause.len()].parse().map_err(|_| unparsed("invalid precision"))?;
    }
    let verb = clause.chars().next().ok_or_else(|| unparsed("unexpected end of string"))?;
    if !"sdfeboxX".contains(verb) {
        return Err(unparsed(&format!("unrecognized formatting clause \"{verb}\"")));
    }
    *rest = &clause[1..];
    Ok(Piece::Clause { verb, precision })
}

fn missing(index: usize) -> EvalError {
    failed(format!("index {index} out of range"))
}

fn unsuited(verb: char, kind: Kind) -> EvalError {
    failed(format!("error during formatting: %{verb} cannot be used on {}", kind.name()))
}

fn suits(verb: char, kind: Kind) -> bool {
    use Kind::*;
    match verb {
        'd' | 'o' => matches!(kind, Int | Uint),
        'b' => matches!(kind, Int | Uint | Bool),
        'x' | 'X' => matches!(kind, Int | Uint | String | Bytes),
        'f' | 'e' => matches!(kind, Double | String),
        _ => matches!(
            kind,
            Null | Bool | Int | Uint | Double | String | Bytes | Duration | Timestamp | List | Map | Type
        ),
    }
}

/// Checks a template against the kinds of its arguments, as far as they are known.
pub fn vet(template: &str, arguments: &[Element]) -> Outcome<()> {
    let mut used = 0;
    for piece in pieces(template) {
        if let Piece::Clause { verb, .. } = piece? {
            match arguments.get(used).ok_or_else(|| missing(used))? {
                Element { value, is_optional: false }
                    if let Some(kind) = value.kind.filter(|kind| !suits(verb, *kind)) =>
                {
                    return Err(unsuited(verb, kind));
                }
                _ => used += 1,
            }
        }
    }
    match arguments.len() {
        given if given > used => {
            Err(failed(format!("too many arguments supplied to string.format (expected {used}, got {given})")))
        }
        _ => Ok(()),
    }
}

pub fn format(template: &str, arguments: &List, meter: &Meter) -> Outcome<String> {
    let (mut writer, mut used) = (Writer { out: String::new(), meter }, 0);
    for piece in pieces(template) {
        match piece? {
            Piece::Text(text) => writer.push(text)?,
            Piece::Clause { verb, precision } => {
                writer.clause(verb, precision.into(), &arguments.get(used, meter).ok_or_else(|| missing(used))??)?;
                used += 1;
            }
        }
    }
    Ok(writer.out)
}

struct Writer<'m> {
    out: String,
    meter: &'m Meter,
}

impl Writer<'_> {
    fn push(&mut self, text: &str) -> Outcome<()> {
        self.meter.work(text.len()).map(|()| self.out.push_str(text))
    }

    fn clause(&mut self, verb: char, precision: usize, value: &Value) -> Outcome<()> {
        let text = match (verb, value) {
            _ if !suits(verb, value.kind()) => None,
            ('s', Value::List(_) | Value::Map(_)) => return self.nested(value),
            ('s' | 'd', _) => value.to_text(),
            ('f' | 'e', Value::Double(number)) => Some(decimal(verb, precision, *number)),
            ('f' | 'e', Value::String(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
                text.parse().ok().map(|number| decimal(verb, precision, number))
            }
            ('b', Value::Bool(truth)) => Some(u8::from(*truth).to_string()),
            ('x' | 'X', Value::String(text)) => Some(hexadecimal(text.as_bytes())),
            ('x' | 'X', Value::Bytes(bytes)) => Some(hexadecimal(bytes)),
            _ => value.whole().map(|number| in_radix(verb, number)),
        };
        let text = text.ok_or_else(|| unsuited(verb, value.kind()))?;
        self.push(&if verb == 'X' { text.to_ascii_uppercase() } else { text })
    }

    /// Within a list or a map, values are written as an expression would give them.
    fn nested(&mut self, value: &Value) -> Outcome<()> {
        match value {
            Value::List(list) => {
                self.push("[")?;
                for (index, item) in list.items(self.meter).enumerate() {
                    self.push(if index == 0 { "" } else { ", " })?;
                    self.nested(&item?)?;
                }
                self.push("]")
            }
            Value::Map(map) => {
                self.push("{")?;
                for (index, (key, value)) in map.entries(self.meter).enumerate() {
                    self.push(if index == 0 { "" } else { ", " })?;
                    self.push(&(source(&key)? + ":"))?;
                    self.nested(&value?)?;
                }
                self.push("}")
            }
            _ => self.push(&source(value)?),
        }
    }
}

fn source(value: &Value) -> Outcome<String> {
    let text = value.to_text().filter(|_| suits('s', value.kind())).ok_or_else(|| unsuited('s', value.kind()))?;
    Ok(match value {
        Value::String(_) => quote(&text),
        Value::Bytes(_) => format!("b{}", quote(&text)),
        Value::Double(number) if number.is_finite() => format!("{number:.6}"),
        Value::Double(_) => quote(&text),
        Value::Duration(_) => format!("duration(\"{text}\")"),
        Value::Timestamp(_) => format!("timestamp(\"{text}\")"),
        _ => text,
    })
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

fn in_radix(verb: char, number: i128) -> String {
    let (sign, magnitude) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
    match verb {
        'b' => format!("{sign}{magnitude:b}"),
        'o' => format!("{sign}{magnitude:o}"),
        _ => format!("{sign}{magnitude:x}"),
    }
}

/// Upstream writes these for American readers: `1,234.50`, and `1.234500×10⁰³`.
fn decimal(verb: char, precision: usize, number: f64) -> String {
    const RAISED: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let (sign, magnitude) = (if number < 0.0 { "-" } else { "" }, number.abs());
    if !number.is_finite() {
        return if number.is_nan() { "NaN".to_owned() } else { format!("{sign}∞") };
    }
    if verb == 'e' {
        let plain = format!("{magnitude:.6e}");
        let (digits, exponent) = plain.split_once('e').unwrap_or_default();
        let (minus, exponent) = exponent.strip_prefix('-').map_or(("", exponent), |exponent| ("⁻", exponent));
        let raised: String = format!("{exponent:0>2}").bytes().map(|digit| RAISED[usize::from(digit - b'0')]).collect();
        return format!("{:>precision$}", format!("{sign}{digits}×10{minus}{raised}"));
    }
    let mut digits = format!("{magnitude:.precision$}");
    for place in (1..digits.find('.').unwrap_or(digits.len())).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    format!("{sign}{digits}")
}

pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(c) {
            Some(place) => quoted.extend(["\\", &"abfnrtv\\\""[place..=place]]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
