//! Which objects a list or a watch is about.

use keelson_api::Selector;
use keelson_kinds::Kind;

use super::Entry;
use super::entry::NODE_FIELD;
use crate::status::{Error, Result};

#[derive(Clone, Default)]
pub struct Filter {
    labels: Selector,
    terms: Vec<Term>,
}

#[derive(Clone)]
struct Term {
    field: Field,
    equal: bool,
    value: String,
}

/// In the order of how well a value narrows the choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Name,
    /// An index into the kind's selectable fields.
    Own(usize),
    Namespace,
}

impl Field {
    pub fn of(self, entry: &Entry) -> &str {
        match self {
            Self::Name => &entry.name,
            Self::Own(index) => &entry.fields[index],
            Self::Namespace => &entry.namespace,
        }
    }
}

impl Filter {
    /// `rename` gives the stored kind's name for a field.
    pub fn parse(kind: &dyn Kind, labels: &str, fields: &str, rename: impl Fn(&str) -> &str) -> Result<Self> {
        let labels = labels.parse().map_err(|error| Error::bad_request(format!("invalid label selector: {error}")))?;
        let term = |(name, equal, value): (&str, bool, String)| {
            let field = match rename(name) {
                "metadata.name" => Field::Name,
                "metadata.namespace" => Field::Namespace,
                own => (kind.info().fields.iter().position(|field| *field == own).map(Field::Own))
                    .ok_or_else(|| Error::bad_request(format!("field label not supported: {name}")))?,
            };
            Ok(Term { field, equal, value })
        };
        Ok(Self { labels, terms: field_terms(fields)?.into_iter().map(term).collect::<Result<_>>()? })
    }

    /// An empty namespace is all of them.
    pub fn within(mut self, namespace: &str) -> Self {
        if !namespace.is_empty() {
            self.terms.push(Term { field: Field::Namespace, equal: true, value: namespace.to_owned() });
        }
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.terms.push(Term { field: Field::Name, equal: true, value: name.to_owned() });
        self
    }

    /// The node that every match is on.
    pub fn node(&self, kind: &dyn Kind) -> Option<&str> {
        let names_node =
            |term: &&Term| matches!(term.field, Field::Own(index) if kind.info().fields[index] == NODE_FIELD);
        self.terms.iter().filter(names_node).find(|term| term.equal && !term.value.is_empty()).map(|term| &*term.value)
    }

    /// Takes out what concerns the kind's own fields.
    pub fn take_own(&mut self) -> Self {
        Self {
            terms: self.terms.extract_if(.., |term| matches!(term.field, Field::Own(_))).collect(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.terms.is_empty()
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        self.terms.iter().all(|term| (term.field.of(entry) == term.value) == term.equal)
            && self.labels.requirements.iter().all(|requirement| requirement.admits(entry.label(&requirement.key)))
    }

    /// A value that every match has.
    pub fn anchor(&self) -> Option<(Field, &str)> {
        self.terms.iter().filter(|term| term.equal).map(|term| (term.field, term.value.as_str())).min()
    }
}

/// Splits a field selector into names, whether each must equal or differ, and values.
pub fn field_terms(selector: &str) -> Result<Vec<(&str, bool, String)>> {
    let invalid = |why: &str| Error::bad_request(format!("invalid field selector {selector:?}: {why}"));
    let mut escaped = false;
    let is_separator = |character| {
        let was_escaped = std::mem::replace(&mut escaped, false);
        escaped = character == '\\' && !was_escaped;
        character == ',' && !was_escaped
    };
    let mut terms = Vec::new();
    for term in selector.split(is_separator).filter(|term| !term.is_empty()) {
        let (name, rest) = term.split_once('=').ok_or_else(|| invalid("each term needs =, == or !="))?;
        let (name, equal, rest) = match name.strip_suffix('!') {
            Some(name) => (name, false, rest),
            None => (name, true, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let (mut value, mut characters) = (String::new(), rest.chars());
        while let Some(character) = characters.next() {
            value.push(match character {
                '\\' => {
                    characters.next().filter(|next| r"\,=".contains(*next)).ok_or_else(|| invalid("unknown escape"))?
                }
                '=' => return Err(invalid(r"write = in a value as \=")),
                plain => plain,
            });
        }
        terms.push((name, equal, value));
    }
    Ok(terms)
}

#[cfg(test)]
mod tests {
    use super::field_terms;

    #[test]
    fn a_field_selector_splits_at_unescaped_commas() {
        let expected = [("a", true, "1"), ("b", false, ""), ("c", true, r"x,y=\"), ("d", true, "2")];
        let expected = expected.map(|(name, equal, value)| (name, equal, value.to_owned()));
        assert_eq!(field_terms(r"a=1,b!=,c==x\,y\=\\,d=2").unwrap(), expected);
        for bad in ["a", "a=b=c", r"a=\x"] {
            assert_eq!(field_terms(bad).unwrap_err().code(), 400, "{bad}");
        }
    }
}
