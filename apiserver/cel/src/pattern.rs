//! Regular expressions in the syntax of Go's `regexp`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::cost::Meter;
use crate::error::{Outcome, failed};

const MOST_SOURCE_BYTES: usize = 32 << 10;
/// The most that one pattern may compile to. `\p{L}{1,256}` is common in definitions, and takes half of it.
const MOST_BYTES: usize = 24 << 20;
/// The most that the literal patterns of one expression may compile to.
const MOST_BYTES_IN_ALL: usize = 48 << 20;
/// What a pattern may remember between searches, in each thread that uses it at once.
const CACHE_BYTES: usize = 128 << 10;
/// Compiling recurses, with large frames.
const MOST_NESTING: u32 = 48;
const MOST_REPEATS: u32 = 1000;

#[derive(Debug, thiserror::Error)]
#[error("error parsing regexp: {0}")]
pub struct PatternError(Flaw);

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("{0}")]
    Syntax(String),
    #[error("expression too large")]
    TooLarge,
    #[error("too many large expressions")]
    TooMany,
}

/// A compiled regular expression. Searching takes time linear in the text.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(source: &str) -> Result<Self, PatternError> {
        if source.len() > MOST_SOURCE_BYTES {
            return Err(PatternError(Flaw::TooLarge));
        }
        let limits = Regex::config().nfa_size_limit(Some(MOST_BYTES)).hybrid_cache_capacity(CACHE_BYTES);
        let syntax = syntax::Config::new().octal(true).nest_limit(MOST_NESTING);
        let translated = translate(source).map_err(|problem| PatternError(Flaw::Syntax(problem.to_owned())))?;
        let built = Regex::builder().configure(limits.onepass(false).dfa(false)).syntax(syntax).build(&translated);
        built.map(Self).map_err(|error| {
            let Some(report) = error.syntax_error().map(ToString::to_string) else {
                return PatternError(Flaw::TooLarge);
            };
            // The lines before the last draw the translated pattern, which its author has never seen.
            let problem = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
            PatternError(Flaw::Syntax(problem.to_owned()))
        })
    }

    /// Whether any part of the text matches.
    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    pub(crate) fn find_all<'t>(&self, text: &'t str) -> impl Iterator<Item = (usize, &'t str)> {
        self.0.find_iter(text).map(|found| (found.start(), &text[found.range()]))
    }
}

/// The patterns that an expression has as literals, compiled once.
#[derive(Default)]
pub struct Patterns {
    by_source: HashMap<String, Arc<Pattern>>,
    bytes: usize,
}

impl Patterns {
    pub fn add(&mut self, source: &str) -> Result<(), PatternError> {
        if !self.by_source.contains_key(source) {
            let pattern = Pattern::new(source)?;
            self.bytes += pattern.0.memory_usage() + CACHE_BYTES;
            self.by_source.insert(source.to_owned(), pattern.into());
        }
        if self.bytes > MOST_BYTES_IN_ALL { Err(PatternError(Flaw::TooMany)) } else { Ok(()) }
    }
}

/// Gives one evaluation its patterns. Keeps the last that it had to compile, since a loop will ask for it again.
pub struct Matcher<'p> {
    literals: &'p Patterns,
    last: RefCell<Option<(String, Arc<Pattern>)>>,
}

impl<'p> Matcher<'p> {
    pub fn new(literals: &'p Patterns) -> Self {
        Self { literals, last: RefCell::default() }
    }

    /// Also pays for one search of `text`: a short pattern with counted repeats can be a large and slow one.
    pub fn prepare(&self, source: &str, text: &str, meter: &Meter) -> Outcome<Arc<Pattern>> {
        let pattern = match (self.literals.by_source.get(source), &mut *self.last.borrow_mut()) {
            (Some(pattern), _) => pattern.clone(),
            (_, Some((known, pattern))) if known == source => pattern.clone(),
            (_, last) => {
                let compiled = Pattern::new(source);
                let spent = match &compiled {
                    Ok(pattern) => pattern.0.memory_usage(),
                    Err(PatternError(Flaw::TooLarge)) => MOST_BYTES,
                    Err(_) => 0,
                };
                meter.work(source.len() * 64 + spent)?;
                last.insert((source.to_owned(), compiled.map_err(failed)?.into())).1.clone()
            }
        };
        meter.work(text.len().saturating_mul(pattern.0.memory_usage() / 4096))?;
        Ok(pattern)
    }
}

/// Rewrites what Go reads otherwise than the `regex` crates do.
fn translate(source: &str) -> Result<String, &'static str> {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(next) = take(&mut rest) {
        match next {
            '\\' if rest.starts_with('Q') => {
                let quoted;
                (quoted, rest) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                out.extend(quoted.chars().map(literal));
            }
            '\\' if rest.starts_with(['b', 'B']) => out.extend(take(&mut rest).map(|edge| format!(r"(?-u:\{edge})"))),
            '\\' => out += &escape(&mut rest)?,
            '[' => out += &class(&mut rest)?,
            '{' if !is_repeat(rest)? => out += r"\{",
            '*' | '+' | '?' if rest.starts_with(['*', '+']) => return Err("invalid nested repetition operator"),
            _ => out.push(next),
        }
    }
    Ok(out)
}

fn take(rest: &mut &str) -> Option<char> {
    rest.chars().next().inspect(|c| *rest = &rest[c.len_utf8()..])
}

fn literal(c: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(c))
}

/// Whether a count follows a brace. Any other brace stands for itself.
fn is_repeat(rest: &str) -> Result<bool, &'static str> {
    let (counts, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != ',').unwrap_or(rest.len()));
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    let is_repeat = after.starts_with('}') && !least.is_empty() && !most.contains(',');
    let is_allowed = |count: &str| count.is_empty() || count.parse().is_ok_and(|count: u32| count <= MOST_REPEATS);
    if is_repeat && !(is_allowed(least) && is_allowed(most)) { Err("invalid repeat count") } else { Ok(is_repeat) }
}

/// What follows a backslash. Go's `\d`, `\s` and `\w` know only ASCII.
fn escape(rest: &mut &str) -> Result<String, &'static str> {
    const INVALID: &str = "invalid escape sequence";
    let is_octal = |c: char| c.is_digit(8);
    let letter = take(rest).ok_or("trailing backslash at end of expression")?;
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let length = match letter {
        'd' | 'D' => return Ok(format!("[{negation}0-9]")),
        's' | 'S' => return Ok(format!(r"[{negation}\t\n\f\r ]")),
        'w' | 'W' => return Ok(format!("[{negation}0-9A-Za-z_]")),
        'p' | 'P' | 'x' if rest.starts_with('{') => rest.find('}').ok_or(INVALID)? + 1,
        'p' | 'P' => 1,
        'x' => 2,
        '1'..='7' if !rest.starts_with(is_octal) => return Err(INVALID),
        '0'..='7' => rest.chars().take(2).take_while(|c| is_octal(*c)).count(),
        'a' | 'f' | 'n' | 'r' | 't' | 'v' | 'A' | 'z' => 0,
        _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => return Ok(literal(letter)),
        _ => return Err(INVALID),
    };
    let argument;
    (argument, *rest) = rest.split_at_checked(length).ok_or(INVALID)?;
    Ok(match argument.strip_prefix("{^") {
        Some(name) => format!(r"[^\{letter}{{{name}]"),
        None => format!(r"\{letter}{argument}"),
    })
}

/// What follows `[`. In Go classes do not nest, and `&&`, `--` and `~~` are no operators.
fn class(rest: &mut &str) -> Result<String, &'static str> {
    let mut out = String::from("[");
    if rest.starts_with('^') {
        out.extend(take(rest));
    }
    loop {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|named| named.split_once(":]")) {
            out.extend(["[:", name, ":]"]);
            *rest = after;
        } else {
            let is_set = rest.strip_prefix('\\').is_some_and(|after| after.starts_with(|c| "dDsSwWpP".contains(c)));
            out += &member(rest)?;
            if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
                out.extend(take(rest));
                out += &member(rest)?;
            }
        }
        if rest.starts_with(']') {
            out.extend(take(rest));
            return Ok(out);
        }
    }
}

fn member(rest: &mut &str) -> Result<String, &'static str> {
    match take(rest).ok_or("missing closing ]")? {
        '\\' => escape(rest),
        plain => Ok(literal(plain)),
    }
}
