//! No expression may take stack or memory without bound.

use keelson_cel::{Declared, EvalError, Scope};
use serde_json::{Value, json};

use crate::run;

pub fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

fn scope() -> Scope {
    Scope::default().with("self", Declared::dynamic())
}

#[test]
fn every_way_to_nest_runs_up_to_a_limit() {
    on_a_small_stack(|| {
        let deep_input = (0..126).fold(json!(1), |inner, _| json!({"a": inner}));
        let pattern = format!("{}a{}", "(".repeat(24), ")*".repeat(24));
        let core =
            format!("(self == self && '%s'.format([self]).matches('{pattern}' + '') && ''.matches('{pattern}'))");
        let nestings = [
            ("(", ")"),
            ("!(", ")"),
            ("dyn(", ")"),
            ("dyn([", "])"),
            ("dyn({1: ", "})"),
            ("{true: true}[", "]"),
            ("false || (", ")"),
            ("false ? false : ", ""),
            ("[1].all(x, ", ")"),
            ("[1].map(x, ", ", true)[0]"),
            ("{1: 1}.exists_one(k, v, ", ")"),
            ("optional.none().orValue(", ")"),
            ("", " == true"),
        ];
        for (before, after) in nestings {
            let compile = |depth| scope().compile(&format!("{}{core}{}", before.repeat(depth), after.repeat(depth)));
            let depths: Vec<usize> = (0..1000).collect();
            let refused = depths.partition_point(|depth| compile(*depth).is_ok());
            assert!(refused > 50, "{before}");
            assert!(compile(refused).err().unwrap().message.contains("levels deep"), "{before}");
            let result = compile(refused - 1).unwrap().evaluate(&[("self", Some(&deep_input))], &mut 1_000_000);
            assert!(result.is_ok() || result == Err(EvalError::Failed("a value nests too deep".into())), "{before}");
        }
    });
}

#[test]
fn a_long_chain_of_conditions_is_not_deep() {
    let chain = |terms: usize| vec!["false"; terms].join(" || ");
    assert_eq!(run(&scope(), &chain(10_000), &Value::Null), Ok(json!(false)));
    assert!(scope().compile(&chain(20_000)).err().unwrap().message.contains("longer than"));
}

#[test]
fn types_and_patterns_cannot_grow_without_bound() {
    let refusal = |expression: String| scope().compile(&expression).err().unwrap().message;
    assert!(refusal(format!("[1]{}", ".map(x, {x: x})".repeat(60))).contains("nests too deep"));
    assert!(refusal("''.matches('((a{1000}){1000}){1000}')".into()).contains("too large"));
    let patterns: Vec<_> = (0..1000).map(|n| format!("''.matches('^{n}')")).collect();
    assert!(refusal(patterns.join(" || ")).contains("too many"));
}

/// Each of these would take terabytes, or years, though upstream's prices make most of them cheap.
#[test]
fn what_grows_or_repeats_without_bound_is_stopped() {
    let doubled = |start: &str, step: &str| format!("[{start}]{}", format!(".map(x, dyn({step}))").repeat(30));
    let expressions = [
        doubled("self.text", "x + x"),
        doubled("self.list", "x + x"),
        doubled("self.text", "x.replace('', x)"),
        doubled("self.text", "'%s%s'.format([x, x])"),
        doubled("self.text", "strings.quote(strings.quote(x))"),
        doubled("self.text", "x.split('').join(x)"),
        doubled("self.list", "[x, x]"),
        doubled("self.text", "{1: x, 2: x}"),
        doubled("self.list", "[x, x]") + ".all(x, x == x)",
        format!("'%s'.format([{}])", doubled("self.text", "[x, x]")),
        "self.list.map(x, self.list.map(y, self.list.map(z, 1)))".into(),
        "self.list.map(x, self.list.map(y, self.text.split('')))".into(),
        "self.list.map(x, self.list.map(y, self.text.findAll('')))".into(),
        "self.list.all(x, self.list.all(y, self.list.all(z, true))) || true".into(),
        "self.list.all(x, self.list.all(y, self.text.matches('a{1000}|' + string(y))))".into(),
    ];
    let input = json!({"text": "a".repeat(10_000), "list": (0..10_000).collect::<Vec<_>>()});
    for expression in expressions {
        assert_eq!(run(&scope(), &expression, &input).err(), Some(EvalError::TooCostly), "{expression}");
    }
}

#[test]
fn evaluations_share_a_budget() {
    let (program, input) = (scope().compile("self.all(x, x > 0)").unwrap(), json!(vec![1; 100]));
    let mut budget = 1000;
    let mut spend = || (program.evaluate(&[("self", Some(&input))], &mut budget), budget);
    assert_eq!([spend(), spend()], [(Ok(json!(true)), 599), (Ok(json!(true)), 198)]);
    assert_eq!(spend(), (Err(EvalError::OutOfBudget), 0));
}
