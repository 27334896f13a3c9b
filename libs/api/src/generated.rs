//! What the generated modules are written in.

pub(crate) use std::collections::BTreeMap;

pub(crate) use crate::reflect::{Reflect, Slot, Struct, View};
pub(crate) use crate::schema::{Content, Empty, Field, ListType, Place, Schema, Type};
pub(crate) use crate::{Bytes, IntOrString, Message, MicroTime, Quantity, RawJson, Resource, ResourceType, Time};

macro_rules! structure {
    ($name:ident { $($index:literal $field:ident: $ty:ty,)* }, $schema:expr) => {
        #[derive(Clone, Default, PartialEq)]
        pub struct $name {
            $(pub $field: $ty,)*
        }

        impl Message for $name {
            fn schema() -> &'static Schema {
                static SCHEMA: Schema = $schema;
                &SCHEMA
            }
        }

        impl Struct for $name {
            fn describe(&self) -> &'static Schema {
                Self::schema()
            }

            fn field(&self, index: usize) -> &dyn Reflect {
                match index {
                    $($index => &self.$field,)*
                    _ => crate::generated::no_such_field(index),
                }
            }

            fn field_mut(&mut self, index: usize) -> &mut dyn Reflect {
                match index {
                    $($index => &mut self.$field,)*
                    _ => crate::generated::no_such_field(index),
                }
            }
        }

        impl Reflect for $name {
            fn view(&self) -> View<'_> {
                View::Struct(self)
            }

            fn slot(&mut self) -> Slot<'_> {
                Slot::Struct(self)
            }

            fn clear(&mut self) {
                crate::generated::clear(self);
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                crate::generated::debug(self, out)
            }
        }
    };
}

macro_rules! object {
    ($name:ident) => {
        impl crate::Object for $name {
            fn metadata(&self) -> &crate::meta::ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut crate::meta::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

pub(crate) use {object, structure};

pub(crate) fn no_such_field(index: usize) -> ! {
    unreachable!("field {index} is not in the schema")
}

pub(crate) fn clear(value: &mut dyn Struct) {
    for index in 0..value.describe().fields.len() {
        value.field_mut(index).clear();
    }
}

/// JSON leaves out the hundreds of empty fields that a derived `Debug` would print.
pub(crate) fn debug(value: &dyn Struct, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
    std::fmt::Display::fmt(&crate::json::to_value(value), out)
}
