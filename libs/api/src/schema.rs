//! The tables of `types/`, at run time. `types/README.md` explains each mark.

/// One struct of the API.
#[derive(Debug)]
pub struct Schema {
    pub name: &'static str,
    /// The Rust module, which is also the table's file.
    pub module: &'static str,
    pub api_version: &'static str,
    /// Whether it stands alone on the wire, with `apiVersion` and `kind`.
    pub is_kind: bool,
    pub atomic: bool,
    pub either: bool,
    /// In JSON's order. A field's index here is its index in [`crate::reflect::Struct`].
    pub fields: &'static [Field],
    /// In protobuf's order.
    pub layout: &'static [Place],
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub ty: Type,
    /// Whether absent differs from zero.
    pub optional: bool,
    pub empty: Empty,
    pub wrapped: bool,
    pub required: bool,
    pub default: Option<&'static str>,
    /// The values of an enumeration.
    pub values: &'static [&'static str],
    pub patch_strategy: Option<&'static str>,
    pub merge_key: Option<&'static str>,
    pub list_type: Option<ListType>,
    pub map_type: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub enum Type {
    String,
    Bool,
    Int32,
    Int64,
    Float,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    Json,
    /// A function, because types refer to one another in circles.
    Struct(fn() -> &'static Schema),
    List(&'static Type),
    Map(&'static Type),
}

/// What JSON does with an empty value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Empty {
    Keep,
    NonNull,
    Omit,
    OmitZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListType {
    Atomic,
    Set,
    /// The items are told apart by these fields.
    Map(&'static [&'static str]),
}

/// A protobuf field.
#[derive(Debug)]
pub struct Place {
    pub number: u32,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    /// An index into [`Schema::fields`].
    Field(usize),
    /// A message of its own in protobuf, whose fields stand in the parent everywhere else.
    Inline(&'static [Place]),
}
