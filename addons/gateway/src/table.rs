//! The routing table: for each port, the certificates and the routes by host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use regex_automata::meta::Regex;
use rustls::sign::CertifiedKey;

pub type Table = BTreeMap<u16, Port>;

#[derive(Default)]
pub struct Port {
    pub has_tls: bool,
    pub certificates: Hosts<Arc<CertifiedKey>>,
    /// Each list is in the order of precedence.
    pub routes: Hosts<Vec<Route>>,
}

/// By name, by `*.DOMAIN`, or for every host by the empty text.
pub struct Hosts<T>(HashMap<String, T>);

#[derive(Clone)]
pub struct Route {
    pub when: Arc<Match>,
    pub then: Arc<Action>,
    /// An Ingress's wildcard stands for exactly one label.
    pub is_shallow: bool,
}

#[derive(Default)]
pub struct Match {
    pub path: Path,
    pub method: Option<Method>,
    pub headers: Vec<(HeaderName, Text)>,
    pub query: Vec<(String, Text)>,
}

#[derive(Default)]
pub enum Path {
    Exact(String),
    Pattern(Regex),
    /// Of whole segments, with no slash at its end.
    Prefix(String),
    /// Yields to every other.
    #[default]
    Any,
}

pub enum Text {
    Exact(String),
    Pattern(Regex),
}

#[derive(Default)]
pub struct Action {
    pub changes: Changes,
    pub redirect: Option<Redirect>,
    pub shares: Vec<Share>,
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct Changes {
    pub request: HeaderChanges,
    pub response: HeaderChanges,
    pub host: Option<HeaderValue>,
    pub path: Option<NewPath>,
}

#[derive(Default)]
pub struct HeaderChanges {
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
    pub remove: Vec<HeaderName>,
}

pub enum NewPath {
    Whole(String),
    /// In the place of the prefix that matched.
    Prefix(String),
}

pub struct Redirect {
    pub scheme: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub path: Option<NewPath>,
    pub status: StatusCode,
}

pub struct Share {
    pub weight: u32,
    pub changes: Changes,
    /// Or what to answer, if the reference to it does not hold.
    pub backend: Result<Backend, StatusCode>,
}

#[derive(Debug, PartialEq)]
pub struct Backend {
    pub endpoints: Vec<SocketAddr>,
    pub speaks_http2: bool,
}

impl<T> Default for Hosts<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Hosts<T> {
    pub fn entry(&mut self, hostname: &str) -> std::collections::hash_map::Entry<'_, String, T> {
        self.0.entry(hostname.trim_start_matches('*').to_owned())
    }

    /// The most exact first, each with the number of labels that its wildcard stands for.
    pub fn matching<'a>(&'a self, host: &str) -> impl Iterator<Item = (usize, &'a T)> {
        let domains = host.match_indices('.').enumerate().map(|(index, (at, _))| (index + 1, &host[at..]));
        [(0, host)]
            .into_iter()
            .chain(domains)
            .chain([(0, "")])
            .filter_map(|(depth, key)| Some((depth, self.0.get(key)?)))
    }
}

impl Port {
    /// Of equal routes, the one that was added first stays first.
    pub fn sort(&mut self) {
        self.routes.0.values_mut().for_each(|routes| routes.sort_by_key(|route| Reverse(route.when.precedence())));
    }

    /// `host` is in lower case, and has no port.
    pub fn find(&self, host: &str, request: &Parts) -> Option<&Route> {
        let mut lists = self.routes.matching(host);
        lists.find_map(|(depth, routes)| {
            routes.iter().find(|it| (depth <= 1 || !it.is_shallow) && it.when.holds(request))
        })
    }
}

impl Match {
    fn precedence(&self) -> impl Ord + use<> {
        let path = match &self.path {
            Path::Exact(_) => (3, 0),
            Path::Pattern(_) => (2, 0),
            Path::Prefix(prefix) => (1, prefix.len()),
            Path::Any => (0, 0),
        };
        (path, self.method.is_some(), self.headers.len(), self.query.len())
    }

    fn holds(&self, Parts { uri, method, headers, .. }: &Parts) -> bool {
        let parameter =
            |name| form_urlencoded::parse(uri.query()?.as_bytes()).find(|(own, _)| own == name).map(|it| it.1);
        self.path.holds(uri.path())
            && self.method.as_ref().is_none_or(|wanted| wanted == method)
            && self.headers.iter().all(|(name, text)| headers.get_all(name).iter().any(|it| text.holds(it.as_bytes())))
            && self.query.iter().all(|(name, text)| parameter(name).is_some_and(|it| text.holds(it.as_bytes())))
    }
}

impl Path {
    pub fn prefix(text: &str) -> Self {
        Self::Prefix(text.trim_end_matches('/').to_owned())
    }

    fn holds(&self, path: &str) -> bool {
        match self {
            Self::Exact(whole) => path == whole,
            Self::Pattern(pattern) => pattern.is_match(path),
            Self::Prefix(prefix) => {
                path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            Self::Any => true,
        }
    }
}

impl Text {
    fn holds(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(whole) => value == whole.as_bytes(),
            Self::Pattern(pattern) => pattern.is_match(value),
        }
    }
}

impl Action {
    /// By weight. `None` if there is none to be had.
    pub fn draw(&self) -> Option<&Share> {
        let total: u64 = self.shares.iter().map(|share| u64::from(share.weight)).sum();
        let mut ticket = (total > 0).then(|| fastrand::u64(..total))?;
        self.shares.iter().find(|share| ticket.checked_sub(share.weight.into()).map(|rest| ticket = rest).is_none())
    }
}

impl HeaderChanges {
    pub fn apply(&self, headers: &mut HeaderMap) {
        self.remove.iter().for_each(|name| _ = headers.remove(name));
        self.set.iter().for_each(|(name, value)| _ = headers.insert(name, value.clone()));
        self.add.iter().for_each(|(name, value)| _ = headers.append(name, value.clone()));
    }
}

impl NewPath {
    pub fn of(&self, path: &str, matched: &Path) -> String {
        let new = match (self, matched) {
            (Self::Whole(whole), _) => whole.clone(),
            (Self::Prefix(new), Path::Prefix(old)) => format!("{}{}", new.trim_end_matches('/'), &path[old.len()..]),
            (Self::Prefix(_), _) => path.to_owned(),
        };
        if new.is_empty() { "/".to_owned() } else { new }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_replaced_segment_by_segment() {
        for (old, new, path, expected) in [
            ("/old", "/new", "/old/page", "/new/page"),
            ("/old/", "/new/", "/old/", "/new/"),
            ("/old", "/", "/old/page", "/page"),
            ("/old", "", "/old", "/"),
            ("/", "/new", "/page", "/new/page"),
        ] {
            assert_eq!(NewPath::Prefix(new.into()).of(path, &Path::prefix(old)), expected);
        }
    }

    #[test]
    fn shares_are_drawn_by_weight() {
        let share = |weight| Share { weight, changes: Changes::default(), backend: Err(StatusCode::OK) };
        let action = Action { shares: [3, 0, 1].map(share).into(), ..Action::default() };
        fastrand::seed(1);
        let heavy =
            (0..1000).map(|_| action.draw().unwrap().weight).inspect(|it| assert!(*it > 0)).filter(|it| *it == 3);
        assert!((700..800).contains(&heavy.count()));
        assert!(Action { shares: vec![share(0)], ..Action::default() }.draw().is_none());
    }
}
