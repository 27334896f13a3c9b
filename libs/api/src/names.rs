//! The forms that names take. Each check says what is wrong with a name, in words for its author.

pub type Verdict = Result<(), String>;

fn alphanumeric_at_both_ends(text: &str, within: impl Fn(char) -> bool) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric) && text.chars().all(within)
}

fn is_label(text: &str) -> bool {
    alphanumeric_at_both_ends(text, |c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

fn is_word(text: &str) -> bool {
    alphanumeric_at_both_ends(text, |c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
}

fn check(text: &str, longest: usize, well_formed: bool, form: &str) -> Verdict {
    if text.len() > longest {
        Err(format!("must be no more than {longest} characters"))
    } else if well_formed {
        Ok(())
    } else {
        Err(form.to_owned())
    }
}

pub fn dns_label(text: &str) -> Verdict {
    let form = "a lowercase RFC 1123 label has only a-z, 0-9 and '-', with a letter or a digit at each end";
    check(text, 63, is_label(text), form)
}

/// A DNS label that starts with a letter, as RFC 1035 has it.
pub fn letter_label(text: &str) -> Verdict {
    dns_label(text)?;
    if text.starts_with(|c: char| c.is_ascii_digit()) { Err("must start with a letter".to_owned()) } else { Ok(()) }
}

pub fn dns_subdomain(text: &str) -> Verdict {
    let form = "a lowercase RFC 1123 subdomain has only a-z, 0-9, '-' and '.', with a letter or a digit at each end \
                of each part";
    check(text, 253, text.split('.').all(is_label), form)
}

/// The key of a label or an annotation: `name` or `example.com/name`.
pub fn qualified_name(text: &str) -> Verdict {
    let name = match text.split_once('/') {
        Some((prefix, name)) => {
            dns_subdomain(prefix).map(|()| name).map_err(|fault| format!("prefix part: {fault}"))?
        }
        None => text,
    };
    let form = "has only letters, digits, '-', '_' and '.', with a letter or a digit at each end";
    check(name, 63, is_word(name), form).map_err(|fault| format!("name part {fault}"))
}

pub fn label_value(text: &str) -> Verdict {
    let form = "a label's value is empty, or has only letters, digits, '-', '_' and '.', with a letter or a digit at \
                each end";
    check(text, 63, text.is_empty() || is_word(text), form)
}

/// The key of a ConfigMap or a Secret, which may become a file's name.
pub fn data_key(text: &str) -> Verdict {
    let allowed = text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'));
    let form = "a key has only letters, digits, '-', '_' and '.', is not '.', and does not start with '..'";
    check(text, 253, allowed && !text.is_empty() && text != "." && !text.starts_with(".."), form)
}

pub fn port_name(text: &str) -> Verdict {
    let well_formed = is_label(text) && !text.contains("--") && text.contains(|c: char| c.is_ascii_lowercase());
    check(text, 15, well_formed, "a port's name has a letter, and only a-z, 0-9 and single '-' between them")
}

/// The least that any name must be: something that can stand in a path.
pub fn path_segment(text: &str) -> Verdict {
    if text == "." || text == ".." {
        Err(format!("may not be '{text}'"))
    } else if text.contains(['/', '%']) {
        Err("may not contain '/' or '%'".to_owned())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_takes_its_own_names() {
        let forms = |check: fn(&str) -> Verdict, good: &[&str], bad: &[&str]| {
            good.iter().for_each(|name| assert_eq!(check(name), Ok(()), "{name}"));
            bad.iter().for_each(|name| assert!(check(name).is_err(), "{name}"));
        };
        forms(dns_label, &["a", "0-a", &"a".repeat(63)], &["", "-a", "a.b", "A", "é", &"a".repeat(64)]);
        forms(dns_subdomain, &["a.b-c", &"a".repeat(253)], &["a..b", "a.-b", "a_b", &"a".repeat(254)]);
        forms(qualified_name, &["A_b.c", "example.com/A"], &["", "/a", "a/", "a/b/c", "Example.com/a"]);
        forms(label_value, &["", "v1.2_3"], &["-", "a b"]);
        forms(data_key, &[".env", "a_B"], &["", ".", "..data", "a/b"]);
        forms(port_name, &["http", "8a"], &["80", "a--b", "sixteen-letters1"]);
        forms(path_segment, &["system:node"], &["..", "a/b", "a%2f"]);
    }
}
