//! Label selectors, from their text or from a `LabelSelector`.

use std::collections::BTreeMap;
use std::{fmt, str::FromStr};

use crate::meta::LabelSelector;
use crate::names;

/// Matches the labels that meet all its requirements. An empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

/// Reads an operator as objects name it.
impl FromStr for Operator {
    type Err = SelectorError;

    fn from_str(name: &str) -> Result<Self, SelectorError> {
        Ok(match name {
            "In" => Self::In,
            "NotIn" => Self::NotIn,
            "Exists" => Self::Exists,
            "DoesNotExist" => Self::DoesNotExist,
            "Gt" => Self::Gt,
            "Lt" => Self::Lt,
            _ => return Err(SelectorError(format!("{name:?} is not a valid selector operator"))),
        })
    }
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: Vec<String>) -> Result<Self, SelectorError> {
        let fault = |what: String| SelectorError(format!("the requirement on {key:?} is invalid: {what}"));
        names::qualified_name(key).map_err(fault)?;
        values.iter().try_for_each(|value| names::label_value(value)).map_err(fault)?;
        let (fits, wanted) = match operator {
            Operator::Equals | Operator::NotEquals => (values.len() == 1, "one value"),
            Operator::In | Operator::NotIn => (!values.is_empty(), "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (values.is_empty(), "no value"),
            Operator::Gt | Operator::Lt => (values.len() == 1 && values[0].parse::<i64>().is_ok(), "one integer"),
        };
        if !fits {
            return Err(fault(format!("its operator takes {wanted}")));
        }
        Ok(Self { key: key.to_owned(), operator, values })
    }

    /// For a label that is known to be valid.
    pub fn equal(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), operator: Operator::Equals, values: vec![value.to_owned()] }
    }

    /// Whether a label with this value, or no such label, meets the requirement.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::Equals | Operator::In => listed(),
            Operator::NotEquals | Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }
}

impl FromStr for Requirement {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let text = text.trim();
        if let Some(key) = text.strip_prefix('!') {
            return Self::new(key.trim(), Operator::DoesNotExist, Vec::new());
        }
        let end = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(text.len());
        let (key, rest) = (&text[..end], text[end..].trim_start());
        if rest.is_empty() {
            return Self::new(key, Operator::Exists, Vec::new());
        }
        use Operator::{Equals, Gt, In, Lt, NotEquals, NotIn};
        let signs =
            [("==", Equals), ("=", Equals), ("!=", NotEquals), (">", Gt), ("<", Lt), ("in", In), ("notin", NotIn)];
        let unreadable = || SelectorError(format!("unable to parse requirement {text:?}"));
        let found = signs.iter().find_map(|&(sign, operator)| Some((operator, rest.strip_prefix(sign)?.trim())));
        let (operator, mut values) = found.ok_or_else(unreadable)?;
        if matches!(operator, In | NotIn) {
            values = values.strip_prefix('(').and_then(|set| set.strip_suffix(')')).ok_or_else(unreadable)?;
        }
        Self::new(key, operator, values.split(',').map(|value| value.trim().to_owned()).collect())
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut values: Vec<&str> = self.values.iter().map(String::as_str).collect();
        values.sort_unstable();
        let (key, values) = (&self.key, values.join(","));
        match self.operator {
            Operator::Equals => write!(out, "{key}={values}"),
            Operator::NotEquals => write!(out, "{key}!={values}"),
            Operator::In => write!(out, "{key} in ({values})"),
            Operator::NotIn => write!(out, "{key} notin ({values})"),
            Operator::Exists => write!(out, "{key}"),
            Operator::DoesNotExist => write!(out, "!{key}"),
            Operator::Gt => write!(out, "{key}>{values}"),
            Operator::Lt => write!(out, "{key}<{values}"),
        }
    }
}

impl Selector {
    fn sorted(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        Self { requirements }
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.requirements.iter().all(|requirement| requirement.admits(labels.get(&requirement.key).map(String::as_str)))
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut within_set = false;
        let between_requirements = |c: char| {
            within_set = c == '(' || (within_set && c != ')');
            c == ',' && !within_set
        };
        text.split(between_requirements).map(str::parse).collect::<Result<_, _>>().map(Self::sorted)
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let labels = selector.match_labels.iter();
        let labels = labels.map(|(key, value)| Requirement::new(key, Operator::Equals, vec![value.clone()]));
        let expressions = selector.match_expressions.iter().map(|expression| match expression.operator.parse()? {
            Operator::Gt | Operator::Lt => Err(SelectorError("Gt and Lt select only nodes".to_owned())),
            operator => Requirement::new(&expression.key, operator, expression.values.clone()),
        });
        labels.chain(expressions).collect::<Result<_, _>>().map(Self::sorted)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.requirements.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_and_prints() {
        let labels = BTreeMap::from([("app", "web"), ("tier", "3"), ("blank", "")].map(|(k, v)| (k.into(), v.into())));
        for (text, printed, matches) in [
            ("", "", true),
            (" tier , app == web ", "app=web,tier", true),
            ("app in(web, db),!gone", "app in (db,web),!gone", true),
            ("app notin (web)", "app notin (web)", false),
            ("gone!=x", "gone!=x", true),
            ("blank=", "blank=", true),
            ("tier>2,tier<3", "tier>2,tier<3", false),
            ("app>2", "app>2", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!((selector.to_string().as_str(), selector.matches(&labels)), (printed, matches), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_selector() {
        for text in ["a=b,", "a b", "a in b", "a in (b", "=b", "a=b=c", "!a=b", "a>x", "a=(b,c)"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
