//! What an OpenAPI schema tells CEL about a value.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use keelson_api::apiextensions::JSONSchemaProps;

use crate::syntax::is_reserved;
use crate::types::{Kind, Type};

/// What fits between the quotes or the brackets of the largest request.
const MOST_CONTENT_BYTES: u64 = 3 * 1024 * 1024 - 2;

pub static DYNAMIC: LazyLock<Declared> = LazyLock::new(|| Declared::new(Form::Dynamic, MOST_CONTENT_BYTES, 1));

/// The type of a variable. One that comes from a schema also knows how large its values can be, and how to read them.
#[derive(Clone)]
pub struct Declared {
    pub(crate) form: Arc<Form>,
    /// The most bytes of a text, or entries of a list or a map.
    pub(crate) most: u64,
    least_json_bytes: u64,
}

pub enum Form {
    Dynamic,
    Plain(Kind),
    /// A timestamp that is written without a time of day.
    Date,
    List(Declared, Identity),
    Map(Declared),
    Object(Arc<Object>),
    Optional(Declared),
}

/// What tells the items of a list apart.
pub enum Identity {
    Position,
    Value,
    Keys(Vec<String>),
}

pub struct Object {
    /// A hash of where the object stands in its schema, and of its fields' names.
    fingerprint: u64,
    /// By their names in JSON.
    pub fields: BTreeMap<String, Declared>,
}

/// Objects from two places in a schema are of two types, however alike they are.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Object {
    /// The field that an expression means by `name`, with its name in JSON.
    pub fn field(&self, name: &str) -> Option<(&String, &Declared)> {
        self.fields.get_key_value(&*unescape(name)?)
    }
}

impl Declared {
    pub fn dynamic() -> Self {
        DYNAMIC.clone()
    }

    pub(crate) fn plain(kind: Kind) -> Self {
        Self::new(Form::Plain(kind), MOST_CONTENT_BYTES, 1)
    }

    /// `None` if the schema gives no usable type. `is_resource` marks the root or an embedded resource, where
    /// `apiVersion`, `kind`, `metadata.name` and `metadata.generateName` are visible.
    pub fn of(schema: &JSONSchemaProps, is_resource: bool) -> Option<Self> {
        Self::at(0, schema, is_resource)
    }

    pub fn optional(self) -> Self {
        let (most, least_json_bytes) = (self.most, self.least_json_bytes);
        Self::new(Form::Optional(self), most, least_json_bytes)
    }

    /// The fewest bytes that a value takes in JSON, which bounds how many of them a request can hold.
    pub fn least_json_bytes(&self) -> u64 {
        self.least_json_bytes
    }

    pub(crate) fn ty(&self) -> Type {
        match &*self.form {
            Form::Dynamic => Type::Dyn,
            Form::Plain(kind) => Type::Plain(*kind),
            Form::Date => Type::Plain(Kind::Timestamp),
            Form::List(item, _) => Type::list(item.ty()),
            Form::Map(value) => Type::map(Type::STRING, value.ty()),
            Form::Object(object) => Type::Object(object.clone()),
            Form::Optional(inner) => Type::optional(inner.ty()),
        }
    }

    fn new(form: Form, most: u64, least_json_bytes: u64) -> Self {
        Self { form: form.into(), most, least_json_bytes }
    }

    /// `place` is a hash of the path to the schema.
    fn at(place: u64, schema: &JSONSchemaProps, is_resource: bool) -> Option<Self> {
        if schema.x_kubernetes_int_or_string {
            return Some(Self::new(Form::Dynamic, most_string_bytes(schema), 1));
        }
        let values = schema.additional_properties.as_ref().and_then(|values| values.schema.as_deref());
        Some(match (schema.r#type.as_str(), values) {
            ("boolean", _) => Self::new(Form::Plain(Kind::Bool), 0, 4),
            ("integer", _) => Self::new(Form::Plain(Kind::Int), 0, 1),
            ("number", _) => Self::new(Form::Plain(Kind::Double), 0, 1),
            ("string", _) => Self::string(schema),
            ("array", _) => {
                let item = Self::child(place, "", schema.items.as_ref()?.schema.as_ref()?)?;
                let most = bound(schema.max_items).unwrap_or(MOST_CONTENT_BYTES / (item.least_json_bytes + 1));
                let identity = match schema.x_kubernetes_list_type.as_deref() {
                    Some("set") => Identity::Value,
                    Some("map") => Identity::Keys(schema.x_kubernetes_list_map_keys.clone()),
                    _ => Identity::Position,
                };
                Self::new(Form::List(item, identity), most, 2)
            }
            ("object", Some(values)) => {
                let value = Self::child(place, "", values)?;
                let most = bound(schema.max_properties).unwrap_or(MOST_CONTENT_BYTES / (value.least_json_bytes + 6));
                Self::new(Form::Map(value), most, 2)
            }
            ("object", None) => Self::object(place, schema, is_resource),
            _ => return None,
        })
    }

    fn child(place: u64, name: &str, schema: &JSONSchemaProps) -> Option<Self> {
        Self::at(hash((place, name)), schema, schema.x_kubernetes_embedded_resource)
    }

    fn string(schema: &JSONSchemaProps) -> Self {
        match schema.format.as_str() {
            "byte" => Self::new(Form::Plain(Kind::Bytes), bound(schema.max_length).unwrap_or(MOST_CONTENT_BYTES), 2),
            "duration" => Self::new(Form::Plain(Kind::Duration), 1, 3),
            "date" => Self::new(Form::Date, 1, 12),
            "date-time" => Self::new(Form::Plain(Kind::Timestamp), 1, 21),
            _ => Self::new(Form::Plain(Kind::String), most_string_bytes(schema), 2),
        }
    }

    fn object(place: u64, schema: &JSONSchemaProps, is_resource: bool) -> Self {
        let typed = |(name, field): (&String, _)| Some((name.clone(), Self::child(place, name, field)?));
        let mut fields: BTreeMap<_, _> = schema.properties.iter().filter_map(typed).collect();
        let must_be_sent = |name: &&String| schema.properties.get(*name).is_some_and(|field| field.default.is_none());
        let bytes =
            |name: &String| Some(name.len() as u64 + fields.get(name)?.least_json_bytes + r#""":,"#.len() as u64);
        let least_json_bytes = 2 + schema.required.iter().filter(must_be_sent).filter_map(bytes).sum::<u64>();
        if is_resource {
            let mut metadata = match fields.get("metadata").map(|metadata| &*metadata.form) {
                Some(Form::Object(metadata)) => metadata.fields.clone(),
                _ => BTreeMap::new(),
            };
            add_strings(&mut metadata, ["name", "generateName"]);
            add_strings(&mut fields, ["apiVersion", "kind"]);
            fields.insert("metadata".to_owned(), Self::with_fields(hash((place, "metadata")), metadata, 2));
        }
        Self::with_fields(place, fields, least_json_bytes)
    }

    fn with_fields(place: u64, fields: BTreeMap<String, Self>, least_json_bytes: u64) -> Self {
        let fingerprint = fields.keys().fold(place, |sum, name| hash((sum, name)));
        Self::new(Form::Object(Arc::new(Object { fingerprint, fields })), 0, least_json_bytes)
    }
}

fn add_strings(fields: &mut BTreeMap<String, Declared>, names: [&str; 2]) {
    for name in names {
        let string = || Declared::new(Form::Plain(Kind::String), MOST_CONTENT_BYTES, 2);
        fields.entry(name.to_owned()).or_insert_with(string);
    }
}

fn most_string_bytes(schema: &JSONSchemaProps) -> u64 {
    let longest_choice = || schema.r#enum.iter().map(|json| json.0.len().saturating_sub(2) as u64).max();
    // `maxLength` counts characters, of up to four bytes each.
    bound(schema.max_length).map(|most| most.saturating_mul(4)).or_else(longest_choice).unwrap_or(MOST_CONTENT_BYTES)
}

fn bound(limit: Option<i64>) -> Option<u64> {
    limit.map(|limit| limit.max(0).unsigned_abs())
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The JSON name behind an identifier: `a__dash__b` is `a-b`, and `__if__` is `if`.
fn unescape(name: &str) -> Option<Cow<'_, str>> {
    const ESCAPES: [(&str, &str); 4] = [("underscores__", "__"), ("dot__", "."), ("dash__", "-"), ("slash__", "/")];
    if !name.contains("__") {
        return Some(name.into());
    }
    if let Some(word) = name.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"))
        && is_reserved(word)
    {
        return Some(word.into());
    }
    let (mut plain, mut rest) = (String::new(), name);
    while let Some((before, after)) = rest.split_once("__") {
        // In `a___dash__b`, the first underscore stands for itself.
        let (own, after) = after.strip_prefix('_').map_or(("", after), |after| ("_", after));
        let (escape, meaning) = ESCAPES.iter().find(|(escape, _)| after.starts_with(escape))?;
        plain.extend([before, own, meaning]);
        rest = &after[escape.len()..];
    }
    Some((plain + rest).into())
}
