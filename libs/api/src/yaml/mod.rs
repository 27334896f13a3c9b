//! YAML 1.1, as Kubernetes reads it and as people save it.

mod lines;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

pub use self::lines::{Lines, located};
use crate::DecodeError;
use crate::json::Document;

fn read<T: DeserializeOwned>(text: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<T>, DecodeError> {
    let options =
        serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, duplicate_keys: duplicate_keys };
    serde_saphyr::from_slice_multiple_with_options(text, options).map_err(|error| DecodeError::Yaml(error.to_string()))
}

fn only<T: Default>(mut documents: Vec<T>) -> Result<T, DecodeError> {
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        many => Err(DecodeError::Yaml(format!("found {many} documents where one belongs"))),
    }
}

/// The documents of a file, without the empty ones. JSON is YAML too.
pub fn documents(text: &[u8]) -> Result<Vec<Value>, DecodeError> {
    Ok(read::<Value>(text, DuplicateKeyPolicy::Error)?.into_iter().filter(|document| !document.is_null()).collect())
}

/// The one document of a file, or `null` if it has none.
pub fn document(text: &[u8]) -> Result<Value, DecodeError> {
    only(documents(text)?)
}

/// The one document of a file, if it has any. A fault names its line.
pub fn typed<T: DeserializeOwned>(text: &[u8]) -> Result<Option<T>, DecodeError> {
    only(read::<Option<T>>(text, DuplicateKeyPolicy::Error)?.into_iter().filter(Option::is_some).collect())
}

/// The one document of a request. A repeated key is reported, and the client chooses whether that is an error.
pub fn body(text: &[u8]) -> Result<Document, DecodeError> {
    // What kubectl applies is JSON, which reads many times faster as such.
    serde_json::from_slice(text).or_else(|_| {
        let documents = read::<Document>(text, DuplicateKeyPolicy::LastWins)?;
        only(documents.into_iter().filter(|document| !document.value.is_null()).collect())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let saved =
            "\u{feff}# settings\r\n---\r\n---\r\nmode: 0644\r\nenabled: yes\r\ntext: |\r\n  a\r\n---\r\n# end\r\n";
        assert_eq!(document(saved.as_bytes()).unwrap(), json!({"mode": 420, "enabled": true, "text": "a\n"}));
    }

    #[test]
    fn a_request_may_repeat_a_key_and_a_file_may_not() {
        let text = b"a: {b: 1, b: 2}\n80: yes\nc: &c {d: 1}\ne: {<<: *c, d: 2}";
        let Document { value, faults } = body(text).unwrap();
        assert_eq!(value, json!({"a": {"b": 2}, "80": true, "c": {"d": 1}, "e": {"d": 2}}));
        assert_eq!(faults, [r#"duplicate field "a.b""#]);
        assert!(document(text).is_err());
    }

    #[test]
    fn aliases_and_nesting_are_bounded() {
        let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9));
        let many = format!("l0: &l0 lol\n{}", (1..12).map(level).collect::<String>());
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(90));
        let deep = |n: usize| format!("l{n}: &l{n} {}*l{}{}\n", "[".repeat(40), n - 1, "]".repeat(40));
        let stacked = format!("l0: &l0 x\n{}", (1..9).map(deep).collect::<String>());
        for text in [many, long, stacked, "- ".repeat(100_000), "[".repeat(100_000)] {
            assert!(body(text.as_bytes()).is_err(), "{}", &text[..20]);
        }
    }

    #[test]
    fn a_second_document_is_refused() {
        assert!(document(b"a: 1\n---\nb: 2\n").unwrap_err().to_string().contains("2 documents"));
    }
}
