//! Validation reports every problem at once, each with its field's path.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::{self, Debug, Display};
use std::hash::Hash;

/// An object with more problems than this hears of the first ones only.
const MAX_FAULTS: usize = 1000;
/// The same for their text, since each may quote a long path or a whole list.
const MAX_FAULT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Required,
    Invalid,
    Unsupported,
    Duplicate,
    Forbidden,
    NotFound,
    TooLong,
    TooMany,
    WrongType,
    Internal,
}

impl Problem {
    /// The reason in a Status's cause, and the words in its message.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::Unsupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::WrongType => ("FieldValueTypeInvalid", "Invalid value"),
            Self::Internal => ("InternalError", "Internal error"),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub field: String,
    pub problem: Problem,
    pub message: String,
}

impl Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.field, self.message)
    }
}

#[derive(Default)]
struct Found {
    faults: Vec<Fault>,
    bytes: usize,
}

/// A place in the object under validation. Its path is spelled out only for a fault.
#[derive(Clone, Copy)]
pub struct At<'a> {
    found: &'a RefCell<Found>,
    step: Option<(&'a At<'a>, Step<'a>)>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
    Key(&'a str),
}

impl At<'_> {
    /// Runs `check` at an object's root.
    pub fn collect(check: impl FnOnce(At<'_>)) -> Vec<Fault> {
        let found = RefCell::new(Found::default());
        check(At { found: &found, step: None });
        found.into_inner().faults
    }

    pub fn field<'a>(&'a self, name: &'a str) -> At<'a> {
        At { found: self.found, step: Some((self, Step::Field(name))) }
    }

    pub fn index(&self, index: usize) -> At<'_> {
        At { found: self.found, step: Some((self, Step::Index(index))) }
    }

    pub fn key<'a>(&'a self, key: &'a str) -> At<'a> {
        At { found: self.found, step: Some((self, Step::Key(key))) }
    }

    pub fn each<'i, T>(&self, items: &'i [T], mut check: impl FnMut(&'i T, At<'_>)) {
        items.iter().enumerate().for_each(|(index, item)| check(item, self.index(index)));
    }

    /// The items of a list that is too long are not looked at.
    pub(crate) fn each_of_at_most<'i, T>(&self, limit: usize, items: &'i [T], check: impl FnMut(&'i T, At<'_>)) {
        self.at_most_items(items.len(), limit);
        if items.len() <= limit {
            self.each(items, check);
        }
    }

    pub fn path(&self) -> String {
        match self.step {
            None => String::new(),
            Some((At { step: None, .. }, Step::Field(name))) => name.to_owned(),
            Some((parent, Step::Field(name))) => format!("{}.{name}", parent.path()),
            Some((parent, Step::Index(index))) => format!("{}[{index}]", parent.path()),
            Some((parent, Step::Key(key))) => format!("{}[{key}]", parent.path()),
        }
    }

    /// How many faults the whole object has so far.
    pub fn fault_count(&self) -> usize {
        self.found.borrow().faults.len()
    }

    pub fn has_any(&self, problems: &[Problem]) -> bool {
        self.found.borrow().faults.iter().any(|fault| problems.contains(&fault.problem))
    }

    pub fn report(&self, problem: Problem, value: Option<&dyn Debug>, detail: &str) {
        let mut found = self.found.borrow_mut();
        if found.faults.len() < MAX_FAULTS && found.bytes < MAX_FAULT_BYTES {
            let value = value.map(|value| format!(": {value:?}")).unwrap_or_default();
            let message = format!("{}{value}{}{detail}", problem.names().1, if detail.is_empty() { "" } else { ": " });
            let field = self.path();
            found.bytes += field.len() + message.len();
            found.faults.push(Fault { field, problem, message });
        }
    }

    pub fn required(&self, detail: &str) {
        self.report(Problem::Required, None, detail);
    }

    pub fn invalid(&self, value: impl Debug, detail: &str) {
        self.report(Problem::Invalid, Some(&value), detail);
    }

    pub fn forbidden(&self, detail: &str) {
        self.report(Problem::Forbidden, None, detail);
    }

    /// Forbids each of these fields that is set.
    pub fn forbid_set(&self, fields: &[(&str, bool)], detail: &str) {
        fields.iter().filter(|(_, is_set)| *is_set).for_each(|(name, _)| self.field(name).forbidden(detail));
    }

    pub fn not_found(&self, value: &str) {
        self.report(Problem::NotFound, Some(&value), "");
    }

    pub fn at_most_bytes(&self, length: usize, limit: usize) {
        if length > limit {
            self.report(Problem::TooLong, None, &format!("may not be more than {limit} bytes"));
        }
    }

    pub fn at_most_items(&self, count: usize, limit: usize) {
        if count > limit {
            self.report(Problem::TooMany, Some(&count), &format!("must have at most {limit} items"));
        }
    }

    pub fn duplicate(&self, value: impl Debug) {
        self.report(Problem::Duplicate, Some(&value), "");
    }

    pub fn present(&self, text: &str) -> bool {
        if text.is_empty() {
            self.required("");
        }
        !text.is_empty()
    }

    pub fn follows(&self, text: &str, rule: fn(&str) -> Result<(), String>) {
        if let Err(complaint) = rule(text) {
            self.invalid(text, &complaint);
        }
    }

    pub fn follows_if_set(&self, text: &str, rule: fn(&str) -> Result<(), String>) {
        if !text.is_empty() {
            self.follows(text, rule);
        }
    }

    pub fn present_and_follows(&self, text: &str, rule: fn(&str) -> Result<(), String>) {
        if self.present(text) {
            self.follows(text, rule);
        }
    }

    pub fn one_of(&self, text: &str, allowed: &[&str]) {
        if !allowed.contains(&text) {
            let allowed: Vec<_> = allowed.iter().map(|word| format!("{word:?}")).collect();
            self.report(Problem::Unsupported, Some(&text), &format!("supported values: {}", allowed.join(", ")));
        }
    }

    pub fn not_negative(&self, number: impl Into<i64>) {
        let number = number.into();
        if number < 0 {
            self.invalid(number, "must be greater than or equal to 0");
        }
    }

    pub fn within(&self, number: impl Into<i64>, least: i64, most: i64) {
        let number = number.into();
        if !(least..=most).contains(&number) {
            self.invalid(number, &format!("must be between {least} and {most}, inclusive"));
        }
    }

    pub fn unique<T: Debug + Eq + Hash>(&self, value: T, seen: &mut HashSet<T>) {
        if let Some(value) = seen.replace(value) {
            self.duplicate(value);
        }
    }

    pub fn immutable<T: Debug + PartialEq>(&self, new: T, old: T) {
        if new != old {
            self.invalid(new, "field is immutable");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_are_bounded_in_number_and_in_size() {
        let count = |detail: &str| At::collect(|at| (0..2 * MAX_FAULTS).for_each(|_| at.forbidden(detail))).len();
        assert_eq!(count("short"), MAX_FAULTS);
        assert_eq!(count(&"a".repeat(MAX_FAULT_BYTES / 4)), 4);
    }
}
