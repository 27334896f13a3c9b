//! Seeded random expressions. None may panic, and a result has the type that the checker promised.

use keelson_cel::{EvalError, Output, Scope};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::limits::on_a_small_stack;
use crate::{cases, fixture};

const ROUNDS: usize = 10_000;

const NUMBERS: [&str; 10] =
    ["0", "1", "-1", "7", "9223372036854775807", "-9223372036854775808", "0u", "1e308", "(0.0 / 0.0)", "dyn(null)"];
const FRAGMENTS: [&str; 32] = [
    "é",
    "😀",
    "%",
    "%.",
    "\\\\",
    "[",
    "]",
    "[:",
    "{",
    "}",
    "(",
    ")",
    "^",
    "-",
    "+",
    ".",
    ":",
    "/",
    "//",
    "?",
    "#",
    "@",
    "0",
    "99999999999999999999",
    "e",
    "i",
    "T",
    "Z",
    "p",
    "Q",
    " ",
    "",
];

/// Whether the expression got as far as running.
fn attempt(scope: &Scope, value: &Value, expression: &str) -> bool {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let program = scope.compile(expression).ok()?;
        Some((program.output(), program.evaluate(&[("self", Some(value))], &mut 100_000)))
    }));
    match outcome.unwrap_or_else(|_| panic!("{expression}")) {
        None => return false,
        Some((Output::Bool, Ok(result))) => assert!(result.is_boolean(), "{expression}"),
        Some((_, Err(EvalError::Failed(message)))) => assert!(message.len() < 1000, "{expression}"),
        Some(_) => {}
    }
    true
}

/// Runs of letters and digits, and each other character alone.
fn words(text: &str) -> Vec<&str> {
    let ends = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    let parts = ends.map(|part| part.split_at(part.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).len()));
    parts.flat_map(|(word, mark)| [word, mark]).filter(|word| !word.is_empty()).collect()
}

/// Changes a few words of each case with `change`, which is told whether the word is within quotes.
fn mutate(seed: u64, least_that_run: usize, change: fn(&mut StdRng, &str, bool, &[&str]) -> String) {
    on_a_small_stack(move || {
        let (mut rng, (scope, value)) = (StdRng::seed_from_u64(seed), fixture());
        let originals: Vec<_> = cases().map(|(expression, _)| words(expression)).collect();
        let vocabulary = originals.concat();
        let mut ran = 0;
        for _ in 0..ROUNDS {
            let original = originals.choose(&mut rng).unwrap();
            let (mut expression, mut is_quoted) = (String::new(), false);
            for &word in original {
                is_quoted ^= word == "'";
                let is_chosen = rng.random_range(0..original.len()) < 3;
                expression += &if is_chosen { change(&mut rng, word, is_quoted, &vocabulary) } else { word.into() };
            }
            ran += usize::from(attempt(&scope, &value, &expression));
        }
        assert!(ran >= least_that_run, "only {ran} ran");
    });
}

#[test]
fn words_in_the_wrong_places() {
    mutate(1, ROUNDS / 50, |rng, word, _, vocabulary| match rng.random_range(0..3) {
        0 => String::new(),
        1 => vocabulary.choose(rng).unwrap().to_string(),
        _ => word.to_owned() + vocabulary.choose(rng).unwrap(),
    });
}

#[test]
fn odd_arguments() {
    mutate(2, ROUNDS / 2, |rng, word, is_quoted, _| match word {
        _ if is_quoted => word.to_owned() + &FRAGMENTS.sample(rng, 2).copied().collect::<String>(),
        _ if word.parse::<u64>().is_ok() => NUMBERS.choose(rng).unwrap().to_string(),
        _ => word.to_owned(),
    });
}

/// `dyn` gets any value past the checker.
#[test]
fn any_function_on_any_values() {
    on_a_small_stack(|| {
        let (mut rng, (scope, value)) = (StdRng::seed_from_u64(3), fixture());
        let mut names: Vec<_> = cases().flat_map(|(expression, _)| words(expression)).collect();
        names.retain(|word| word.starts_with(char::is_alphabetic));
        names.sort_unstable();
        names.dedup();
        let others = "self self.set self.groups[0] self.labels self.holes self.name self.blob self.time self.wait \
                      self.?absent self.?words [] {} [[1]] '' true int url('/') ip('::') cidr('::/0') quantity('9E') \
                      semver('1.0.0') format.uri() timestamp(253402300799) duration('-2562047h')";
        let values: Vec<_> = others.split_whitespace().chain(NUMBERS).map(|value| format!("dyn({value})")).collect();
        let mut ran = 0;
        for _ in 0..ROUNDS * 3 {
            let (name, [a, b, c]) =
                (names.choose(&mut rng).unwrap(), [(); 3].map(|()| values.choose(&mut rng).unwrap()));
            let operator = ["+", "-", "*", "/", "%", "<", "==", "in", "||"].choose(&mut rng).unwrap();
            let forms = [
                format!("{name}({a})"),
                format!("{a}.{name}()"),
                format!("{a}.{name}({b})"),
                format!("{a}.{name}({b}, {c})"),
                format!("{a}.{name}(x, y, {b})"),
                format!("{a} {operator} {b}"),
                format!("{{{a}: {b}}}[?{c}]"),
                format!("{a}[{b}]"),
            ];
            ran += usize::from(attempt(&scope, &value, forms.choose(&mut rng).unwrap()));
        }
        assert!(ran > ROUNDS, "only {ran} ran");
    });
}

#[test]
fn arbitrary_characters() {
    let (mut rng, (scope, value)) = (StdRng::seed_from_u64(4), fixture());
    let alphabet: Vec<_> = "'\"\\\n\r\0 ()[]{}.,?:!-+<=&|/019abeuxrUé😀".chars().collect();
    let mut text = || (0..rng.random_range(0..12)).map(|_| alphabet.choose(&mut rng).unwrap()).collect::<String>();
    let ran = (0..ROUNDS * 5).filter(|_| attempt(&scope, &value, &text())).count();
    assert!(ran > 0);
}
