//! Validation reports every problem at once, each with its field's path.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::{self, Debug, Display};
use std::hash::Hash;

/// An object with more problems than this hears of the first ones only.
const MAX_FAULTS: usize = 1000;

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

/// A place in the object under validation. Its path is spelled out only for a fault.
#[derive(Clone, Copy)]
pub struct At<'a> {
    faults: &'a RefCell<Vec<Fault>>,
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
        let faults = RefCell::default();
        check(At { faults: &faults, step: None });
        faults.into_inner()
    }

    pub fn field<'a>(&'a self, name: &'a str) -> At<'a> {
        At { faults: self.faults, step: Some((self, Step::Field(name))) }
    }

    pub fn index(&self, index: usize) -> At<'_> {
        At { faults: self.faults, step: Some((self, Step::Index(index))) }
    }

    pub fn key<'a>(&'a self, key: &'a str) -> At<'a> {
        At { faults: self.faults, step: Some((self, Step::Key(key))) }
    }

    pub fn each<'i, T>(&self, items: &'i [T], mut check: impl FnMut(&'i T, At<'_>)) {
        items.iter().enumerate().for_each(|(index, item)| check(item, self.index(index)));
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
        self.faults.borrow().len()
    }

    pub fn has_any(&self, problems: &[Problem]) -> bool {
        self.faults.borrow().iter().any(|fault| problems.contains(&fault.problem))
    }

    pub fn report(&self, problem: Problem, value: Option<&dyn Debug>, detail: &str) {
        let mut faults = self.faults.borrow_mut();
        if faults.len() < MAX_FAULTS {
            let value = value.map(|value| format!(": {value:?}")).unwrap_or_default();
            let message = format!("{}{value}{}{detail}", problem.names().1, if detail.is_empty() { "" } else { ": " });
            faults.push(Fault { field: self.path(), problem, message });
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
