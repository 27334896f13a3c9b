//! The two encodings, through the crate's public face.

use keelson_api::reflect::{Reflect, Slot, Struct};
use keelson_api::{
    Bytes, IntOrString, Message, Quantity, RawJson, apiextensions, apps, authorization, core, json, meta, wire,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

fn fill_struct(value: &mut dyn Struct, random: &mut StdRng, depth: u32) {
    for index in 0..value.describe().fields.len() {
        if depth > 0 && random.random_bool(0.6) {
            fill(value.field_mut(index), random, depth - 1);
        }
    }
}

fn fill(value: &mut dyn Reflect, random: &mut StdRng, depth: u32) {
    let text = ["", "a", "quote\" and\nline", "é✓", &"long ".repeat(40)][random.random_range(0..5)].to_owned();
    let time = jiff::Timestamp::new(random.random_range(-1_000_000..4_000_000_000), 123_456_789).unwrap();
    match value.slot() {
        Slot::String(slot) => *slot = text,
        Slot::Bool(slot) => *slot = random.random(),
        Slot::Int32(slot) => *slot = random.random(),
        Slot::Int64(slot) => *slot = random.random(),
        Slot::Float(slot) => *slot = f64::from(random.random::<i16>()) / 4.0,
        Slot::Bytes(slot) => *slot = Bytes(text.into_bytes()),
        Slot::Time(slot) => *slot = time.into(),
        Slot::MicroTime(slot) => *slot = time.into(),
        Slot::Quantity(slot) => *slot = Quantity::from_milli(random.random()),
        Slot::IntOrString(slot) if random.random() => *slot = IntOrString::String(text),
        Slot::IntOrString(slot) => *slot = IntOrString::Int(random.random()),
        Slot::Json(slot) => *slot = RawJson::from(&json!({"text": text})),
        Slot::Struct(inner) => fill_struct(inner, random, depth),
        Slot::List(list) => (0..random.random_range(0..3)).for_each(|_| fill(list.append_item(), random, depth)),
        Slot::Map(map) => fill(map.value_mut(text), random, depth),
    }
}

fn survives_both_encodings<M: Message>() {
    for seed in 0..40 {
        let mut message = M::default();
        fill_struct(&mut message, &mut StdRng::seed_from_u64(seed), 9);
        assert_eq!(wire::decode::<M>(&wire::encode(&message)).unwrap(), message, "protobuf, seed {seed}");
        assert_eq!(wire::decode::<M>(&message.to_json()).unwrap(), message, "JSON, seed {seed}");
        assert_eq!(M::from_value(&message.to_value()).unwrap(), message, "a JSON value, seed {seed}");
    }
}

#[test]
fn random_objects_survive_both_encodings() {
    survives_both_encodings::<core::Pod>();
    survives_both_encodings::<core::Secret>();
    survives_both_encodings::<core::Event>();
    survives_both_encodings::<apps::StatefulSet>();
    survives_both_encodings::<authorization::SubjectAccessReview>();
    survives_both_encodings::<meta::APIResourceList>();
}

#[test]
fn damaged_protobuf_never_panics() {
    let mut random = StdRng::seed_from_u64(1);
    let mut pod = core::Pod::default();
    fill_struct(&mut pod, &mut random, 6);
    let body = wire::encode(&pod);
    let refused = (0..500).filter(|_| {
        let mut damaged = body.clone();
        damaged[random.random_range(0..body.len())] = random.random();
        wire::decode::<core::Pod>(&damaged).is_err()
    });
    assert!(refused.count() > 0);
}

#[test]
fn protobuf_has_every_plain_field_in_order_and_nests_inline_ones() {
    let selector = core::ConfigMapKeySelector { name: "n".into(), key: String::new(), optional: None };
    assert_eq!(selector.to_protobuf(), [0x0a, 3, 0x0a, 1, b'n', 0x12, 0]);
}

#[test]
fn json_leaves_out_what_upstream_does() {
    let expected = r#"{"kind":"Pod","apiVersion":"v1","metadata":{},"spec":{"containers":null},"status":{}}"#;
    assert_eq!(String::from_utf8(core::Pod::default().to_json()).unwrap(), expected);
    let condition = core::PodCondition::default().to_value();
    assert_eq!(condition, json!({"type": "", "status": "", "lastProbeTime": null, "lastTransitionTime": null}));
}

#[test]
fn unknown_and_repeated_fields_are_reported_with_their_paths() {
    let body = br#"{"kind":"Pod","apiVersion":"v1","metadata":{"name":"a","name":"b","labels":{"x":"1","x":"2"}},
                    "spec":{"containers":[{"Name":"c"}]}}"#;
    let mut pod = core::Pod::default();
    let report = json::decode(body, &mut pod).unwrap();
    assert_eq!((report.kind.as_str(), report.api_version.as_str(), pod.metadata.name.as_str()), ("Pod", "v1", "b"));
    let faults = [
        r#"duplicate field "metadata.name""#,
        r#"duplicate field "metadata.labels.x""#,
        r#"unknown field "spec.containers[0].Name""#,
    ];
    assert_eq!(report.faults, faults);
}

#[test]
fn a_wrong_type_names_its_field() {
    let pod = json!({"spec": {"containers": [{}, {"ports": [{"containerPort": "80"}]}]}});
    let error = core::Pod::from_value(&pod).unwrap_err().to_string();
    assert_eq!(error, "spec.containers[1].ports[0].containerPort: invalid type: string, expected a 32-bit integer");
}

#[test]
fn an_either_keeps_the_form_it_came_in() {
    for schema in [
        json!({"items": {"type": "string"}, "additionalProperties": false, "maximum": 5}),
        json!({"items": [{"type": "string"}], "additionalProperties": {"default": [1]}, "dependencies": {"a": ["b"]}}),
    ] {
        let read = apiextensions::JSONSchemaProps::from_value(&schema).unwrap();
        assert_eq!(apiextensions::JSONSchemaProps::from_protobuf(&read.to_protobuf()).unwrap().to_value(), schema);
    }
}

#[test]
fn lists_and_watch_frames_read_back() {
    let pod = core::Pod { metadata: meta::ObjectMeta::named("default", "web"), ..Default::default() };
    let metadata = meta::ListMeta { resource_version: "7".into(), ..Default::default() };
    let item = pod.to_protobuf();
    let message = [wire::list_start(&metadata), wire::item_start(item.len()), item].concat();
    let body = [&wire::envelope_start("v1", "PodList", message.len()), &message, wire::ENVELOPE_END].concat();
    assert_eq!(wire::decode_list(&body).unwrap(), wire::List { metadata, items: vec![pod.clone()] });

    let (binary, text) = (wire::encode(&pod), pod.to_json());
    let expected = |object| wire::WatchFrame { change: "ADDED".into(), object };
    assert_eq!(wire::WatchFrame::from_protobuf(&wire::watch_frame("ADDED", &binary)[4..]).unwrap(), expected(&binary));
    assert_eq!(wire::WatchFrame::from_json(&wire::watch_frame("ADDED", &text)).unwrap(), expected(&text));
}
