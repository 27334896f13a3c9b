//! One HTTP request, apart from the server that will get it.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method};
use http_body_util::Full;
use keelson_api::reflect::Struct;
use keelson_api::wire;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, Result, Server};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'*');

#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    pub(crate) timeout: Duration,
    path: String,
    query: Vec<(&'static str, String)>,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    /// A segment that would make the path name something else, such as the whole collection.
    bad_segment: Option<String>,
}

impl Request {
    /// `path` is taken as it is. Add what a user chose with [`segment`](Self::segment).
    pub fn new(method: Method, path: &str) -> Self {
        Self {
            method,
            timeout: DEFAULT_TIMEOUT,
            path: path.to_owned(),
            query: Vec::new(),
            accept: "application/vnd.kubernetes.protobuf,application/json",
            body: None,
            bad_segment: None,
        }
    }

    pub fn get(path: &str) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn segment(mut self, text: &str) -> Self {
        if matches!(text, "" | "." | "..") || text.contains('/') {
            self.bad_segment = Some(text.to_owned());
        }
        self.path.push('/');
        self.path.extend(utf8_percent_encode(text, ESCAPED_IN_PATH));
        self
    }

    /// An empty value is left out.
    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.extend(Some((name, value.to_string())).filter(|(_, value)| !value.is_empty()));
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { body: Some((content_type, body.into())), ..self }
    }

    pub fn object(self, object: &dyn Struct) -> Self {
        self.body(wire::PROTOBUF, wire::encode(object))
    }

    /// Limits the wait for the answer's start, and then for its body.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    pub(crate) fn to_http(&self, server: &Server) -> Result<http::Request<Full<Bytes>>> {
        if let Some(segment) = &self.bad_segment {
            return Err(Error::NotSent(format!("{segment:?} cannot be the name of an object or a namespace")));
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish();
        let url = format!("{server}{}{}{query}", self.path, if query.is_empty() { "" } else { "?" });
        let mut http = http::Request::builder().method(&self.method).uri(url).header(ACCEPT, self.accept);
        let mut body = Bytes::new();
        if let Some((content_type, bytes)) = &self.body {
            http = http.header(CONTENT_TYPE, HeaderValue::from_static(content_type));
            body = bytes.clone();
        }
        http.body(Full::new(body)).map_err(|error| Error::NotSent(format!("cannot ask for {}: {error}", self.path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let url = |name| {
            let request = Request::get("/roles").segment(name).query("labelSelector", "a=b&c").query("continue", "");
            request.to_http(&"https://api.test/".parse().unwrap()).ok().map(|http| http.uri().to_string())
        };
        assert_eq!(url("system:a b?").unwrap(), "https://api.test/roles/system:a%20b%3F?labelSelector=a%3Db%26c");
        assert_eq!(["", "..", "a/status"].map(url), [None, None, None]);
    }
}
