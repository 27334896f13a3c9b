//! Reads and writes any value of the API without knowing its Rust type.

use std::any::Any;
use std::collections::BTreeMap;

use crate::schema::Schema;
use crate::{Bytes, IntOrString, MicroTime, Quantity, RawJson, Time};

pub trait Reflect {
    fn view(&self) -> View<'_>;
    /// Opens the value for writing. An absent value becomes present.
    fn slot(&mut self) -> Slot<'_>;
    /// Makes the value absent, or zero.
    fn clear(&mut self);
}

pub trait Struct: Any + Send + Sync {
    fn describe(&self) -> &'static Schema;
    fn field(&self, index: usize) -> &dyn Reflect;
    fn field_mut(&mut self, index: usize) -> &mut dyn Reflect;

    /// An open struct, such as a custom resource, keeps here what its schema does not name. Only JSON carries it.
    fn rest(&self) -> Option<&serde_json::Map<String, serde_json::Value>> {
        None
    }

    fn rest_mut(&mut self) -> Option<&mut serde_json::Map<String, serde_json::Value>> {
        None
    }
}

pub trait List {
    fn count(&self) -> usize;
    fn item(&self, index: usize) -> &dyn Reflect;
    fn item_mut(&mut self, index: usize) -> &mut dyn Reflect;
    /// Appends a zero item.
    fn append_item(&mut self) -> &mut dyn Reflect;
}

pub trait Map {
    fn count(&self) -> usize;
    /// In the order of their keys.
    fn entries(&self) -> Box<dyn Iterator<Item = (&str, &dyn Reflect)> + '_>;
    /// Adds a zero value if the key is new.
    fn value_mut(&mut self, key: String) -> &mut dyn Reflect;
}

#[derive(Clone, Copy)]
pub enum View<'a> {
    Absent,
    String(&'a String),
    Bool(&'a bool),
    Int32(&'a i32),
    Int64(&'a i64),
    Float(&'a f64),
    Bytes(&'a Bytes),
    Time(&'a Time),
    MicroTime(&'a MicroTime),
    Quantity(&'a Quantity),
    IntOrString(&'a IntOrString),
    Json(&'a RawJson),
    Struct(&'a dyn Struct),
    List(&'a dyn List),
    Map(&'a dyn Map),
}

impl View<'_> {
    /// Whether `omit` leaves the value out. That never holds for a struct, or a scalar with an encoding of its own.
    pub fn is_empty(&self) -> bool {
        match *self {
            Self::String(text) => text.is_empty(),
            Self::Bool(flag) => !flag,
            Self::Int32(number) => *number == 0,
            Self::Int64(number) => *number == 0,
            Self::Float(number) => *number == 0.0,
            Self::Bytes(bytes) => bytes.0.is_empty(),
            Self::List(list) => list.count() == 0,
            Self::Map(map) => map.count() == 0,
            _ => false,
        }
    }
}

pub enum Slot<'a> {
    String(&'a mut String),
    Bool(&'a mut bool),
    Int32(&'a mut i32),
    Int64(&'a mut i64),
    Float(&'a mut f64),
    Bytes(&'a mut Bytes),
    Time(&'a mut Time),
    MicroTime(&'a mut MicroTime),
    Quantity(&'a mut Quantity),
    IntOrString(&'a mut IntOrString),
    Json(&'a mut RawJson),
    Struct(&'a mut dyn Struct),
    List(&'a mut dyn List),
    Map(&'a mut dyn Map),
}

macro_rules! reflect {
    ($($variant:ident$(<$item:ident>)?: $ty:ty;)*) => {$(
        impl$(<$item: Reflect + Default>)? Reflect for $ty {
            fn view(&self) -> View<'_> {
                View::$variant(self)
            }

            fn slot(&mut self) -> Slot<'_> {
                Slot::$variant(self)
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    )*};
}

reflect! {
    String: String;
    Bool: bool;
    Int32: i32;
    Int64: i64;
    Float: f64;
    Bytes: Bytes;
    Time: Time;
    MicroTime: MicroTime;
    Quantity: Quantity;
    IntOrString: IntOrString;
    Json: RawJson;
    List<T>: Vec<T>;
    Map<T>: BTreeMap<String, T>;
}

impl<T: Reflect + Default> Reflect for Option<T> {
    fn view(&self) -> View<'_> {
        match self {
            Some(value) => value.view(),
            None => View::Absent,
        }
    }

    fn slot(&mut self) -> Slot<'_> {
        self.get_or_insert_default().slot()
    }

    fn clear(&mut self) {
        *self = None;
    }
}

impl<T: Reflect> Reflect for Box<T> {
    fn view(&self) -> View<'_> {
        T::view(self)
    }

    fn slot(&mut self) -> Slot<'_> {
        T::slot(self)
    }

    fn clear(&mut self) {
        T::clear(self);
    }
}

impl<T: Reflect + Default> List for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn item(&self, index: usize) -> &dyn Reflect {
        &self[index]
    }

    fn item_mut(&mut self, index: usize) -> &mut dyn Reflect {
        &mut self[index]
    }

    fn append_item(&mut self) -> &mut dyn Reflect {
        // Most lists hold one large item, and a vector would otherwise start with room for four.
        if self.is_empty() {
            self.reserve_exact(1);
        }
        self.push_mut(T::default())
    }
}

impl<T: Reflect + Default> Map for BTreeMap<String, T> {
    fn count(&self) -> usize {
        self.len()
    }

    fn entries(&self) -> Box<dyn Iterator<Item = (&str, &dyn Reflect)> + '_> {
        Box::new(self.iter().map(|(key, value)| (key.as_str(), value as &dyn Reflect)))
    }

    fn value_mut(&mut self, key: String) -> &mut dyn Reflect {
        self.entry(key).or_default()
    }
}

/// Calls `visit` on `root` and on every struct within it, parents first.
pub fn visit_structs(root: &mut dyn Struct, visit: &mut dyn FnMut(&mut dyn Struct)) {
    visit(root);
    for index in 0..root.describe().fields.len() {
        visit_within(root.field_mut(index), visit);
    }
}

fn visit_within(value: &mut dyn Reflect, visit: &mut dyn FnMut(&mut dyn Struct)) {
    if !matches!(value.view(), View::Struct(_) | View::List(_)) {
        return;
    }
    match value.slot() {
        Slot::Struct(inner) => visit_structs(inner, visit),
        Slot::List(list) => (0..list.count()).for_each(|index| visit_within(list.item_mut(index), visit)),
        _ => {}
    }
}
