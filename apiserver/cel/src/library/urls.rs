//! URLs as Go's `net/url` reads them. The `url` crate follows browsers instead, which normalize and take no bare path.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Arguments, Function};
use crate::cost::Price::{Scan, Unit};
use crate::cost::VALUE_WORK;
use crate::error::{Outcome, failed};
use crate::value::{Entries, List, Map, Value};

pub const FUNCTIONS: &[Function] = &[
    ("isURL(string) -> bool", Unit, |a| Ok(Url::parse(a[0].str()?).is_ok().into())),
    ("url(string) -> URL", Scan(0), |a| match Url::parse(a[0].str()?) {
        Ok(url) => Ok(Value::Url(url.into())),
        Err(problem) => Err(failed(format!("URL parse error during conversion from string: {problem}"))),
    }),
    ("URL.getScheme() -> string", Unit, |a| Ok(a[0].url()?.scheme.clone().into())),
    ("URL.getHost() -> string", Unit, |a| Ok(a[0].url()?.host.clone().into())),
    ("URL.getHostname() -> string", Unit, |a| Ok(a[0].url()?.name_and_port().0.to_owned().into())),
    ("URL.getPort() -> string", Unit, |a| Ok(a[0].url()?.name_and_port().1.to_owned().into())),
    ("URL.getEscapedPath() -> string", Unit, |a| Ok(a[0].url()?.escaped_path().into())),
    ("URL.getQuery() -> map<string:list<string>>", Unit, query),
];

#[derive(PartialEq)]
pub struct Url {
    /// As it was written, but for the scheme's case.
    pub text: String,
    scheme: String,
    host: String,
    path: String,
    query: String,
}

impl Url {
    /// Takes an absolute URL or an absolute path.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        // Upstream judges the text as a request's target, which has no fragment, and then reads it as a reference.
        let url = Self::parts(text, false)?;
        match text.split_once('#').unwrap_or((text, "")) {
            (_, fragment) if !has_sound_escapes(fragment) => Err("invalid URL escape"),
            (reference, _) => Ok(Self { text: url.text, ..Self::parts(reference, true)? }),
        }
    }

    fn parts(text: &str, is_reference: bool) -> Result<Self, &'static str> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return Err("invalid control character in URL");
        }
        let is_scheme = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(name, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (host, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || (is_reference && !rest.starts_with('/')) => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (host(authority)?, path)
            }
            _ if rest.starts_with('/') || text == "*" => (String::new(), rest),
            _ if !scheme.is_empty() => (String::new(), ""),
            _ => return Err("invalid URI for request"),
        };
        if !has_sound_escapes(path) {
            return Err("invalid URL escape");
        }
        let scheme = scheme.to_ascii_lowercase();
        Ok(Self { text: scheme.clone() + &text[scheme.len()..], scheme, host, path: path.into(), query: query.into() })
    }

    fn name_and_port(&self) -> (&str, &str) {
        let (name, port) = self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }

    /// The path as it was written, unless something in it needs escaping.
    fn escaped_path(&self) -> String {
        const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        const ESCAPED: &AsciiSet = &UNRESERVED
            .remove(b'$')
            .remove(b'&')
            .remove(b'+')
            .remove(b',')
            .remove(b'/')
            .remove(b':')
            .remove(b';')
            .remove(b'=')
            .remove(b'@');
        if has_only(&self.path, "-_.~$&+,/:;=@!'()*[]%") {
            return self.path.clone();
        }
        percent_encode(&percent_decode_str(&self.path).collect::<Vec<_>>(), ESCAPED).to_string()
    }
}

fn has_only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn has_sound_escapes(text: &str) -> bool {
    let is_sound = |after: &str| after.get(..2).is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_hexdigit()));
    text.split('%').skip(1).all(is_sound)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn host(authority: &str) -> Result<String, &'static str> {
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    if !has_only(user, "-._:~!$&'()*+,;=%@") || !has_sound_escapes(authority) {
        return Err("invalid userinfo or escape");
    }
    let port = match host.strip_prefix('[') {
        Some(rest) => {
            let (address, after) = rest.rsplit_once(']').ok_or("missing ']' in host")?;
            let address = address.split_once("%25").map_or(address, |(address, _zone)| address);
            address.parse::<std::net::Ipv6Addr>().map_err(|_| "invalid IPv6 host")?;
            if after.is_empty() { Some(after) } else { after.strip_prefix(':') }
        }
        None => Some(host.rsplit_once(':').map_or("", |(_, port)| port)),
    };
    if !port.is_some_and(is_port) {
        return Err("invalid port after host");
    }
    // Only what lies beyond ASCII may be escaped, and the percent sign itself.
    let escapes_ascii = host.split('%').skip(1).any(|code| code < "8" && !code.starts_with("25"));
    let ascii: String = host.chars().filter(char::is_ascii).collect();
    if escapes_ascii || !has_only(&ascii, "-_.~!$&'()*+,;=:[]<>\"%") {
        return Err("invalid character in host name");
    }
    Ok(decode(host))
}

/// A pair that is malformed is left out.
fn query<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    let is_sound = |pair: &&str| !pair.is_empty() && !pair.contains(';') && has_sound_escapes(pair);
    for pair in a[0].url()?.query.split('&').filter(is_sound) {
        a.meter.work(pair.len() + 4 * VALUE_WORK)?;
        let pair = pair.replace('+', " ");
        let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
        by_name.entry(decode(name)).or_default().push(decode(value));
    }
    let mut entries = Entries::default();
    for (name, values) in by_name {
        entries.add(name.into(), List::of_texts(values.into_iter(), a.meter)?.into(), a.meter)?;
    }
    Ok(Map::of(entries).into())
}
