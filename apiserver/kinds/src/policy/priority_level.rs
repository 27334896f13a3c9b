//! PriorityLevelConfigurations: a share of the API server's concurrency, and the queues in front of it.

use jiff::Timestamp;
use keelson_api::flowcontrol::{
    LimitResponse, LimitedPriorityLevelConfiguration as Limited, PriorityLevelConfiguration as Level,
    PriorityLevelConfigurationSpec as Spec, QueuingConfiguration,
};
use serde_json::Value;

use super::flow_schema::validate_condition_types;
use crate::table::{AGE, Column, NAME, age, cells};
use crate::{At, Info, Part, Strategy, metadata};

const MAX_QUEUES: i64 = 10_000_000;
/// A flow's hand of queues is dealt from a hash of this many bits.
const HASH_BITS: f64 = 60.0;

pub(crate) struct PriorityLevels;

impl Strategy for PriorityLevels {
    type Object = Level;
    const INFO: Info = Info { parts: &[Part::Status], has_generation: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[
        NAME,
        Column::text("Type", "Limited or Exempt."),
        Column::text("NominalConcurrencyShares", "Its share of the server."),
        Column::text("Queues", "The number of its queues."),
        Column::text("HandSize", "How many of them one flow may use."),
        Column::text("QueueLengthLimit", "How many requests may wait in each."),
        AGE,
    ];

    fn fill_defaults(Level { spec, .. }: &mut Level) {
        if let Some(exempt) = &mut spec.exempt {
            exempt.nominal_concurrency_shares.get_or_insert(0);
            exempt.lendable_percent.get_or_insert(0);
        }
        let Some(limited) = &mut spec.limited else { return };
        limited.nominal_concurrency_shares.get_or_insert(30);
        limited.lendable_percent.get_or_insert(0);
        if let Some(QueuingConfiguration { queues, hand_size, queue_length_limit }) =
            limited.limit_response.queuing.as_deref_mut()
        {
            let numbers = [(queues, 64), (hand_size, 8), (queue_length_limit, 50)];
            numbers.into_iter().filter(|(number, _)| **number == 0).for_each(|(number, default)| *number = default);
        }
    }

    fn prepare_create(level: &mut Level) {
        level.status.conditions.clear();
    }

    fn prepare_update(level: &mut Level, old: &Level, part: Part) {
        if part == Part::Status {
            level.spec = old.spec.clone();
            metadata::keep(&mut level.metadata, &old.metadata);
        } else {
            level.status = old.status.clone();
        }
    }

    fn is_new_generation(level: &Level, old: &Level) -> bool {
        level.spec != old.spec
    }

    fn validate(Level { metadata, spec, .. }: &Level, at: At<'_>) {
        let at = at.field("spec");
        if (metadata.name == "exempt") != (spec.r#type == "Exempt") {
            at.field("type").invalid(&spec.r#type, "the level named exempt is Exempt, and no other");
        }
        if departs_from_fixed(&metadata.name, spec) {
            at.invalid(&metadata.name, "the level of this name has a fixed spec");
        }
        match spec.r#type.as_str() {
            "Exempt" => {
                spec.limited.iter().for_each(|_| at.field("limited").forbidden("the type is Exempt"));
                let Some(exempt) = &spec.exempt else { return };
                validate_shares(exempt.nominal_concurrency_shares, exempt.lendable_percent, at.field("exempt"));
            }
            "Limited" => {
                spec.exempt.iter().for_each(|_| at.field("exempt").forbidden("the type is Limited"));
                let Some(limited) = &spec.limited else { return at.field("limited").required("the type is Limited") };
                validate_limited(limited, at.field("limited"));
            }
            other => at.field("type").one_of(other, &["Exempt", "Limited"]),
        }
    }

    fn validate_status(level: &Level, _old: &Level, at: At<'_>) {
        validate_condition_types(level.status.conditions.iter().map(|condition| &*condition.r#type), at);
    }

    fn row(Level { metadata, spec, .. }: &Level, now: Timestamp) -> Vec<Value> {
        let number = |number: Option<i32>| number.map_or("<none>".into(), Value::from);
        let queuing = spec.limited.as_ref().and_then(|limited| limited.limit_response.queuing.as_ref());
        cells![
            metadata.name,
            spec.r#type,
            number(spec.limited.as_ref().and_then(|limited| limited.nominal_concurrency_shares)),
            number(queuing.map(|queuing| queuing.queues)),
            number(queuing.map(|queuing| queuing.hand_size)),
            number(queuing.map(|queuing| queuing.queue_length_limit)),
            age(metadata.creation_timestamp, now),
        ]
    }
}

/// The levels of the two fixed schemas are fixed too, but for the shares of the exempt one.
fn departs_from_fixed(name: &str, spec: &Spec) -> bool {
    let last_resort = Limited {
        nominal_concurrency_shares: Some(5),
        lendable_percent: Some(0),
        borrowing_limit_percent: None,
        limit_response: LimitResponse { r#type: "Reject".to_owned(), queuing: None },
    };
    match name {
        "exempt" => spec.r#type != "Exempt" || spec.limited.is_some(),
        "catch-all" => {
            *spec != Spec { r#type: "Limited".to_owned(), limited: Some(Box::new(last_resort)), exempt: None }
        }
        _ => false,
    }
}

fn validate_shares(shares: Option<i32>, lendable: Option<i32>, at: At<'_>) {
    at.field("nominalConcurrencyShares").not_negative(shares.unwrap_or(0));
    at.field("lendablePercent").within(lendable.unwrap_or(0), 0, 100);
}

fn validate_limited(limited: &Limited, at: At<'_>) {
    validate_shares(limited.nominal_concurrency_shares, limited.lendable_percent, at);
    at.field("borrowingLimitPercent").not_negative(limited.borrowing_limit_percent.unwrap_or(0));
    let at = at.field("limitResponse");
    match (limited.limit_response.r#type.as_str(), &limited.limit_response.queuing) {
        ("Queue", Some(queuing)) => validate_queuing(queuing, at.field("queuing")),
        ("Queue", None) => at.field("queuing").required("the type is Queue"),
        ("Reject", Some(_)) => at.field("queuing").forbidden("the type is Reject"),
        (other, _) => at.field("type").one_of(other, &["Queue", "Reject"]),
    }
}

fn validate_queuing(queuing: &QueuingConfiguration, at: At<'_>) {
    at.field("queueLengthLimit").within(queuing.queue_length_limit, 1, i32::MAX.into());
    at.field("queues").within(queuing.queues, 1, MAX_QUEUES);
    at.field("handSize").within(queuing.hand_size, 1, queuing.queues.into());
    if f64::from(queuing.queues).log2() * f64::from(queuing.hand_size) > HASH_BITS {
        at.field("handSize").invalid(queuing.hand_size, "is too large for this many queues");
    }
}
