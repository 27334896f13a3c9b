//! OpenAPI's keywords. A value that an update leaves as it was passes, even if the schema has grown stricter.

use keelson_kinds::{At, Problem};
use serde_json::{Map, Value};

use super::Node;
use super::keys::Shown;

/// One run over one value.
#[derive(Clone, Copy)]
struct Run<'a> {
    /// Where faults go that belong to no single keyword.
    root: At<'a>,
    /// Whether only the verdict counts. Alternatives are then not tried a second time for their faults.
    is_trial: bool,
}

impl Node {
    pub fn validate(&self, value: &Value, old: Option<&Value>, at: At<'_>) {
        self.check(value, old, at, Run { root: at, is_trial: false });
    }

    fn check(&self, value: &Value, old: Option<&Value>, at: At<'_>, run: Run<'_>) {
        if old == Some(value) {
            return;
        }
        self.check_type(value, at);
        if !self.allowed.is_empty() && (value.is_null() || !self.allowed.contains(value)) {
            let allowed: Vec<_> = self.allowed.iter().map(Value::to_string).collect();
            at.report(Problem::Unsupported, Some(&Shown(value)), &format!("supported values: {}", allowed.join(", ")));
        }
        match value {
            Value::Null => return,
            Value::Bool(_) => {}
            Value::Number(_) => self.check_number(value, at, run),
            Value::String(text) => self.check_text(text, value, at),
            Value::Array(items) => self.check_items(items, old, at, run),
            Value::Object(fields) => self.check_fields(fields, old, at, run),
        }
        self.check_alternatives(value, at, run);
    }

    fn check_type(&self, value: &Value, at: At<'_>) {
        let found = match value {
            Value::Null if self.own.nullable => return,
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let wanted = if self.own.x_kubernetes_int_or_string { "integer,string" } else { &self.own.r#type };
        if !wanted.is_empty() && !wanted.contains(found) && (wanted, found) != ("number", "integer") {
            wrong_type(wanted, &found.into(), at);
        }
    }

    fn check_number(&self, value: &Value, at: At<'_>, run: Run<'_>) {
        let (own, number) = (&self.own, value.as_f64().unwrap_or_default());
        if own.r#type == "integer" && !value.is_i64() {
            run.root.invalid(Shown(value), &format!("Checked value must be of type integer in {}", at.path()));
        }
        let or_equal = |is_exclusive| if is_exclusive { "" } else { " or equal to" };
        if let Some(least) = own.minimum.filter(|&least| number < least || (number == least && own.exclusive_minimum)) {
            should(value, at, &format!("be greater than{} {least}", or_equal(own.exclusive_minimum)));
        }
        if let Some(most) = own.maximum.filter(|&most| number > most || (number == most && own.exclusive_maximum)) {
            should(value, at, &format!("be less than{} {most}", or_equal(own.exclusive_maximum)));
        }
        if let Some(factor) = own.multiple_of.filter(|&factor| !is_multiple(value, factor)) {
            should(value, at, &format!("be a multiple of {factor}"));
        }
    }

    fn check_text(&self, text: &str, value: &Value, at: At<'_>) {
        let (own, length) = (&self.own, || text.chars().count() as i64);
        if let Some(most) = own.max_length.filter(|&most| length() > most) {
            at.report(Problem::TooLong, None, &format!("may not be more than {most} bytes"));
        } else if let Some(least) = own.min_length.filter(|&least| length() < least) {
            should(value, at, &format!("be at least {least} chars long"));
        } else if self.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(text)) {
            should(value, at, &format!("match '{}'", own.pattern));
        }
        if self.format.is_some_and(|is_valid| !is_valid(text)) {
            wrong_type(&own.format, value, at);
        }
    }

    fn check_items(&self, items: &[Value], old: Option<&Value>, at: At<'_>, run: Run<'_>) {
        count(items.len(), self.own.min_items, self.own.max_items, "items", at);
        let Some(node) = &self.items else { return };
        for (index, (item, old)) in self.paired(items, old).enumerate() {
            node.check(item, old, at.index(index), run);
        }
    }

    fn check_fields(&self, fields: &Map<String, Value>, old: Option<&Value>, at: At<'_>, run: Run<'_>) {
        count(fields.len(), self.own.min_properties, self.own.max_properties, "properties", at);
        let is_closed = self.own.additional_properties.as_ref().is_some_and(|values| !values.allows);
        for (name, value) in fields {
            if is_closed && !self.properties.contains_key(name) {
                at.invalid(name, &format!("{} in body is a forbidden property", at.field(name).path()));
            } else if let Some(node) = self.child(name) {
                node.check(value, old.and_then(|old| old.get(name)), at.field(name), run);
            }
        }
        self.own
            .required
            .iter()
            .filter(|name| !fields.contains_key(*name))
            .for_each(|name| at.field(name).required(""));
    }

    fn check_alternatives(&self, value: &Value, at: At<'_>, run: Run<'_>) {
        let faults =
            |node: &Self| At::collect(|root| node.check(value, None, root, Run { root, is_trial: true })).len();
        let refuse = |what: &str| run.root.invalid("", &format!("{:?} must {what}", at.path()));
        for (nodes, most, what) in [
            (&self.any_of, usize::MAX, "validate at least one schema (anyOf)"),
            (&self.one_of, 1, "validate one and only one schema (oneOf)"),
        ] {
            let counts: Vec<_> = nodes.iter().map(faults).collect();
            let Some((nearest, fewest)) = nodes.iter().zip(&counts).min_by_key(|(_, count)| **count) else { continue };
            if !(1..=most).contains(&counts.iter().filter(|count| **count == 0).count()) {
                refuse(what);
            }
            if *fewest > 0 && !run.is_trial {
                nearest.check(value, None, at, run);
            }
        }
        let before = at.fault_count();
        self.all_of.iter().for_each(|node| node.check(value, None, at, run));
        if at.fault_count() > before {
            refuse("validate all the schemas (allOf)");
        }
        if self.not.as_deref().is_some_and(|node| faults(node) == 0) {
            refuse("not validate the schema (not)");
        }
    }
}

fn should(value: &Value, at: At<'_>, what: &str) {
    at.invalid(Shown(value), &format!("{} in body should {what}", at.path()));
}

fn wrong_type(wanted: &str, found: &Value, at: At<'_>) {
    let detail = format!("{} in body must be of type {wanted}: {:?}", at.path(), Shown(found));
    at.report(Problem::WrongType, Some(&Shown(found)), &detail);
}

fn count(count: usize, least: Option<i64>, most: Option<i64>, what: &str, at: At<'_>) {
    if let Some(least) = least.filter(|&least| (count as i64) < least) {
        should(&count.into(), at, &format!("have at least {least} {what}"));
    }
    most.into_iter().for_each(|most| at.at_most_items(count, usize::try_from(most).unwrap_or(0)));
}

/// Allows for a float's rounding, so that 0.3 is a multiple of 0.1.
fn is_multiple(value: &Value, factor: f64) -> bool {
    if let Some(whole) = value.as_i64().filter(|_| factor.fract() == 0.0) {
        return factor > 0.0 && whole % factor as i64 == 0;
    }
    let times = value.as_f64().unwrap_or_default() / factor;
    factor > 0.0 && (times - times.round()).abs() <= 1e-9 * times.abs()
}
