//! Named formats, such as `format.dns1123Label().validate(name)`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_api::names::{self, Verdict};

use super::{Function, Url};
use crate::cost::Price::{Unit, Validate};
use crate::time;
use crate::value::{List, Value};

pub struct Format {
    pub name: &'static str,
    check: fn(&str) -> Verdict,
}

/// Makes `format.NAME()` for each format, beside the functions that they share.
macro_rules! formats {
    ($($name:literal => $check:expr,)*) => {
        const FORMATS: &[Format] = &[$(Format { name: $name, check: $check }),*];

        pub const FUNCTIONS: &[Function] = &[
            $((concat!("format.", $name, "() -> Format"), Unit, |_| Ok(named($name).unwrap_or(Value::Null))),)*
            ("format.named(string) -> optional<Format>", Unit, |a| Ok(named(a[0].str()?).into())),
            ("Format.validate(string) -> optional<list<string>>", Validate, |a| {
                let problem = (a[0].format()?.check)(a[1].str()?).err();
                Ok(problem.map(|problem| Value::from(List::of(vec![problem.into()]))).into())
            }),
        ];
    };
}

formats! {
    "dns1123Label" => names::dns_label,
    "dns1123Subdomain" => names::dns_subdomain,
    "dns1035Label" => names::letter_label,
    "dns1123LabelPrefix" => |text| names::dns_label(&completed(text)),
    "dns1123SubdomainPrefix" => |text| names::dns_subdomain(&completed(text)),
    "dns1035LabelPrefix" => |text| names::letter_label(&completed(text)),
    "qualifiedName" => names::qualified_name,
    "labelValue" => names::label_value,
    "uri" => |text| Url::parse(text).map(drop).map_err(str::to_owned),
    "uuid" => |text| require(is_uuid(text), "does not match the UUID format"),
    "byte" => |text| require(!text.is_empty() && BASE64_STANDARD.decode(text).is_ok(), "invalid base64"),
    "date" => |text| require(time::date(text).is_some(), "invalid date"),
    "datetime" => |text| require(time::openapi_timestamp(text).is_some(), "invalid datetime"),
}

fn named<'a>(name: &str) -> Option<Value<'a>> {
    FORMATS.iter().find(|format| format.name == name).map(Value::Format)
}

fn require(holds: bool, problem: &str) -> Verdict {
    if holds { Ok(()) } else { Err(problem.to_owned()) }
}

/// A prefix may end with a dash, since more will follow.
fn completed(prefix: &str) -> String {
    prefix.strip_suffix('-').filter(|stem| !stem.is_empty()).map_or(prefix.to_owned(), |stem| format!("{stem}a"))
}

/// Any of the dashes may be left out.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = if length == 8 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        let (group, rest) = rest.split_at_checked(length)?;
        group.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}
