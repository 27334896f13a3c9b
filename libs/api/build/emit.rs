//! Writes a struct and a schema for each type. The codecs are not generated: they walk the schema.

use crate::table::{Field, Module, Type};

pub fn modules(modules: &[Module]) -> String {
    let mut out = String::new();
    for module in modules {
        let types: String = module.types.iter().map(|ty| structure(module, ty)).collect();
        let Module { name, api_version, .. } = module;
        out += &format!("/// The types of `{api_version}`.\npub mod {name} {{\nuse crate::generated::*;\n{types}}}\n");
    }
    out
}

fn structure(module: &Module, ty: &Type) -> String {
    let name = &ty.name;
    let mut fields = Vec::new();
    let layout = flatten(module, ty, &mut fields);
    let members: String = fields
        .iter()
        .enumerate()
        .map(|(index, field)| format!("{index} {}: {},", identifier(&field.name), rust_type(&field.ty)))
        .collect();
    let described: String = fields.iter().map(|field| describe(field)).collect();
    let (group, version) = module.api_version.rsplit_once('/').unwrap_or(("", &module.api_version));
    let plural = ty.marks.value("resource");
    let is_kind = plural.is_some() || ty.marks.has("kind");
    let mut out = format!(
        "structure!({name} {{ {members} }}, Schema {{ name: {name:?}, module: {:?}, api_version: {:?}, \
         is_kind: {is_kind}, atomic: {}, either: {}, fields: &[{described}], layout: {layout} }});\n",
        module.name,
        if ty.marks.has("unversioned") { "v1" } else { &module.api_version },
        ty.marks.has("atomic"),
        ty.marks.has("either"),
    );
    if is_kind && fields.iter().any(|field| field.name == "metadata" && field.ty.ends_with("ObjectMeta")) {
        out += &format!("object!({name});\n");
    }
    if let Some(plural) = plural {
        out += &format!(
            "impl Resource for {name} {{ const TYPE: &'static ResourceType = &ResourceType {{ group: {group:?}, \
             version: {version:?}, kind: {name:?}, plural: {plural:?}, namespaced: {} }}; }}\n",
            ty.marks.has("namespaced"),
        );
    }
    out
}

/// Collects the fields as JSON has them, and returns how protobuf nests and orders them.
fn flatten<'a>(module: &'a Module, ty: &'a Type, fields: &mut Vec<&'a Field>) -> String {
    let mut places = Vec::new();
    for field in &ty.fields {
        let content = if field.marks.has("inline") {
            let inner = module.types.iter().find(|ty| ty.name == field.ty).expect("an inline type is in its module");
            format!("Content::Inline({})", flatten(module, inner, fields))
        } else {
            fields.push(field);
            format!("Content::Field({})", fields.len() - 1)
        };
        places.extend(field.number.map(|number| (number, content)));
    }
    places.sort();
    let places: String =
        places.iter().map(|(n, content)| format!("Place {{ number: {n}, content: {content} }},")).collect();
    format!("&[{places}]")
}

fn describe(Field { name, ty, marks, .. }: &Field) -> String {
    let empty = if marks.has("omitzero") {
        "OmitZero"
    } else if marks.has("omit") {
        "Omit"
    } else if marks.has("nonnull") {
        "NonNull"
    } else {
        "Keep"
    };
    let list_type = match marks.value("lt") {
        None => "None".to_owned(),
        Some("atomic") => "Some(ListType::Atomic)".to_owned(),
        Some("set") => "Some(ListType::Set)".to_owned(),
        Some(_) => format!("Some(ListType::Map(&{:?}))", marks.list("keys")),
    };
    format!(
        "Field {{ name: {name:?}, ty: {}, optional: {}, empty: Empty::{empty}, wrapped: {}, required: {}, \
         default: {:?}, values: &{:?}, patch_strategy: {:?}, merge_key: {:?}, list_type: {list_type}, map_type: {:?} }},",
        schema_type(ty),
        ty.starts_with('*'),
        marks.has("wrapped"),
        marks.has("req"),
        marks.value("default"),
        marks.list("enum"),
        marks.value("ps"),
        marks.value("mk"),
        marks.value("mt"),
    )
}

/// A scalar's Rust type and its variant of `schema::Type`.
fn scalar(ty: &str) -> Option<(&'static str, &'static str)> {
    Some(match ty {
        "string" => ("String", "String"),
        "bool" => ("bool", "Bool"),
        "int32" => ("i32", "Int32"),
        "int64" => ("i64", "Int64"),
        "float64" => ("f64", "Float"),
        "bytes" => ("Bytes", "Bytes"),
        "time" => ("Time", "Time"),
        "microtime" => ("MicroTime", "MicroTime"),
        "quantity" => ("Quantity", "Quantity"),
        "intorstring" => ("IntOrString", "IntOrString"),
        "json" => ("RawJson", "Json"),
        _ => return None,
    })
}

fn rust_type(ty: &str) -> String {
    let plain = |ty: &str| scalar(ty).map_or_else(|| path(ty), |(rust, _)| rust.to_owned());
    match (ty.strip_prefix('*'), ty.strip_prefix("[]"), ty.strip_prefix("map[string]")) {
        (Some(inner), ..) if scalar(inner).is_none() => format!("Option<Box<{}>>", path(inner)),
        (Some(inner), ..) => format!("Option<{}>", plain(inner)),
        (_, Some(item), _) => format!("Vec<{}>", plain(item)),
        (.., Some(list)) if list.starts_with("[]") => format!("BTreeMap<String, {}>", rust_type(list)),
        (.., Some(value)) => format!("BTreeMap<String, {}>", plain(value)),
        // The zero time stands for "never", which is `None` here.
        _ if ty == "time" || ty == "microtime" => format!("Option<{}>", plain(ty)),
        _ => plain(ty),
    }
}

fn schema_type(ty: &str) -> String {
    let ty = ty.trim_start_matches('*');
    match (ty.strip_prefix("[]"), ty.strip_prefix("map[string]"), scalar(ty)) {
        (Some(item), ..) => format!("Type::List(&{})", schema_type(item)),
        (_, Some(value), _) => format!("Type::Map(&{})", schema_type(value)),
        (.., Some((_, variant))) => format!("Type::{variant}"),
        _ => format!("Type::Struct(<{} as Message>::schema)", path(ty)),
    }
}

fn path(ty: &str) -> String {
    ty.split_once('.').map_or_else(|| ty.to_owned(), |(module, name)| format!("crate::{module}::{name}"))
}

/// `podCIDRs` becomes `pod_cidrs`, and `x-kubernetes-list-type` becomes `x_kubernetes_list_type`.
fn identifier(json: &str) -> String {
    let letters: Vec<char> = json.trim_start_matches('$').replace('-', "_").chars().collect();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let rest = &letters[at + 1..];
        let ends_acronym = rest.first().is_some_and(char::is_ascii_lowercase) && rest != ['s'];
        if at > 0 && letter.is_ascii_uppercase() && (!letters[at - 1].is_ascii_uppercase() || ends_acronym) {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    if ["type", "continue", "enum", "ref"].contains(&name.as_str()) { format!("r#{name}") } else { name }
}
