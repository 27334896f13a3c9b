//! What holds for every field of every kind. A panic would stop the server, so the first property is that none comes.

mod random;

use std::sync::Arc;

use jiff::Timestamp;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::{Object, Selector, Time, json, protobuf, yaml};
use keelson_custom::{Custom, Version};
use keelson_kinds::{At, Kind, Part};
use keelson_merge::{Owners, Writer, strategic_merge};
use rand::prelude::*;
use serde_json::{Value, json};

const SEEDS: u64 = 60;

/// Runs `check` with two random objects of each kind, for each seed.
fn for_all(check: impl Fn(&dyn Kind, [Box<dyn Object>; 2], &str)) {
    let stored: Vec<Arc<dyn Kind>> = [keelson_kinds::stored(), vec![keelson_custom::definitions()]].concat();
    for (kind, seed) in stored.iter().flat_map(|kind| (0..SEEDS).map(move |seed| (kind, seed))) {
        let mut random = StdRng::seed_from_u64(seed);
        let objects = [(); 2].map(|()| {
            let mut object = kind.blank();
            random::fill(&mut *object, &mut random, 300);
            object
        });
        check(&**kind, objects, &format!("{}, seed {seed}", kind.resource().kind));
    }
}

#[test]
fn every_kind_survives_both_encodings() {
    for_all(|kind, [object, _], case| {
        let (mut from_protobuf, mut from_json) = (kind.blank(), kind.blank());
        protobuf::decode(&protobuf::encode(&*object), &mut *from_protobuf).unwrap();
        assert!(kind.same(&*from_protobuf, &*object), "{case}");
        assert_eq!(json::decode(&json::encode(&*object), &mut *from_json).unwrap().faults, [""; 0], "{case}");
        assert_eq!(json::to_value(&*from_json), json::to_value(&*object), "{case}");
    });
}

/// Takes an object through all that a write and a read do to it. Returns how many faults it has.
fn exercise(kind: &dyn Kind, object: &dyn Object, old: &dyn Object) -> usize {
    let updates = [Part::Main].iter().chain(kind.info().parts).map(|part| (Some(old), *part));
    let each = updates.chain([(None, Part::Main)]).map(|(old, part)| {
        let mut object = kind.copy(object);
        kind.prepare(&mut *object, old, part);
        kind.warnings(&*object, old);
        assert_eq!(kind.row(&*object, Timestamp::UNIX_EPOCH).len(), kind.columns().len());
        assert_eq!(kind.fields(&*object).len(), kind.info().fields.len());
        for view in kind.views() {
            let back = view.absorb(view.show(&*object), kind.copy(&*object));
            At::collect(|at| view.validate(&*back, old, at));
        }
        kind.validate(&*object, old, part).len()
    });
    each.sum()
}

#[test]
fn defaults_settle_at_once_and_any_object_can_be_judged() {
    for_all(|kind, [mut object, mut old], case| {
        [&mut object, &mut old].into_iter().for_each(|object| kind.fill_defaults(&mut **object));
        let mut again = kind.copy(&*object);
        kind.fill_defaults(&mut *again);
        assert_eq!(json::to_value(&*again), json::to_value(&*object), "{case}");
        exercise(kind, &*object, &*old);
    });
}

#[test]
fn any_schema_can_judge_any_value() {
    let mut faults = 0;
    for seed in 0..20 * SEEDS {
        let (mut definition, random) = (CustomResourceDefinition::default(), &mut StdRng::seed_from_u64(seed));
        random::fill(definition.spec.versions.push_mut(Default::default()), random, 150);
        let kind = Version::new(&definition, &definition.spec.versions[0]);
        let [mut object, old] = [(); 2].map(|()| {
            let rest = (0..4).map(|_| (random::text(random).to_owned(), random::value(random, 4))).collect();
            Custom { rest, ..Custom::default() }
        });
        if kind.prune(&mut object).is_ok() {
            assert_eq!(kind.prune(&mut object), Ok(Vec::new()), "seed {seed}");
        }
        kind.fill_defaults(&mut object);
        faults += exercise(&kind, &object, &old);
        assert!([false, true].iter().all(|is_v2| kind.open_schema(*is_v2).is_some_and(|schema| schema.is_object())));
    }
    assert!(faults > 0);
}

fn documents([one, other]: [Box<dyn Object>; 2]) -> [Value; 2] {
    [one, other].map(|mut object| {
        object.metadata_mut().managed_fields.clear();
        json::to_value(&*object)
    })
}

#[test]
fn a_strategic_patch_changes_nothing_the_second_time() {
    for_all(|kind, objects, case| {
        let [mut target, patch] = documents(objects);
        if strategic_merge(&mut target, &patch, kind.shape()).is_ok() {
            let mut again = target.clone();
            strategic_merge(&mut again, &patch, kind.shape()).unwrap();
            assert_eq!(again, target, "{case}");
        }
    });
}

#[test]
fn an_apply_changes_nothing_the_second_time_and_never_conflicts_with_itself() {
    for_all(|kind, objects, case| {
        let writer =
            |manager| Writer { manager, api_version: "v1", subresource: "", ignored: &[], now: Time::default() };
        let ([theirs, ours], mut owners) = (documents(objects), Owners::default());
        let Ok(live) = owners.apply(writer("they"), &json!({}), &theirs, kind.shape(), false) else { return };
        let Ok(merged) = owners.apply(writer("we"), &live, &ours, kind.shape(), true) else { return };
        let entries = owners.into_entries();
        let mut owners = Owners::read(&entries).unwrap();
        assert_eq!(owners.apply(writer("we"), &merged, &ours, kind.shape(), false), Ok(merged), "{case}");
        assert_eq!(owners.into_entries(), entries, "{case}");
    });
}

#[test]
fn damaged_input_is_refused_or_read_whole() {
    for_all(|kind, [object, _], case| {
        let mut random = StdRng::seed_from_u64(case.len() as u64);
        for (mut bytes, is_json) in [(protobuf::encode(&*object), false), (json::encode(&*object), true)] {
            *bytes.choose_mut(&mut random).unwrap() = random.random_range(0..128);
            let mut read = kind.blank();
            let outcome =
                if is_json { json::decode(&bytes, &mut *read).map(drop) } else { protobuf::decode(&bytes, &mut *read) };
            // The cache counts on reading back whatever was accepted.
            if outcome.is_ok() {
                protobuf::decode(&protobuf::encode(&*read), &mut *kind.blank()).unwrap();
                assert!(json::to_value(&*read).is_object(), "{case}");
            }
        }
    });
}

#[test]
fn text_that_is_accepted_prints_as_text_that_means_the_same() {
    let pieces = [
        "a", "in", "notin", " ", "(", ")", ",", "!", "=", "<", "1", "0", ".", "e", "Ki", "m", "+", "-", "é", ": ",
        "\n", "&", "*",
    ];
    let random = &mut StdRng::seed_from_u64(1);
    for _ in 0..30_000 {
        let text: String = (0..random.random_range(1..7)).map(|_| *pieces.choose(random).unwrap()).collect();
        if let Ok(selector) = text.parse::<Selector>() {
            assert_eq!(selector.to_string().parse::<Selector>().unwrap().to_string(), selector.to_string(), "{text}");
        }
        if let Ok(quantity) = text.parse::<keelson_api::Quantity>() {
            assert_eq!(quantity.to_string().parse(), Ok(quantity), "{text}");
        }
        if let Ok(document) = yaml::body(text.as_bytes()) {
            assert_eq!(yaml::body(document.value.to_string().as_bytes()).unwrap().value, document.value, "{text}");
        }
    }
}
