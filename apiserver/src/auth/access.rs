//! What a request asks to do, read from its method and its URL.

use std::fmt::{self, Display};

use http::Method;
use percent_encoding::percent_decode_str;

use crate::cache::field_terms;
use crate::http::Query;

/// Without a `resource`, only `verb` and `path` count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub verb: String,
    pub path: String,
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    /// A request for a Namespace is within that namespace.
    pub namespace: String,
    /// A list or a watch has one if its field selector demands it.
    pub name: String,
    pub field_selector: String,
    /// Whether the path goes on after the subresource.
    pub has_tail: bool,
}

impl Access {
    pub fn read(method: &Method, path: &str, query: &Query) -> Self {
        let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
        let steps: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match steps.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() && !group.is_empty() => (*group, *version, rest),
            _ => return Self { verb: method.as_str().to_lowercase(), path, ..Self::default() },
        };
        let (watches, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => (*name, rest),
            ["namespaces", name, within @ ..] => (*name, within),
            _ => ("", rest),
        };
        let step = |index: usize| rest.get(index).copied().unwrap_or_default().to_owned();
        let verb = match (method.as_str(), step(1).is_empty()) {
            ("GET" | "HEAD", whole) if watches || (whole && query.flag("watch")) => "watch",
            ("GET" | "HEAD", true) => "list",
            ("GET" | "HEAD", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ => "",
        };
        let mut access = Self {
            verb: verb.to_owned(),
            group: group.to_owned(),
            version: version.to_owned(),
            resource: step(0),
            subresource: step(2),
            namespace: namespace.to_owned(),
            name: step(1),
            field_selector: query.text("fieldSelector").to_owned(),
            has_tail: rest.len() > 3,
            path: path.clone(),
        };
        if access.name.is_empty() && ["list", "watch"].contains(&verb) {
            access.name = access.demands("metadata.name").unwrap_or_default();
        }
        access
    }

    pub fn to(verb: &str, group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let [verb, group, resource, namespace, name] = [verb, group, resource, namespace, name].map(str::to_owned);
        Self { verb, group, resource, namespace, name, ..Self::default() }
    }

    /// The value that the field selector requires of a field.
    pub fn demands(&self, field: &str) -> Option<String> {
        let terms = field_terms(&self.field_selector).ok()?;
        terms.into_iter().find(|(name, equal, _)| *name == field && *equal).map(|(_, _, value)| value)
    }

    /// The lesser right that is enough for a list or a watch of only those Secrets that hold certificates.
    pub fn of_certificates(&self) -> Option<Self> {
        let is_of_secrets = self.group.is_empty() && self.resource == "secrets" && self.subresource.is_empty();
        let is_narrowed =
            || ["list", "watch"].contains(&&*self.verb) && self.demands("type").as_deref() == Some("kubernetes.io/tls");
        (is_of_secrets && is_narrowed()).then(|| Self { subresource: "tls".to_owned(), ..self.clone() })
    }

    /// `pattern` is a path, or the start of one and a star.
    pub fn is_at(&self, pattern: &str) -> bool {
        pattern.strip_suffix('*').map_or(pattern == self.path, |start| self.path.starts_with(start))
    }

    /// Whether its object is in no namespace.
    pub fn is_of_cluster(&self) -> bool {
        self.namespace.is_empty() || self.is_of_namespaces()
    }

    pub fn is_of_namespaces(&self) -> bool {
        self.group.is_empty() && self.resource == "namespaces"
    }

    /// Whether its answer may go on for as long as the client likes.
    pub fn is_streaming(&self) -> bool {
        self.verb == "watch" || ["attach", "exec", "log", "portforward", "proxy"].contains(&self.subresource.as_str())
    }

    /// Such as `pods/log`.
    pub fn full_resource(&self) -> String {
        if self.subresource.is_empty() {
            self.resource.clone()
        } else {
            format!("{}/{}", self.resource, self.subresource)
        }
    }
}

impl Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.resource.is_empty() {
            return write!(out, "{} path {:?}", self.verb, self.path);
        }
        write!(out, "{} resource {:?} in API group {:?} ", self.verb, self.full_resource(), self.group)?;
        if self.namespace.is_empty() {
            write!(out, "at the cluster scope")
        } else {
            write!(out, "in the namespace {:?}", self.namespace)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_verb_and_an_object() {
        for (request, expected) in [
            ("GET /apis/apps/v1", "get||||"),
            ("GET /api/v1/pods", "list||pods||"),
            ("GET /api/v1/namespaces/a/pods?watch=true&fieldSelector=metadata.name%3Dweb", "watch||pods|a|web"),
            ("GET /api/v1/watch/namespaces/a/pods/web", "watch||pods|a|web"),
            ("GET /api/v1/namespaces/a/pods/web/log?watch=1", "get||pods/log|a|web"),
            ("PUT /api/v1/namespaces/a/finalize", "update||namespaces/finalize|a|a"),
            ("DELETE /api/v1/namespaces/a", "delete||namespaces|a|a"),
            (
                "DELETE /apis/apps/v1/namespaces/a/replicasets?fieldSelector=metadata.name%3Dweb",
                "deletecollection|apps|replicasets|a|",
            ),
            ("PATCH /apis/rbac/v1/clusterroles/system%3Anode", "patch|rbac|clusterroles||system:node"),
        ] {
            let (method, url) = request.split_once(' ').unwrap();
            let url: http::Uri = url.parse().unwrap();
            let access = Access::read(&method.parse().unwrap(), url.path(), &Query::of(&url));
            assert_eq!(
                [&*access.verb, &access.group, &access.full_resource(), &access.namespace, &access.name].join("|"),
                expected
            );
        }
    }
}
