use super::{Literal, syntax_error};
use crate::error::Fault;

/// Each comes before those that it starts with.
const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

#[derive(Clone, PartialEq)]
pub enum Token<'s> {
    Symbol(&'static str),
    Word(&'s str),
    /// Whether it is in range depends on the sign before it.
    Digits(u64),
    Literal(Literal),
    End,
}

/// The tokens with their offsets. The last is [`Token::End`].
pub fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_ascii_start();
        let at = source.len() - rest.len();
        if rest.is_empty() {
            tokens.push((at, Token::End));
            return Ok(tokens);
        } else if rest.starts_with("//") {
            take_while(&mut rest, |c| c != '\n');
        } else {
            tokens.push((at, token(&mut rest).map_err(|problem| syntax_error(at, problem))?));
        }
    }
}

fn take_while<'s>(rest: &mut &'s str, wanted: impl Fn(char) -> bool) -> &'s str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn token<'s>(rest: &mut &'s str) -> Result<Token<'s>, &'static str> {
    if starts_with_digit(rest.strip_prefix('.').unwrap_or(rest)) {
        return number(rest).ok_or("invalid number");
    }
    let word = take_while(rest, |c| c.is_ascii_alphanumeric() || c == '_');
    let prefix = word.to_ascii_lowercase();
    if rest.starts_with(['"', '\'']) && matches!(prefix.as_str(), "" | "r" | "b" | "br") {
        return quoted(rest, prefix.contains('r'), prefix.contains('b')).map(Token::Literal);
    }
    Ok(match word {
        "" => Token::Symbol(SYMBOLS.into_iter().find(|symbol| skip(rest, symbol)).ok_or("unexpected character")?),
        "in" => Token::Symbol("in"),
        "null" => Token::Literal(Literal::Null),
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        _ => Token::Word(word),
    })
}

fn number(rest: &mut &str) -> Option<Token<'static>> {
    let start = *rest;
    let radix = if skip(rest, "0x") { 16 } else { 10 };
    let digits = take_while(rest, |c| c.is_digit(radix));
    if radix == 10 {
        skip_digits_after(rest, &["."]);
        skip_digits_after(rest, &["e", "e+", "e-", "E", "E+", "E-"]);
        let written = &start[..start.len() - rest.len()];
        if written != digits {
            return written.parse().ok().filter(|n: &f64| n.is_finite()).map(|n| Token::Literal(Literal::Double(n)));
        }
    }
    let value = u64::from_str_radix(digits, radix).ok()?;
    Some(if skip(rest, "u") || skip(rest, "U") { Token::Literal(Literal::Uint(value)) } else { Token::Digits(value) })
}

fn skip_digits_after(rest: &mut &str, marks: &[&str]) {
    if let Some(digits) = marks.iter().filter_map(|mark| rest.strip_prefix(mark)).find(|after| starts_with_digit(after))
    {
        *rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    }
}

fn quoted(rest: &mut &str, is_raw: bool, is_bytes: bool) -> Result<Literal, &'static str> {
    const UNCLOSED: &str = "a string is not closed";
    let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| skip(rest, quote)).ok_or(UNCLOSED)?;
    let mut content = Vec::new();
    while !skip(rest, quote) {
        let mut next = take_char(rest).filter(|c| quote.len() == 3 || !matches!(c, '\n' | '\r')).ok_or(UNCLOSED)?;
        if next == '\\' && !is_raw {
            next = escape(rest, is_bytes).ok_or("invalid escape sequence")?;
            if is_bytes {
                content.push(next as u8);
                continue;
            }
        } else if next == '\r' {
            skip(rest, "\n");
            next = '\n';
        }
        content.extend(next.encode_utf8(&mut [0; 4]).bytes());
    }
    Ok(if is_bytes { Literal::Bytes(content) } else { Literal::String(String::from_utf8_lossy(&content).into()) })
}

fn take_char(rest: &mut &str) -> Option<char> {
    rest.chars().next().inspect(|c| *rest = &rest[c.len_utf8()..])
}

/// What follows a backslash. Among bytes, it is below 256.
fn escape(rest: &mut &str, is_bytes: bool) -> Option<char> {
    let code = |rest: &mut &str, digits: usize, radix: u32| {
        char::from_u32((0..digits).try_fold(0, |sum, _| Some(sum * radix + take_char(rest)?.to_digit(radix)?))?)
    };
    if rest.starts_with(['0', '1', '2', '3']) {
        return code(rest, 3, 8);
    }
    match take_char(rest)? {
        'a' => Some('\x07'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'v' => Some('\x0b'),
        'x' | 'X' => code(rest, 2, 16),
        'u' if !is_bytes => code(rest, 4, 16),
        'U' if !is_bytes => code(rest, 8, 16),
        own @ ('\\' | '\'' | '"' | '`' | '?') => Some(own),
        _ => None,
    }
}
