//! An OpenAPI 2 document in the protobuf form that kubectl and Helm ask for. Each function is one message.

use prost::encoding::{bool, bytes};
use serde_json::Value;

/// A message that is being written from a JSON object.
struct Message<'a> {
    source: &'a Value,
    out: Vec<u8>,
}

type Writer = fn(&Value) -> Vec<u8>;

fn message(source: &Value) -> Message<'_> {
    Message { source, out: Vec::new() }
}

impl Message<'_> {
    /// An array is a repeated field.
    fn field(mut self, number: u32, key: &str, write: Writer) -> Self {
        let items = match &self.source[key] {
            Value::Null => &[],
            Value::Array(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        items.iter().for_each(|item| bytes::encode(number, &write(item), &mut self.out));
        self
    }

    fn texts(self, fields: &[(u32, &str)]) -> Self {
        fields.iter().fold(self, |message, &(number, key)| message.field(number, key, text))
    }

    /// The keys that start with `prefix`, each as a pair of name and value.
    fn pairs(mut self, number: u32, prefix: &str, write: Writer) -> Self {
        for (key, value) in self.source.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with(prefix)) {
            bytes::encode(number, &[wrap(1, key.as_bytes().to_vec()), wrap(2, write(value))].concat(), &mut self.out);
        }
        self
    }

    fn extensions(self, number: u32) -> Self {
        self.pairs(number, "x-", any)
    }
}

fn wrap(number: u32, content: Vec<u8>) -> Vec<u8> {
    let mut out = Vec::new();
    bytes::encode(number, &content, &mut out);
    out
}

fn text(value: &Value) -> Vec<u8> {
    value.as_str().unwrap_or_default().into()
}

/// It holds YAML, of which JSON is a form.
fn any(value: &Value) -> Vec<u8> {
    wrap(2, value.to_string().into())
}

pub fn v2_protobuf(document: &Value) -> Vec<u8> {
    message(document)
        .texts(&[(1, "swagger")])
        .field(2, "info", |info| message(info).texts(&[(1, "title"), (2, "version")]).out)
        .field(8, "paths", |paths| message(paths).pairs(2, "", path).out)
        .field(9, "definitions", schemas)
        .out
}

fn path(item: &Value) -> Vec<u8> {
    let methods = [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")];
    let item = methods.into_iter().fold(message(item), |item, (number, method)| item.field(number, method, operation));
    item.field(9, "parameters", parameter).out
}

fn operation(operation: &Value) -> Vec<u8> {
    message(operation)
        .texts(&[(6, "produces"), (7, "consumes")])
        .field(8, "parameters", parameter)
        .field(9, "responses", |responses| message(responses).pairs(1, "", response).out)
        .extensions(13)
        .out
}

fn response(response: &Value) -> Vec<u8> {
    wrap(1, message(response).texts(&[(1, "description")]).field(2, "schema", sole_schema).out)
}

fn parameter(parameter: &Value) -> Vec<u8> {
    let plain = |type_number| {
        let mut out = message(parameter).texts(&[(2, "in"), (4, "name"), (type_number, "type")]).out;
        bool::encode(1, &(parameter["required"] == true), &mut out);
        out
    };
    let by_place = match parameter["in"].as_str() {
        Some("body") => wrap(1, message(parameter).texts(&[(2, "name"), (3, "in")]).field(5, "schema", schema).out),
        Some("path") => wrap(2, wrap(4, plain(5))),
        _ => wrap(2, wrap(3, plain(6))),
    };
    wrap(1, by_place)
}

fn schemas(by_name: &Value) -> Vec<u8> {
    message(by_name).pairs(1, "", schema).out
}

fn sole_schema(value: &Value) -> Vec<u8> {
    wrap(1, schema(value))
}

fn schema(value: &Value) -> Vec<u8> {
    message(value)
        .texts(&[(1, "$ref"), (2, "format"), (4, "description"), (19, "required")])
        .field(20, "enum", any)
        .field(21, "additionalProperties", sole_schema)
        .field(22, "type", |name| wrap(1, text(name)))
        .field(23, "items", sole_schema)
        .field(25, "properties", schemas)
        .extensions(31)
        .out
}
