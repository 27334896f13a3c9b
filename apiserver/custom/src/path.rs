//! Paths into an object: the plain ones of rules and selectors, and the JSONPath of table columns.

use std::cmp::Ordering;

use serde_json::Value;

/// The names in a path such as `.spec.labels['a.b']`.
pub fn names(path: &str) -> Option<Vec<String>> {
    let name = |step| if let Step::Field(name) = step { Some(name) } else { None };
    JsonPath::parse(path)?.0.into_iter().map(name).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
}

#[derive(Debug, PartialEq)]
pub struct JsonPath(Vec<Step>);

#[derive(Debug, PartialEq)]
enum Step {
    Field(String),
    /// The first and, if it is given, one past the last. Both count from the end if they are negative.
    Slice(i64, Option<i64>),
    Every,
    /// A value and all that is in it.
    Descend,
    /// The items in which the path leads somewhere, and to a value that passes the test.
    Filter(JsonPath, Option<Test>),
}

#[derive(Debug, PartialEq)]
struct Test {
    accepts: &'static [Option<Ordering>],
    operand: Value,
}

impl JsonPath {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        while !text.is_empty() {
            let step;
            (step, text) = if text.starts_with("..") {
                (Step::Descend, &text[1..])
            } else if let Some(rest) = text.strip_prefix("[?(") {
                rest.split_once(")]").and_then(|(inner, rest)| Some((filter(inner)?, rest)))?
            } else if let Some(rest) = text.strip_prefix("['") {
                unescape(rest, &['\'']).and_then(|(name, rest)| Some((Step::Field(name), rest.strip_prefix("']")?)))?
            } else if let Some(rest) = text.strip_prefix('[') {
                rest.split_once(']').and_then(|(inner, rest)| Some((subscript(inner)?, rest)))?
            } else {
                let (name, rest) =
                    unescape(text.strip_prefix('.')?, &['.', '[']).filter(|(name, _)| !name.is_empty())?;
                (if name == "*" { Step::Every } else { Step::Field(name) }, rest)
            };
            steps.push(step);
        }
        Some(Self(steps))
    }

    pub fn first<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        let mut found = vec![root];
        for step in &self.0 {
            found = found.into_iter().flat_map(|value| step.from(value)).collect();
            // Two descents reach one value on many ways.
            if *step == Step::Descend {
                let mut seen = std::collections::HashSet::new();
                found.retain(|value| seen.insert(std::ptr::from_ref(*value)));
            }
        }
        found.into_iter().next()
    }
}

impl Step {
    fn from<'v>(&self, value: &'v Value) -> Vec<&'v Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        let children = || items.iter().chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
        match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Slice(start, end) => {
                let place = |index: i64| usize::try_from(if index < 0 { index + items.len() as i64 } else { index });
                let range = place(*start).ok().zip(end.map_or(Ok(items.len()), place).ok());
                range.and_then(|(start, end)| items.get(start..end)).into_iter().flatten().collect()
            }
            Self::Every => children().collect(),
            Self::Descend => [value].into_iter().chain(children().flat_map(|child| self.from(child))).collect(),
            Self::Filter(path, test) => {
                let passes = |found: &Value| test.as_ref().is_none_or(|test| test.passes(found));
                items.iter().filter(|item| path.first(item).is_some_and(passes)).collect()
            }
        }
    }
}

impl Test {
    fn passes(&self, found: &Value) -> bool {
        self.accepts.contains(&match (found, &self.operand) {
            (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
            (Value::Number(one), Value::Number(other)) => one.as_f64().partial_cmp(&other.as_f64()),
            (one, other) => (one == other).then_some(Ordering::Equal),
        })
    }
}

/// The text up to the first of `ends` that no backslash escapes, and the rest.
fn unescape<'t>(text: &'t str, ends: &[char]) -> Option<(String, &'t str)> {
    let (mut name, mut characters) = (String::new(), text.char_indices());
    while let Some((at, character)) = characters.next() {
        if ends.contains(&character) {
            return Some((name, &text[at..]));
        }
        name.push(if character == '\\' { characters.next()?.1 } else { character });
    }
    Some((name, ""))
}

fn subscript(text: &str) -> Option<Step> {
    let bound = |text: &str| if text.is_empty() { Some(None) } else { text.parse::<i64>().ok().map(Some) };
    Some(match text.split_once(':') {
        _ if text == "*" => Step::Every,
        Some((start, end)) => Step::Slice(bound(start)?.unwrap_or(0), bound(end)?),
        None => text.parse().ok().map(|index: i64| Step::Slice(index, index.checked_add(1).filter(|end| *end != 0)))?,
    })
}

/// Such as `@.type == "Ready"`. The first `)]` has ended it, so filters do not nest.
fn filter(text: &str) -> Option<Step> {
    use Ordering::{Equal, Greater, Less};
    const OPERATORS: [(&str, &[Option<Ordering>]); 6] = [
        ("==", &[Some(Equal)]),
        ("!=", &[Some(Less), Some(Greater), None]),
        ("<=", &[Some(Less), Some(Equal)]),
        (">=", &[Some(Greater), Some(Equal)]),
        ("<", &[Some(Less)]),
        (">", &[Some(Greater)]),
    ];
    let (path, test) = text.split_at(text.find(['=', '!', '<', '>']).unwrap_or(text.len()));
    let path = JsonPath::parse(path.trim().strip_prefix('@')?)?;
    if test.is_empty() {
        return Some(Step::Filter(path, None));
    }
    let (operand, accepts) = OPERATORS.iter().find_map(|(sign, accepts)| Some((test.strip_prefix(sign)?, *accepts)))?;
    let quoted = operand.trim().strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let operand = quoted.map(Value::from).or_else(|| serde_json::from_str(operand).ok())?;
    Some(Step::Filter(path, Some(Test { accepts, operand })))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde_json::json;

    use super::*;

    fn sample() -> Value {
        json!({"a": {"b.c": 1}, "list": [{"n": "x", "v": 2}, {"n": "y", "v": 3, "on": true}]})
    }

    #[test]
    fn a_path_finds_its_first_value() {
        for (path, expected) in [
            (r".a.b\.c", json!(1)),
            (".a['b.c']", json!(1)),
            (".a.*", json!(1)),
            (".list[1].v", json!(3)),
            (".list[-1].v", json!(3)),
            (".list[-1:].n", json!("y")),
            (".list[*].on", json!(true)),
            (r#".list[?(@.n=="y")].v"#, json!(3)),
            (".list[?(@.n != 'x')].v", json!(3)),
            (".list[?(@.v > 2)].n", json!("y")),
            (".list[?(@.on)].n", json!("y")),
            ("..v", json!(2)),
            (".list[2]", json!(null)),
            (".a.missing.deeper", json!(null)),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&sample()).unwrap_or(&Value::Null), &expected, "{path}");
        }
    }

    #[test]
    fn a_plain_path_has_only_names() {
        assert_eq!(names(".a['b.c'].d").unwrap(), ["a", "b.c", "d"]);
        for path in ["", "a", ".a[0]", ".a.", "..a", ".a['b"] {
            assert_eq!(names(path), None, "{path}");
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces = [
            ".",
            "..",
            "[",
            "]",
            "[?(",
            ")]",
            "@",
            "'",
            "\\",
            "*",
            ":",
            "-1",
            "9223372036854775807",
            "==",
            "é",
            "list",
        ];
        let mut rng = StdRng::seed_from_u64(1);
        let mut draw = || (0..rng.random_range(1..9)).map(|_| *pieces.choose(&mut rng).unwrap()).collect::<String>();
        let found = (0..50_000).filter_map(|_| JsonPath::parse(&draw())?.first(&sample()).cloned()).count();
        assert!(found > 0);
    }
}
