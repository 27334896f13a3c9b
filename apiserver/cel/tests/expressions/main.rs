//! The cases in `cases/` are lines of `expression => expected`, where that is one of these:
//! a JSON value, `refused: WORDS` when compiling, `fails: WORDS` when running, or `costs ESTIMATE`.

mod fuzz;
mod limits;

use keelson_api::Message;
use keelson_api::apiextensions::JSONSchemaProps;
use keelson_cel::{Declared, EvalError, Output, Scope, go_duration, openapi_duration};
use serde_json::{Value, json};

const CASES: [&str; 5] = [
    include_str!("cases/language.txt"),
    include_str!("cases/schema.txt"),
    include_str!("cases/strings.txt"),
    include_str!("cases/libraries.txt"),
    include_str!("cases/costs.txt"),
];

fn cases() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = CASES.into_iter().flat_map(str::lines).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(" => ").unwrap())
}

fn declared(schema: &Value) -> Declared {
    Declared::of(&JSONSchemaProps::from_value(schema).unwrap(), false).unwrap()
}

/// The scope of the cases, and the value of `self`.
fn fixture() -> (Scope, Value) {
    let schema: Value = keelson_api::yaml::document(include_bytes!("cases/self.yaml")).unwrap();
    (Scope::default().with("self", declared(&schema)), schema["default"].clone())
}

fn run(scope: &Scope, expression: &str, value: &Value) -> Result<Value, EvalError> {
    scope.compile(expression).unwrap().evaluate(&[("self", Some(value))], &mut 10_000_000)
}

#[test]
fn each_case_gives_what_it_expects() {
    let (scope, value) = fixture();
    let outcome = |expression, expected: &str| match scope.compile(expression) {
        Err(error) => Err(format!("refused: {error}")),
        Ok(program) if expected.starts_with("costs ") => Err(format!("costs {}", program.max_cost())),
        Ok(program) => {
            program.evaluate(&[("self", Some(&value))], &mut 1000).map_err(|error| format!("fails: {error}"))
        }
    };
    let mut wrong = Vec::new();
    for (expression, expected) in cases() {
        let found = outcome(expression, expected);
        let is_right = match (&found, expected.split_once(": ")) {
            (Ok(found), _) => serde_json::from_str(expected).is_ok_and(|expected: Value| expected == *found),
            (Err(found), Some((stage, words))) => found.starts_with(stage) && found.contains(words),
            (Err(found), None) => found == expected,
        };
        if !is_right {
            wrong.push(format!("{expression} => {}", found.map_or_else(|problem| problem, |value| value.to_string())));
        }
    }
    assert!(wrong.is_empty(), "found instead:\n{}", wrong.join("\n"));
}

#[test]
fn a_program_tells_its_type_and_its_variables() {
    let scope = Scope::default().with("a", Declared::dynamic()).with("b", Declared::dynamic());
    let outputs = ["a == 1", "string(a)", "null", "a", "[a]"].map(|text| scope.compile(text).unwrap().output());
    assert_eq!(outputs, [Output::Bool, Output::String, Output::Null, Output::Dynamic, Output::Other]);
    let program = scope.compile("a.all(b, b > 0) // b is the loop's own").unwrap();
    assert!(program.uses("a") && !program.uses("b") && !program.uses("c"));
    let _: &(dyn Send + Sync) = &program;
}

#[test]
fn an_error_names_its_line_and_column() {
    let error = Scope::default().compile("true &&\n  'é' == other").err().unwrap();
    assert_eq!(error.to_string(), "ERROR: <input>:2:10: undeclared reference to 'other'");
}

#[test]
fn a_variable_without_a_value_is_none_or_unbound() {
    let integer = declared(&json!({"type": "integer"}));
    let scope = Scope::default().with("old", integer.clone().optional()).with("new", integer);
    let run =
        |text, old: Option<&Value>| scope.compile(text).unwrap().evaluate(&[("old", old), ("new", None)], &mut 100);
    assert_eq!(run("old.orValue(0)", None), Ok(json!(0)));
    assert_eq!(run("old.orValue(0)", Some(&json!(5))), Ok(json!(5)));
    assert_eq!(run("new", None), Err(EvalError::Failed("no such attribute(s): new".into())));
}

#[test]
fn a_value_that_breaks_its_schema_fails_only_where_it_is_read() {
    let (scope, value) = (fixture().0, json!({"count": "three", "time": "noon", "ratio": 1.5}));
    assert_eq!(run(&scope, "self.ratio", &value), Ok(json!(1.5)));
    assert_eq!(run(&scope, "self.count", &value), Err(EvalError::Failed("invalid data, expected int".into())));
    assert_eq!(run(&scope, "self.time", &value), Err(EvalError::Failed("invalid data, expected timestamp".into())));
}

#[test]
fn the_least_size_counts_fields_that_must_be_sent() {
    let fields = json!({"a": {"type": "boolean"}, "b": {"type": "string", "default": ""}, "c": {"type": "string"}});
    let object = declared(&json!({"type": "object", "required": ["a", "b"], "properties": fields}));
    assert_eq!(object.least_json_bytes(), r#"{"a":true,}"#.len() as u64);
}

#[test]
fn openapi_takes_more_durations_than_go() {
    let seconds = |text| [go_duration(text), openapi_duration(text)].map(|found| found.map(|found| found.as_secs()));
    assert_eq!(seconds("-1h0.5m"), [Some(-3630), Some(-3630)]);
    assert_eq!(seconds("3d"), [None, Some(259_200)]);
    assert_eq!(seconds("2 Weeks and 1hr"), [None, Some(1_213_200)]);
    for text in ["", "5", "s", ".s", "1 fortnight", "99999999999999999999d"] {
        assert_eq!(seconds(text), [None, None], "{text}");
    }
}
