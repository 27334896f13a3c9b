//! The types that the checker knows.

use std::fmt;
use std::sync::Arc;

use crate::declared::Object;

/// What a value is at run time, where a list has no item type and an object is a map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    List,
    Map,
    Optional,
    Type,
    Url,
    Quantity,
    Ip,
    Cidr,
    Format,
    Semver,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "google.protobuf.Duration",
            Self::Timestamp => "google.protobuf.Timestamp",
            Self::List => "list",
            Self::Map => "map",
            Self::Optional => "optional_type",
            Self::Type => "type",
            Self::Url => "kubernetes.URL",
            Self::Quantity => "kubernetes.Quantity",
            Self::Ip => "net.IP",
            Self::Cidr => "net.CIDR",
            Self::Format => "kubernetes.NamedFormat",
            Self::Semver => "kubernetes.Semver",
        }
    }

    /// The kind that an expression means by a name, as in `type(self) == string`.
    pub fn named(name: &str) -> Option<Self> {
        use Kind::*;
        [Null, Bool, Int, Uint, Double, String, Bytes, Duration, Timestamp, List, Map, Optional, Type, Ip, Cidr]
            .into_iter()
            .find(|kind| kind.name() == name)
    }
}

#[derive(Clone, PartialEq)]
pub enum Type {
    /// Known only at run time.
    Dyn,
    /// Whatever its use calls for, like the items of `[]`.
    Open,
    /// `A` or `B` in a function's signature.
    Parameter(usize),
    Plain(Kind),
    List(Arc<Type>),
    Map(Arc<Type>, Arc<Type>),
    Optional(Arc<Type>),
    Object(Arc<Object>),
}

/// What the parameters of a signature stand for in one call.
pub type Bindings = [Type; 2];

impl Type {
    pub const BOOL: Self = Self::Plain(Kind::Bool);
    pub const INT: Self = Self::Plain(Kind::Int);
    pub const STRING: Self = Self::Plain(Kind::String);

    pub fn list(item: Self) -> Self {
        Self::List(item.into())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(key.into(), value.into())
    }

    pub fn optional(inner: Self) -> Self {
        Self::Optional(inner.into())
    }

    /// The kind of every value of this type, if they have just one.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Dyn | Self::Open | Self::Parameter(_) => None,
            Self::Plain(kind) => Some(*kind),
            Self::List(_) => Some(Kind::List),
            Self::Map(..) | Self::Object(_) => Some(Kind::Map),
            Self::Optional(_) => Some(Kind::Optional),
        }
    }

    /// How many names it takes to write the type.
    pub fn size(&self) -> usize {
        match self {
            Self::List(inner) | Self::Optional(inner) => 1 + inner.size(),
            Self::Map(key, value) => 1 + key.size() + value.size(),
            _ => 1,
        }
    }

    /// The type that covers both, if one may stand where the other does.
    pub fn join(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Plain(Kind::Null), known) | (known, Self::Plain(Kind::Null)) if known.admits_null() => {
                Some(known.clone())
            }
            _ => self.merge(other, Self::join),
        }
    }

    /// Like [`Self::join`], but the two may differ only where one is open.
    pub fn same(&self, other: &Self) -> Option<Self> {
        self.merge(other, Self::same)
    }

    fn merge(&self, other: &Self, parts: fn(&Self, &Self) -> Option<Self>) -> Option<Self> {
        match (self, other) {
            (Self::Open, known) | (known, Self::Open) => Some(known.clone()),
            (Self::List(a), Self::List(b)) => parts(a, b).map(Self::list),
            (Self::Optional(a), Self::Optional(b)) => parts(a, b).map(Self::optional),
            (Self::Map(a, x), Self::Map(b, y)) => Some(Self::map(parts(a, b)?, parts(x, y)?)),
            _ => (self == other).then(|| self.clone()),
        }
    }

    fn admits_null(&self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Self::Open
                | Self::List(_)
                | Self::Map(..)
                | Self::Plain(Bool | Int | Uint | Double | String | Bytes | Type)
        )
    }

    /// Whether this part of a signature takes an argument. Notes what that says about the parameters.
    pub fn takes(&self, argument: &Self, bindings: &mut Bindings) -> bool {
        match (self, argument) {
            (Self::Parameter(index), _) => bindings[*index].join(argument).map(|ty| bindings[*index] = ty).is_some(),
            (Self::List(inner) | Self::Optional(inner), Self::Dyn) => inner.takes(argument, bindings),
            (Self::Map(key, value), Self::Dyn) => key.takes(argument, bindings) && value.takes(argument, bindings),
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => a.takes(b, bindings),
            (Self::Map(a, x), Self::Map(b, y)) => a.takes(b, bindings) && x.takes(y, bindings),
            _ => self.join(argument).is_some(),
        }
    }

    pub fn filled_with(&self, bindings: &Bindings) -> Self {
        match self {
            Self::Parameter(index) => bindings[*index].clone(),
            Self::List(item) => Self::list(item.filled_with(bindings)),
            Self::Optional(inner) => Self::optional(inner.filled_with(bindings)),
            Self::Map(key, value) => Self::map(key.filled_with(bindings), value.filled_with(bindings)),
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Open | Self::Parameter(_) => out.write_str("dyn"),
            Self::Plain(Kind::Null) => out.write_str("null"),
            Self::Plain(Kind::Duration) => out.write_str("duration"),
            Self::Plain(Kind::Timestamp) => out.write_str("timestamp"),
            Self::Plain(kind) => out.write_str(kind.name()),
            Self::List(item) => write!(out, "list({item})"),
            Self::Map(key, value) => write!(out, "map({key}, {value})"),
            Self::Optional(inner) => write!(out, "optional_type({inner})"),
            Self::Object(_) => out.write_str("object"),
        }
    }
}
