//! Functions of lists, and of lists taken as sets.

use std::cmp::Ordering;

use jiff::SignedDuration;

use super::operators::add;
use super::{Arguments, Function};
use crate::cost::Meter;
use crate::cost::Price::{Each, Pairs};
use crate::error::{Outcome, failed};
use crate::value::Value;

macro_rules! for_ordered {
    ($signature:literal) => {
        concat!($signature, " for int uint double bool duration timestamp string bytes")
    };
}

pub const FUNCTIONS: &[Function] = &[
    (for_ordered!("list<T>.isSorted() -> bool"), Each(0), is_sorted),
    (for_ordered!("list<T>.min() -> T"), Each(0), |a| extreme(a, "min", Ordering::Less)),
    (for_ordered!("list<T>.max() -> T"), Each(0), |a| extreme(a, "max", Ordering::Greater)),
    ("list<int>.sum() -> int", Each(0), |a| sum(a, Value::Int(0))),
    ("list<uint>.sum() -> uint", Each(0), |a| sum(a, Value::Uint(0))),
    ("list<double>.sum() -> double", Each(0), |a| sum(a, Value::Double(0.0))),
    ("list<duration>.sum() -> duration", Each(0), |a| sum(a, Value::Duration(SignedDuration::ZERO))),
    ("list<A>.indexOf(A) -> int", Each(0), |a| index_among(a, 0..a[0].size())),
    ("list<A>.lastIndexOf(A) -> int", Each(0), |a| index_among(a, (0..a[0].size()).rev())),
    ("sets.contains(list<A>, list<A>) -> bool", Pairs(1), |a| Ok(includes(&a[0], &a[1], a.meter)?.into())),
    ("sets.equivalent(list<A>, list<A>) -> bool", Pairs(2), |a| {
        Ok((includes(&a[0], &a[1], a.meter)? && includes(&a[1], &a[0], a.meter)?).into())
    }),
    ("sets.intersects(list<A>, list<A>) -> bool", Pairs(1), |a| Ok(any_is(true, &a[0], &a[1], a.meter)?.into())),
];

fn order<'a>(left: &Value<'a>, right: &Value<'a>, meter: &Meter) -> Outcome<Ordering> {
    meter.scan(left.text_bytes().min(right.text_bytes()))?;
    left.order(right)
}

fn is_sorted<'a>(a: &Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let list = a[0].list()?;
    for (before, after) in list.items(a.meter).zip(list.items(a.meter).skip(1)) {
        if order(&before?, &after?, a.meter)?.is_gt() {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn extreme<'a>(a: &Arguments<'_, 'a>, name: &str, better: Ordering) -> Outcome<Value<'a>> {
    let mut items = a[0].list()?.items(a.meter);
    let first = items.next().ok_or_else(|| failed(format!("{name} called on empty list")))??;
    items.try_fold(first, |best, item| {
        let item = item?;
        Ok(if order(&item, &best, a.meter)? == better { item } else { best })
    })
}

fn sum<'a>(a: &Arguments<'_, 'a>, zero: Value<'a>) -> Outcome<Value<'a>> {
    let mut items = a[0].list()?.items(a.meter);
    let first = items.next().unwrap_or(Ok(zero))?;
    items.try_fold(first, |sum, item| add(&sum, &item?))
}

fn index_among<'a>(a: &Arguments<'_, 'a>, places: impl Iterator<Item = usize>) -> Outcome<Value<'a>> {
    Ok(a[0].list()?.position(&a[1], places, a.meter)?.map_or(Value::Int(-1), Value::from))
}

fn includes<'a>(set: &Value<'a>, subset: &Value<'a>, meter: &Meter) -> Outcome<bool> {
    Ok(!any_is(false, set, subset, meter)?)
}

/// Whether any of `items` is in `set`, or else whether any is not.
fn any_is<'a>(is_member: bool, set: &Value<'a>, items: &Value<'a>, meter: &Meter) -> Outcome<bool> {
    for item in items.list()?.items(meter) {
        if set.list()?.contains(&item?, meter)? == is_member {
            return Ok(true);
        }
    }
    Ok(false)
}
