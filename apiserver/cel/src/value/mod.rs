//! Values at run time. They borrow from the program and from the input, and a copy of one costs nothing.

mod compare;
mod json;
mod list;
mod map;

use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use ipnet::IpNet;
use jiff::SignedDuration;
use jiff::civil::DateTime;
pub use json::bind;
pub use list::List;
pub use map::{Entries, Map};

use crate::cost::Meter;
use crate::error::{EvalError, Outcome, excerpt, failed};
use crate::library::{Amount, Format, Url};
use crate::syntax::Literal;
use crate::types::Kind;

/// How deep the values that an expression builds may nest. Comparing and dropping them recurses.
const MOST_DEPTH: usize = 32;

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Shared<'a, str>),
    Bytes(Shared<'a, [u8]>),
    Duration(SignedDuration),
    /// In UTC. Unlike `jiff::Timestamp`, this reaches the end of the year 9999.
    Timestamp(DateTime),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Rc<Value<'a>>>),
    Type(Kind),
    Url(Rc<Url>),
    Quantity(Rc<Amount>),
    Ip(IpAddr),
    Cidr(IpNet),
    Format(&'static Format),
    Semver(Rc<semver::Version>),
}

pub enum Shared<'a, T: ?Sized> {
    Borrowed(&'a T),
    Made(Rc<T>),
}

impl<T: ?Sized> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Borrowed(content) => Self::Borrowed(content),
            Self::Made(content) => Self::Made(content.clone()),
        }
    }
}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(content) => content,
            Self::Made(content) => content,
        }
    }
}

/// For each variant, a method that gives its content or says that the value is something else.
macro_rules! accessors {
    ($($name:ident: $variant:ident($content:ident) => $result:expr, $ty:ty;)*) => {$(
        pub fn $name(&self) -> Outcome<$ty> {
            match self {
                Self::$variant($content) => Ok($result),
                _ => Err(self.is_not(Kind::$variant)),
            }
        }
    )*};
}

impl<'a> Value<'a> {
    accessors! {
        bool: Bool(truth) => *truth, bool;
        int: Int(number) => *number, i64;
        double: Double(number) => *number, f64;
        str: String(text) => &**text, &str;
        bytes: Bytes(bytes) => &**bytes, &[u8];
        duration: Duration(duration) => *duration, SignedDuration;
        timestamp: Timestamp(time) => *time, DateTime;
        list: List(list) => list, &List<'a>;
        map: Map(map) => map, &Map<'a>;
        content: Optional(content) => content.as_deref(), Option<&Self>;
        url: Url(url) => &**url, &Url;
        amount: Quantity(amount) => **amount, Amount;
        ip: Ip(address) => *address, IpAddr;
        cidr: Cidr(network) => *network, IpNet;
        format: Format(format) => *format, &'static Format;
        semver: Semver(version) => &**version, &semver::Version;
    }

    fn is_not(&self, kind: Kind) -> EvalError {
        EvalError::NoSuchOverload(format!("expected {}, found {}", kind.name(), self.kind().name()))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Uint(_) => Kind::Uint,
            Self::Double(_) => Kind::Double,
            Self::String(_) => Kind::String,
            Self::Bytes(_) => Kind::Bytes,
            Self::Duration(_) => Kind::Duration,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::List(_) => Kind::List,
            Self::Map(_) => Kind::Map,
            Self::Optional(_) => Kind::Optional,
            Self::Type(_) => Kind::Type,
            Self::Url(_) => Kind::Url,
            Self::Quantity(_) => Kind::Quantity,
            Self::Ip(_) => Kind::Ip,
            Self::Cidr(_) => Kind::Cidr,
            Self::Format(_) => Kind::Format,
            Self::Semver(_) => Kind::Semver,
        }
    }

    /// The bytes of text in the value itself, apart from those in its items.
    pub fn text_bytes(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.text.len(),
            Self::Semver(version) => version.pre.len() + version.build.len(),
            _ => 0,
        }
    }

    /// The size that prices go by.
    pub fn size(&self) -> usize {
        match self {
            Self::String(_) | Self::Bytes(_) => self.text_bytes(),
            Self::List(list) => list.len(),
            Self::Map(map) => map.len(),
            _ => 1,
        }
    }

    /// A number of any type, if it is whole.
    pub fn whole(&self) -> Option<i128> {
        match *self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            Self::Double(number) if number.fract() == 0.0 && number.abs() < 1e38 => Some(number as i128),
            _ => None,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::List(list) => list.depth(),
            Self::Map(map) => map.depth(),
            Self::Optional(Some(content)) => 1 + content.depth(),
            _ => 0,
        }
    }

    pub fn within_depth(self) -> Outcome<Self> {
        if self.depth() > MOST_DEPTH { Err(failed("a value nests too deep")) } else { Ok(self) }
    }

    /// The item, entry or field at `key`, if there is one. Looks inside an optional.
    pub fn find(&self, key: &Self, meter: &Meter) -> Outcome<Option<Self>> {
        match self {
            Self::Optional(Some(content)) => content.find(key, meter),
            Self::Map(map) => map.get(key, meter),
            Self::List(list) => {
                let index =
                    key.whole().ok_or_else(|| failed(format!("unsupported index type '{}'", key.kind().name())))?;
                usize::try_from(index).ok().and_then(|index| list.get(index, meter)).transpose()
            }
            _ => Ok(None),
        }
    }

    /// `self[key]` and `self.key`. On an optional, they give another.
    pub fn index(&self, key: &Self, meter: &Meter) -> Outcome<Self> {
        match (self, self.find(key, meter)?) {
            (Self::Optional(_), found) => Ok(found.into()),
            (_, Some(found)) => Ok(found),
            (Self::List(_), None) => Err(failed(format!("index out of bounds: {}", key.as_key()))),
            (_, None) => Err(failed(format!("no such key: {}", key.as_key()))),
        }
    }

    /// For messages.
    fn as_key(&self) -> String {
        match self {
            Self::String(text) => excerpt(text).to_owned(),
            _ => self.to_text().map_or_else(|| self.kind().name().to_owned(), |text| excerpt(&text).to_owned()),
        }
    }
}

macro_rules! conversions {
    ($($ty:ty, $content:ident => $value:expr;)*) => {$(
        impl<'a> From<$ty> for Value<'a> {
            fn from($content: $ty) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    bool, truth => Self::Bool(truth);
    i64, number => Self::Int(number);
    usize, count => Self::Int(count as i64);
    f64, number => Self::Double(number);
    &'a str, text => Self::String(Shared::Borrowed(text));
    String, text => Self::String(Shared::Made(text.into()));
    Vec<u8>, bytes => Self::Bytes(Shared::Made(bytes.into()));
    List<'a>, list => Self::List(list);
    Map<'a>, map => Self::Map(map);
    Option<Value<'a>>, content => Self::Optional(content.map(Rc::new));
    &'a Literal, literal => match literal {
        Literal::Null => Self::Null,
        Literal::Bool(truth) => Self::Bool(*truth),
        Literal::Int(number) => Self::Int(*number),
        Literal::Uint(number) => Self::Uint(*number),
        Literal::Double(number) => Self::Double(*number),
        Literal::String(text) => Self::String(Shared::Borrowed(text)),
        Literal::Bytes(bytes) => Self::Bytes(Shared::Borrowed(bytes)),
        Literal::Type(kind) => Self::Type(*kind),
    };
}
