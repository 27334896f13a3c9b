//! YAML 1.1, as Kubernetes reads it and as people save it.

use serde_json::Value;

use crate::DecodeError;

/// The documents of a file, without the empty ones. JSON is YAML too.
pub fn documents(text: &[u8]) -> Result<Vec<Value>, DecodeError> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_slice_multiple_with_options(text, options)
        .map_err(|error| DecodeError::Yaml(error.to_string()))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

/// The one document of a file, or `null` if it has none.
pub fn document(text: &[u8]) -> Result<Value, DecodeError> {
    let mut documents = documents(text)?;
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or_default()),
        many => Err(DecodeError::Yaml(format!("found {many} documents where one belongs"))),
    }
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
    fn a_second_document_is_refused() {
        assert!(document(b"a: 1\n---\nb: 2\n").unwrap_err().to_string().contains("2 documents"));
    }
}
