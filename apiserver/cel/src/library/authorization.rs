//! The questions that an admission rule can put to its `authorizer`.
//!
//! The authorizer is a map, to which each method adds a part of the question. `check` looks the whole of it up among the
//! answers that the map came with.

use serde_json::{Value as Json, json};

use super::{Arguments, Function};
use crate::cost::Price::Unit;
use crate::error::{EvalError, Outcome, failed};
use crate::value::{Entries, Map, Value};

/// So an expression can ask two questions.
const CHECK_COST: u64 = 350_000;
const ANSWERS: &str = "answers";
const OF_REQUEST: &str = "requestResource";

pub const FUNCTIONS: &[Function] = &[
    ("dyn.path(string) -> dyn", Unit, |arguments| with(arguments, &["path"])),
    ("dyn.group(string) -> dyn", Unit, |arguments| with(arguments, &["group"])),
    ("dyn.resource(string) -> dyn", Unit, |arguments| with(arguments, &["resource"])),
    ("dyn.subresource(string) -> dyn", Unit, |arguments| with(arguments, &["subresource"])),
    ("dyn.namespace(string) -> dyn", Unit, |arguments| with(arguments, &["namespace"])),
    ("dyn.name(string) -> dyn", Unit, |arguments| with(arguments, &["name"])),
    ("dyn.fieldSelector(string) -> dyn", Unit, |arguments| with(arguments, &["fieldSelector"])),
    ("dyn.labelSelector(string) -> dyn", Unit, |arguments| with(arguments, &["labelSelector"])),
    ("dyn.serviceAccount(string, string) -> dyn", Unit, |arguments| with(arguments, &["accountNamespace", "account"])),
    ("dyn.check(string) -> dyn", Unit, check),
    ("dyn.allowed() -> bool", Unit, |arguments| decided(arguments, "allowed")),
    ("dyn.errored() -> bool", Unit, |arguments| decided(arguments, "errored")),
    ("dyn.reason() -> string", Unit, |arguments| decided(arguments, "reason")),
    ("dyn.error() -> string", Unit, |arguments| decided(arguments, "error")),
];

/// The value of the variable `authorizer`. An evaluation that needs an answer which it lacks ends with
/// [`EvalError::Unanswered`]. The caller then finds the answer, adds it, and evaluates again.
pub struct Authorizer(Json);

impl Authorizer {
    /// `request` has the `group`, `resource`, `subresource`, `namespace` and `name` of what is being admitted.
    pub fn new(mut request: Json) -> Self {
        request[ANSWERS] = json!({});
        Self(json!({ANSWERS: {}, OF_REQUEST: request}))
    }

    pub fn as_json(&self) -> &Json {
        &self.0
    }

    /// `question` is a JSON object with a `verb`, and with the names of the methods that were called as keys.
    /// `serviceAccount` gives `accountNamespace` and `account`.
    pub fn answer(&mut self, question: &str, allowed: bool) {
        let decision = json!({"allowed": allowed, "errored": false, "reason": "", "error": ""});
        self.0[OF_REQUEST][ANSWERS][question] = decision.clone();
        self.0[ANSWERS][question] = decision;
    }
}

fn with<'a>(arguments: &Arguments<'_, 'a>, keys: &[&'static str]) -> Outcome<Value<'a>> {
    let (mut entries, meter) = (Entries::default(), arguments.meter);
    for (key, value) in arguments[0].map()?.entries(meter) {
        entries.set(key, value?, meter)?;
    }
    for (key, value) in keys.iter().zip(&arguments[1..]) {
        entries.set((*key).into(), value.clone(), meter)?;
    }
    Ok(Map::of(entries).into())
}

fn check<'a>(arguments: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let (asked, meter) = (with(arguments, &["verb"])?, arguments.meter);
    meter.charge(CHECK_COST)?;
    let answers = asked.find(&ANSWERS.into(), meter)?.ok_or_else(|| failed("only the authorizer can check"))?;
    let parts = asked.map()?.entries(meter);
    let parts = parts.filter_map(|(key, value)| Some((key.to_text()?, Json::from(value.ok()?.to_text()?))));
    let question = Json::Object(parts.collect()).to_string();
    answers.find(&question.clone().into(), meter)?.ok_or(EvalError::Unanswered(question))
}

fn decided<'a>(arguments: &Arguments<'_, 'a>, field: &'static str) -> Outcome<Value<'a>> {
    arguments[0].index(&field.into(), arguments.meter)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Declared, Scope};

    #[test]
    fn a_question_waits_for_its_answer_even_inside_a_variable() {
        let scope = Scope::default().with("authorizer", Declared::dynamic());
        let broken = scope.compile("1 / 0 == 1").unwrap();
        let scope = scope.defining("variables.broken", broken);
        let may = scope.compile("authorizer.requestResource.name('web').check('get')").unwrap();
        let rule = scope.defining("variables.may", may).compile("variables.may.allowed() || variables.broken").unwrap();

        let mut authorizer = Authorizer::new(json!({"resource": "pods"}));
        let run =
            |authorizer: &Authorizer| rule.evaluate(&[("authorizer", Some(authorizer.as_json()))], &mut { u64::MAX });
        let Err(EvalError::Unanswered(question)) = run(&authorizer) else { panic!("it did not ask") };
        assert_eq!(question, r#"{"name":"web","resource":"pods","verb":"get"}"#);
        authorizer.answer(&question, true);
        assert_eq!(run(&authorizer), Ok(json!(true)));
        authorizer.answer(&question, false);
        assert!(run(&authorizer).unwrap_err().to_string().contains("zero"));
    }
}
