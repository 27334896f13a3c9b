use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value as Json;

use super::Value;
use super::json::read;
use crate::Declared;
use crate::cost::{Meter, VALUE_WORK, VISIT_WORK};
use crate::declared::Identity;
use crate::error::Outcome;

#[derive(Clone)]
pub enum List<'a> {
    Input { items: &'a [Json], item: &'a Declared, identity: &'a Identity },
    Made(Rc<Made<'a>>),
}

pub struct Made<'a> {
    items: Vec<Value<'a>>,
    identity: &'a Identity,
    depth: usize,
}

impl<'a> List<'a> {
    pub fn of(items: Vec<Value<'a>>) -> Self {
        Self::made(items, &Identity::Position)
    }

    pub fn collect(items: impl Iterator<Item = Outcome<Value<'a>>>, meter: &Meter) -> Outcome<Self> {
        items.map(|item| meter.work(VALUE_WORK).and(item)).collect::<Outcome<_>>().map(Self::of)
    }

    pub fn of_texts<T: Into<String>>(texts: impl Iterator<Item = T>, meter: &Meter) -> Outcome<Self> {
        Self::collect(texts.map(T::into).map(|text| meter.work(text.len()).map(|()| text.into())), meter)
    }

    fn made(items: Vec<Value<'a>>, identity: &'a Identity) -> Self {
        let depth = 1 + items.iter().map(Value::depth).max().unwrap_or(0);
        Self::Made(Rc::new(Made { items, identity, depth }))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Input { items, .. } => items.len(),
            Self::Made(made) => made.items.len(),
        }
    }

    pub(super) fn depth(&self) -> usize {
        match self {
            Self::Input { .. } => 0,
            Self::Made(made) => made.depth,
        }
    }

    fn identity(&self) -> &'a Identity {
        match self {
            Self::Input { identity, .. } => identity,
            Self::Made(made) => made.identity,
        }
    }

    pub fn get(&self, index: usize, meter: &Meter) -> Option<Outcome<Value<'a>>> {
        let found = match self {
            Self::Input { items, item, .. } => read(items.get(index)?, item, meter),
            Self::Made(made) => Ok(made.items.get(index)?.clone()),
        };
        Some(meter.work(VISIT_WORK).and(found))
    }

    pub fn items(&self, meter: &Meter) -> impl DoubleEndedIterator<Item = Outcome<Value<'a>>> {
        (0..self.len()).filter_map(|index| self.get(index, meter))
    }

    /// The first of `places` that holds `wanted`.
    pub fn position(
        &self,
        wanted: &Value<'a>,
        places: impl Iterator<Item = usize>,
        meter: &Meter,
    ) -> Outcome<Option<usize>> {
        for (place, item) in places.filter_map(|place| Some((place, self.get(place, meter)?))) {
            if wanted.equals(&item?, meter)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    pub fn contains(&self, wanted: &Value<'a>, meter: &Meter) -> Outcome<bool> {
        Ok(self.position(wanted, 0..self.len(), meter)?.is_some())
    }

    /// Order does not count if `self` is a set or has keys.
    pub(super) fn equals(&self, other: &Self, meter: &Meter) -> Outcome<bool> {
        if self.len() != other.len() {
            return Ok(false);
        }
        let places = self.places(meter)?;
        for (index, theirs) in other.items(meter).enumerate() {
            let theirs = theirs?;
            let place = self.key(&theirs, meter)?.map_or(Some(index), |key| places.get(&key).copied());
            match place.and_then(|place| self.get(place, meter)).transpose()? {
                Some(ours) if ours.equals(&theirs, meter)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// If `self` is a set or has keys, an item that it already has is replaced where it stands.
    pub fn concatenate(&self, other: &Self, meter: &Meter) -> Outcome<Self> {
        meter.work((self.len() + other.len()) * VALUE_WORK)?;
        let mut items = self.items(meter).collect::<Outcome<Vec<_>>>()?;
        let mut places = self.places(meter)?;
        for item in other.items(meter) {
            let item = item?;
            match self.key(&item, meter)?.map(|key| *places.entry(key).or_insert(items.len())) {
                Some(place) if place < items.len() => items[place] = item,
                _ => items.push(item),
            }
        }
        Ok(Self::made(items, self.identity()))
    }

    /// Where each key stands. Empty if the items have no keys.
    fn places(&self, meter: &Meter) -> Outcome<HashMap<String, usize>> {
        let mut places = HashMap::new();
        for (place, item) in self.items(meter).enumerate() {
            let Some(key) = self.key(&item?, meter)? else { break };
            places.insert(key, place);
        }
        Ok(places)
    }

    fn key(&self, item: &Value<'a>, meter: &Meter) -> Outcome<Option<String>> {
        let key = match self.identity() {
            Identity::Position => return Ok(None),
            Identity::Value => item.to_json(meter)?,
            Identity::Keys(names) => {
                let part = |name: &'a String| item.map()?.raw(name, meter)?.unwrap_or(Value::Null).to_json(meter);
                names.iter().map(part).collect::<Outcome<_>>()?
            }
        };
        Ok(Some(key.to_string()))
    }
}
