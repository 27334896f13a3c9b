//! Finds the line that a complaint is about.
//!
//! Whoever judges a document, the API server too, names a field by its path, such as `spec.containers[0].image`.

use std::fmt::{self, Display};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

/// Each field's path in one document, with its line. The first has no path, and is where the document begins.
#[derive(Clone, Debug, Default)]
pub struct Lines(Vec<(String, u64)>);

/// Puts the line before a complaint about a file of one document. A syntax error has its own.
pub fn located(text: &[u8], complaint: impl Display) -> String {
    Lines::nth(text, 0).locate(complaint)
}

impl Lines {
    /// One for each of [`documents`](super::documents).
    pub fn of(text: &[u8]) -> Vec<Self> {
        let documents = super::read::<Option<Spanned<Node>>>(text, DuplicateKeyPolicy::LastWins).unwrap_or_default();
        let flatten = |document: Spanned<Node>| {
            let first = document.value.0.first().map_or(document.referenced.line(), |(_, line, _)| *line);
            let mut lines = vec![(String::new(), first)];
            document.value.list("", &mut lines);
            Self(lines)
        };
        documents.into_iter().flatten().map(flatten).collect()
    }

    pub fn nth(text: &[u8], document: usize) -> Self {
        Self::of(text).into_iter().nth(document).unwrap_or_default()
    }

    /// Those of the part at `path`, as if it were a document.
    pub fn below(&self, path: &str) -> Self {
        let inner = |(own, line): &(String, u64)| {
            let rest = own.strip_prefix(path)?;
            Some((rest.strip_prefix('.').or(rest.is_empty().then_some(""))?.to_owned(), *line))
        };
        Self(self.0.iter().filter_map(inner).collect())
    }

    /// Puts its line before a complaint.
    pub fn locate(&self, complaint: impl Display) -> String {
        let complaint = format!("{complaint:#}");
        self.line_for(&complaint).map_or(complaint.clone(), |line| format!("line {line}: {complaint}"))
    }

    /// That of the longest path that a complaint names.
    pub fn line_for(&self, complaint: &str) -> Option<u64> {
        // Nested causes each name a part of the path.
        let joined = complaint.replace("]: ", "].");
        let is_named = |path: &str| {
            let stands_alone = |(at, _)| {
                !joined[..at].ends_with(char::is_alphanumeric)
                    && !joined[at + path.len()..].starts_with(char::is_alphanumeric)
            };
            path.is_empty() || joined.match_indices(path).any(stands_alone)
        };
        self.0.iter().filter(|(path, _)| is_named(path)).max_by_key(|(path, _)| path.len()).map(|(_, line)| *line)
    }
}

/// Each child's step in a path, and its line.
#[derive(Default)]
struct Node(Vec<(String, u64, Node)>);

impl Node {
    fn list(self, path: &str, lines: &mut Vec<(String, u64)>) {
        for (step, line, child) in self.0 {
            let path = format!("{path}{step}");
            lines.push((path.trim_start_matches('.').to_owned(), line));
            child.list(&path, lines);
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any YAML")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<Value>, Self>()? {
            let name = key.value.as_str().map_or_else(|| key.value.to_string(), str::to_owned);
            self.0.push((format!(".{name}"), key.referenced.line(), value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_gets_the_line_of_the_field_that_it_names() {
        let text = b"\xef\xbb\xbf# note\r\n---\r\n---\r\na: 1\r\n---\nkind: Pod\nspec:\n  80: ~\n  list:\n  - name: a\n  - name: b\n    port: x\n";
        let [first, second] = &Lines::of(text)[..] else { panic!("there are two documents") };
        assert_eq!(first.locate("no good"), "line 4: no good");
        for (complaint, line) in [
            ("it is unkind", 6),
            ("spec.list[1].port: not a number", 12),
            ("spec.list[1]: port: not a number", 12),
            ("spec.list[0].image: Required value", 10),
            (r#"unknown field "spec.80""#, 8),
        ] {
            assert_eq!(second.locate(complaint), format!("line {line}: {complaint}"));
        }
        assert_eq!(second.below("spec.list[1]").locate("port is wrong"), "line 12: port is wrong");
        assert_eq!(Lines::nth(b"a:\n  b: 1\n  b: 2\n", 0).line_for("a.b"), Some(3));
        assert_eq!(located(b"a: b: c", "as the parser says"), "as the parser says");
    }
}
