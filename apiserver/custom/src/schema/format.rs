//! The formats of text that a schema can demand. Any other is only a hint.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_cel::{Pattern, date, openapi_duration, openapi_timestamp};
use keelson_kinds::address::{parse_cidr, parse_ip};

macro_rules! matching {
    ($pattern:expr) => {
        |text: &str| {
            static PATTERN: LazyLock<Pattern> =
                LazyLock::new(|| Pattern::new(concat!("(?i)^(?:", $pattern, ")$")).expect("it is tested"));
            PATTERN.is_match(text)
        }
    };
}

macro_rules! uuid {
    ($version:literal, $variant:literal) => {
        matching!(concat!(
            "[0-9a-f]{8}-?[0-9a-f]{4}-?",
            $version,
            "[0-9a-f]{3}-?",
            $variant,
            "[0-9a-f]{3}-?[0-9a-f]{12}"
        ))
    };
}

pub fn named(format: &str) -> Option<fn(&str) -> bool> {
    Some(match format.replace('-', "").as_str() {
        "bsonobjectid" => matching!("[0-9a-f]{24}"),
        "byte" => |text| !text.is_empty() && BASE64_STANDARD.decode(text).is_ok(),
        "cidr" => |text| parse_cidr(text).is_some(),
        "creditcard" => is_card_number,
        "date" => |text| date(text).is_some(),
        "datetime" => |text| openapi_timestamp(text).is_some(),
        "duration" => |text| openapi_duration(text).is_some(),
        "email" => matching!(r#"[^<>@]*<[^\s<>@]+@[^\s<>@]+>|[^\s<>@(),:;"]+@[^\s<>@(),:;"]+"#),
        "hexcolor" => matching!("#?(?:[0-9a-f]{3}){1,2}"),
        "hostname" => is_host_name,
        "ipv4" => |text| text.contains('.') && parse_ip(text).is_some(),
        "ipv6" => |text| text.parse::<std::net::Ipv6Addr>().is_ok(),
        "isbn" => |text| is_isbn(text, 10) || is_isbn(text, 13),
        "isbn10" => |text| is_isbn(text, 10),
        "isbn13" => |text| is_isbn(text, 13),
        "mac" => matching!(
            r"[0-9a-f]{2}(?:(?::[0-9a-f]{2}){5}|(?:-[0-9a-f]{2}){5}|(?:[:-][0-9a-f]{2}){7}|(?:[:-][0-9a-f]{2}){19})|[0-9a-f]{4}(?:(?:\.[0-9a-f]{4}){2,3}|(?:\.[0-9a-f]{4}){9})"
        ),
        "rgbcolor" => is_rgb,
        "ssn" => matching!(r"\d{3}[- ]\d{2}[- ]\d{4}"),
        "uri" => matching!(r"[a-z][a-z0-9+.-]*:[^\x00-\x1f]*|/[^\x00-\x1f]*|\*"),
        "uuid" => uuid!("[0-9a-f]", "[0-9a-f]"),
        "uuid3" => uuid!("3", "[0-9a-f]"),
        "uuid4" => uuid!("4", "[89ab]"),
        "uuid5" => uuid!("5", "[89ab]"),
        _ => return None,
    })
}

fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.chars().all(|character| character.is_alphanumeric() || character == '-')
    };
    let has_top_level =
        text.rsplit_once('.').is_none_or(|(_, top)| top.len() > 1 && top.chars().all(char::is_alphabetic));
    text.len() <= 255 && text.split('.').all(is_label) && has_top_level
}

fn is_rgb(text: &str) -> bool {
    let parts = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')')).unwrap_or_default().split(',');
    parts.clone().count() == 3
        && parts.map(str::trim).all(|part| part.parse::<u8>().is_ok_and(|byte| byte.to_string() == part))
}

/// Luhn's check.
fn is_card_number(text: &str) -> bool {
    let digits: Vec<_> = text.chars().rev().filter_map(|character| character.to_digit(10)).collect();
    let sum: u32 = digits.iter().zip([1, 2].iter().cycle()).map(|(digit, by)| digit * by / 10 + digit * by % 10).sum();
    (13..=19).contains(&digits.len()) && sum.is_multiple_of(10)
}

fn is_isbn(text: &str, length: usize) -> bool {
    let signs = text.chars().filter(|sign| *sign != '-' && !sign.is_whitespace()).enumerate();
    let digit =
        |(place, sign): (_, char)| if (sign, place, length) == ('X', 9, 10) { Some(10) } else { sign.to_digit(10) };
    let Some(digits) = signs.map(digit).collect::<Option<Vec<_>>>().filter(|all| all.len() == length) else {
        return false;
    };
    let weighted =
        |weight: fn(u32) -> u32| digits.iter().zip(0..).map(|(digit, place)| digit * weight(place)).sum::<u32>();
    if length == 10 { weighted(|place| place + 1) % 11 == 0 } else { weighted(|place| 1 + place % 2 * 2) % 10 == 0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_format_tells_good_from_bad() {
        for (format, good, bad) in [
            ("bsonobjectid", "0123456789abcdef01234567", "0123"),
            ("byte", "aGk=", "aGk"),
            ("cidr", "10.0.0.0/8", "10.0.0.0"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("date", "2024-02-29", "2023-02-29"),
            ("date-time", "2024-02-29T10:00:00Z", "2024-02-29"),
            ("duration", "2 days", "soon"),
            ("email", "ops@keelson.example", "ops"),
            ("hexcolor", "#0A0", "#0a"),
            ("hostname", "db.keelson.example", "db_1"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("isbn", "0-306-40615-2", "0-306-40615-3"),
            ("isbn13", "978-0-306-40615-7", "0-306-40615-2"),
            ("mac", "02:00:5e:10:00:01", "02:00:5e"),
            ("rgbcolor", "rgb(0, 128, 255)", "rgb(0, 128, 256)"),
            ("ssn", "000-00-0000", "000"),
            ("uri", "https://keelson.example/a", "keelson"),
            ("uuid", "00000000-0000-0000-0000-000000000000", "0"),
            ("uuid3", "00000000-0000-3000-0000-000000000000", "00000000-0000-4000-8000-000000000000"),
            ("uuid4", "00000000-0000-4000-8000-000000000000", "00000000-0000-4000-0000-000000000000"),
            ("uuid5", "00000000-0000-5000-8000-000000000000", "00000000-0000-4000-8000-000000000000"),
        ] {
            let is_valid = super::named(format).unwrap();
            assert_eq!((is_valid(good), is_valid(bad)), (true, false), "{format}");
        }
    }
}
