//! Finds the line that a complaint is about.
//!
//! Whoever judges a document, the API server too, names a field by its path, such as `spec.containers[0].image`.

use std::fmt::{self, Display};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

/// Where each field of one document stands.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// Where the document begins.
    first: Option<u64>,
    root: Node,
}

/// Puts the line before a complaint about a file of one document. A syntax error has its own.
pub fn located(text: &[u8], complaint: impl Display) -> String {
    Lines::nth(text, 0).locate(complaint)
}

impl Lines {
    /// One for each of [`documents`](super::documents).
    pub fn of(text: &[u8]) -> Vec<Self> {
        let documents = super::read::<Option<Spanned<Node>>>(text, DuplicateKeyPolicy::LastWins).unwrap_or_default();
        let lines = |document: Spanned<Node>| Self {
            first: Some(document.value.0.first().map_or(document.referenced.line(), |(_, line, _)| *line)),
            root: document.value,
        };
        documents.into_iter().flatten().map(lines).collect()
    }

    pub fn nth(text: &[u8], document: usize) -> Self {
        Self::of(text).into_iter().nth(document).unwrap_or_default()
    }

    /// Those of the part at `path`, as if it were a document.
    pub fn below(&self, path: &str) -> Self {
        let found = self.root.find(&format!(".{path}"));
        found.map(|(line, node)| Self { first: Some(line), root: node.clone() }).unwrap_or_default()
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
            joined.match_indices(path).any(stands_alone)
        };
        let mut best = (0, self.first);
        self.root.walk(&mut String::new(), joined.len(), &mut |path, line| {
            if path.len() >= best.0 && is_named(path) {
                best = (path.len(), Some(line));
            }
        });
        best.1
    }
}

/// Each child's step in a path, and its line. Whole paths would take the square of a document's length.
#[derive(Clone, Debug, Default)]
struct Node(Vec<(String, u64, Node)>);

impl Node {
    fn find(&self, path: &str) -> Option<(u64, &Self)> {
        self.0.iter().rev().find_map(|(step, line, child)| match path.strip_prefix(step)? {
            "" => Some((*line, child)),
            rest => child.find(rest),
        })
    }

    /// Visits the paths below `path` that are no longer than `longest`.
    fn walk(&self, path: &mut String, longest: usize, visit: &mut impl FnMut(&str, u64)) {
        let own = path.len();
        for (step, line, child) in &self.0 {
            path.push_str(if own == 0 { step.trim_start_matches('.') } else { step });
            if path.len() <= longest {
                visit(path, *line);
                child.walk(path, longest, visit);
            }
            path.truncate(own);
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

    #[test]
    fn a_long_key_with_many_children_is_kept_once() {
        let text = format!("? {}\n: [{}]\nsize: 1\n", "k".repeat(100_000), "1, ".repeat(1000));
        let lines = Lines::nth(text.as_bytes(), 0);
        assert!(format!("{lines:?}").len() < 2 * text.len());
        assert_eq!(lines.line_for("size is wrong"), Some(3));
    }
}
