use super::Function;
use crate::cost::Price::Unit;
use crate::error::failed;
use crate::value::{List, Value};

pub const FUNCTIONS: &[Function] = &[
    ("optional.of(A) -> optional<A>", Unit, |a| Ok(Some(a[0].clone()).into())),
    ("optional.ofNonZeroValue(A) -> optional<A>", Unit, |a| Ok((!is_zero(&a[0])).then(|| a[0].clone()).into())),
    ("optional.none() -> optional<A>", Unit, |_| Ok(Value::Optional(None))),
    ("optional<A>.hasValue() -> bool", Unit, |a| Ok(a[0].content()?.is_some().into())),
    ("optional<A>.value() -> A", Unit, |a| {
        a[0].content()?.cloned().ok_or_else(|| failed("optional.none() dereference"))
    }),
    ("optional<A>.or(optional<A>) -> optional<A>", Unit, |a| Ok(a[usize::from(a[0].content()?.is_none())].clone())),
    ("optional<A>.orValue(A) -> A", Unit, |a| Ok(a[0].content()?.unwrap_or(&a[1]).clone())),
    (
        "_[?_](T, int) -> optional<A> for list<A> optional<list<A>>;
         _[?_](T, A) -> optional<B> for map<A:B> optional<map<A:B>>",
        Unit,
        |a| a[0].find(&a[1], a.meter).map(Value::from),
    ),
    ("list<A>.first() -> optional<A>", Unit, |a| a[0].list()?.items(a.meter).next().transpose().map(Value::from)),
    ("list<A>.last() -> optional<A>", Unit, |a| a[0].list()?.items(a.meter).next_back().transpose().map(Value::from)),
    ("optional.unwrap(list<optional<A>>) -> list<A>; list<optional<A>>.unwrapOpt() -> list<A>", Unit, |a| {
        let contents = a[0].list()?.items(a.meter).map(|item| Ok(item?.content()?.cloned()));
        List::collect(contents.filter_map(Result::transpose), a.meter).map(Value::from)
    }),
];

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Duration(duration) => duration.is_zero(),
        Value::Timestamp(time) => *time == jiff::civil::datetime(1, 1, 1, 0, 0, 0, 0),
        _ => value.size() == 0 || value.whole() == Some(0),
    }
}
