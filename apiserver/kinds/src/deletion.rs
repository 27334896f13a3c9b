//! What a delete does to an object of any kind, and when the object then goes.

use jiff::SignedDuration;
use keelson_api::meta::{DeleteOptions, ObjectMeta};
use keelson_api::{Object, Time};

use crate::Kind;

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

/// The precondition that does not hold.
pub fn unmet(options: &DeleteOptions, actual: &ObjectMeta) -> Option<String> {
    let wanted = options.preconditions.as_ref()?;
    let both =
        [("UID", &wanted.uid, &actual.uid), ("ResourceVersion", &wanted.resource_version, &actual.resource_version)];
    both.into_iter().find_map(|(what, wanted, actual)| {
        let wanted = wanted.as_ref().filter(|wanted| *wanted != actual)?;
        Some(format!("the {what} in the precondition ({wanted}) does not match the {what} in record ({actual})"))
    })
}

/// The object as a delete leaves it.
pub fn mark(kind: &dyn Kind, old: &dyn Object, options: &DeleteOptions, now: Time) -> Box<dyn Object> {
    let requested = options.grace_period_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let mut object = kind.copy(old);
    let metadata = object.metadata_mut();
    choose_finalizer(metadata, options, kind.info().orphans_by_default);
    // A second delete can only bring the end nearer.
    let (began, grace) = match (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds.unwrap_or(0)) {
        (Some(due), before) => (later(due, -before), requested.unwrap_or(before).min(before)),
        (None, _) => (now, kind.grace_period(old, requested).unwrap_or(0).min(i32::MAX.into())),
    };
    if !metadata.is_deleting() && metadata.generation > 0 {
        metadata.generation = metadata.generation.saturating_add(1);
    }
    (metadata.deletion_timestamp, metadata.deletion_grace_period_seconds) = (Some(later(began, grace)), Some(grace));
    kind.begin_deletion(&mut *object);
    object
}

/// An object whose deletion is due goes with its last finalizer.
pub fn is_over(kind: &dyn Kind, object: &dyn Object) -> bool {
    let metadata = object.metadata();
    metadata.is_deleting() && metadata.deletion_grace_period_seconds.unwrap_or(0) == 0 && !kind.is_held(object)
}

fn later(time: Time, seconds: i64) -> Time {
    time.timestamp().checked_add(SignedDuration::from_secs(seconds)).map_or(time, Time::from)
}

/// The finalizer tells the garbage collector what becomes of the dependents.
fn choose_finalizer(metadata: &mut ObjectMeta, options: &DeleteOptions, orphans_by_default: bool) {
    let wanted = match (options.propagation_policy.as_deref(), options.orphan_dependents) {
        (None, None) if orphans_by_default && !metadata.is_deleting() && !metadata.has_finalizer(FOREGROUND) => {
            Some(ORPHAN)
        }
        (None, None) => return,
        (Some("Orphan"), _) | (_, Some(true)) => Some(ORPHAN),
        (Some("Foreground"), _) => Some(FOREGROUND),
        _ => None,
    };
    metadata.finalizers.retain(|held| Some(held.as_str()) == wanted || ![ORPHAN, FOREGROUND].contains(&held.as_str()));
    if let Some(missing) = wanted.filter(|wanted| !metadata.has_finalizer(wanted)) {
        metadata.finalizers.push(missing.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::core::Pod;
    use keelson_api::{Message, Resource};
    use serde_json::{Value, json};

    use super::*;

    /// Deletes a running pod with each of the options in turn, ten seconds apart.
    fn after(deletes: &[Value]) -> Option<(i64, Vec<String>)> {
        let kind = crate::stored().into_iter().find(|kind| kind.resource() == Pod::TYPE).unwrap();
        let pod = Pod::from_value(&json!({"spec": {"nodeName": "a", "terminationGracePeriodSeconds": 30}})).unwrap();
        let mut object: Box<dyn Object> = Box::new(pod);
        for (options, turn) in deletes.iter().zip(0..) {
            let (options, now) = (DeleteOptions::from_value(options).unwrap(), later(Time::default(), turn * 10));
            object = Some(mark(&*kind, &*object, &options, now)).filter(|marked| !is_over(&*kind, &**marked))?;
        }
        let due = object.metadata().deletion_timestamp.unwrap().timestamp();
        Some((due.duration_since(Time::default().timestamp()).as_secs(), object.metadata().finalizers.clone()))
    }

    #[test]
    fn a_grace_period_only_shrinks_and_finalizers_outlast_it() {
        let grace = |seconds: i64| json!({"gracePeriodSeconds": seconds});
        let policy = |name: &str| json!({"propagationPolicy": name});
        for (deletes, expected) in [
            (vec![json!({})], Some((30, vec![]))),
            (vec![grace(-5)], Some((1, vec![]))),
            (vec![json!({}), grace(60)], Some((30, vec![]))),
            (vec![json!({}), grace(20)], Some((20, vec![]))),
            (vec![json!({}), grace(0)], None),
            (vec![policy("Foreground"), grace(0)], Some((0, vec![FOREGROUND.to_owned()]))),
            (vec![policy("Foreground"), policy("Orphan")], Some((30, vec![ORPHAN.to_owned()]))),
            (vec![policy("Orphan"), grace(0), policy("Background")], None),
        ] {
            assert_eq!(after(&deletes), expected, "{deletes:?}");
        }
    }
}
