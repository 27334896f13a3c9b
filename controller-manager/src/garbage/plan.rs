//! What becomes of an object, given its owners and its dependents.

use keelson_api::meta::{ObjectMeta, OwnerReference};

pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
    Present,
    /// It is being deleted in the foreground, and waits for its dependents to go.
    Waiting,
    Gone,
}

impl OwnerState {
    /// `found` is the object that has the owner's name. A namesake keeps nothing alive.
    pub fn of(reference: &OwnerReference, found: Option<&ObjectMeta>) -> Self {
        match found.filter(|found| found.uid == reference.uid) {
            None => Self::Gone,
            Some(owner) if is_waiting(owner) => Self::Waiting,
            Some(_) => Self::Present,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    SetOwners(Vec<OwnerReference>),
    Delete { propagation: &'static str },
}

pub fn is_waiting(object: &ObjectMeta) -> bool {
    object.is_deleting() && object.has_finalizer(FOREGROUND) && !object.has_finalizer(ORPHAN)
}

/// Whether `dependent` holds up the foreground deletion of the owner with this UID.
pub fn blocks(dependent: &ObjectMeta, uid: &str) -> bool {
    dependent.owner_references.iter().any(|owner| owner.uid == uid && owner.block_owner_deletion == Some(true))
}

/// `owners` has the state of each of the object's references, in their order.
pub fn plan(object: &ObjectMeta, owners: &[OwnerState], dependents: &[&ObjectMeta]) -> Option<Action> {
    let references = object.owner_references.iter().cloned();
    if owners.iter().all(|owner| *owner == OwnerState::Present) {
        return None;
    }
    if owners.contains(&OwnerState::Present) {
        let present = references.zip(owners).filter(|(_, state)| **state == OwnerState::Present);
        return Some(Action::SetOwners(present.map(|(reference, _)| reference).collect()));
    }
    if owners.contains(&OwnerState::Waiting) && !dependents.is_empty() {
        // A dependent that already waits may be waiting for us, in a cycle. We stop blocking, so that it cannot last.
        let blocking = object.owner_references.iter().any(|owner| owner.block_owner_deletion == Some(true));
        if blocking && dependents.iter().any(|dependent| is_waiting(dependent)) {
            let unblocked = references.map(|owner| OwnerReference { block_owner_deletion: Some(false), ..owner });
            return Some(Action::SetOwners(unblocked.collect()));
        }
        return Some(Action::Delete { propagation: "Foreground" });
    }
    let asked =
        [(ORPHAN, "Orphan"), (FOREGROUND, "Foreground")].into_iter().find(|(name, _)| object.has_finalizer(name));
    Some(Action::Delete { propagation: asked.map_or("Background", |(_, propagation)| propagation) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::OwnerState::{Gone, Present, Waiting};
    use super::*;
    use crate::testing::{at, parse};

    fn owned_by(uids: &[&str], block: bool) -> ObjectMeta {
        let owner =
            |uid: &&str| OwnerReference { uid: (*uid).into(), block_owner_deletion: Some(block), ..Default::default() };
        ObjectMeta { owner_references: uids.iter().map(owner).collect(), ..ObjectMeta::default() }
    }

    #[test]
    fn an_object_goes_with_its_last_owner() {
        let (child, plain) = (owned_by(&["a", "b"], true), ObjectMeta::default());
        let waiting = parse(json!({"deletionTimestamp": at(1).to_string(), "finalizers": [FOREGROUND]}));
        let delete = |propagation| Some(Action::Delete { propagation });
        let keep = |uids, block| Some(Action::SetOwners(owned_by(uids, block).owner_references));
        for (owners, dependents, expected) in [
            ([Present, Present], vec![], None),
            ([Gone, Present], vec![], keep(&["b"], true)),
            ([Present, Waiting], vec![], keep(&["a"], true)),
            ([Gone, Gone], vec![&plain], delete("Background")),
            ([Gone, Waiting], vec![], delete("Background")),
            ([Gone, Waiting], vec![&plain], delete("Foreground")),
            ([Gone, Waiting], vec![&waiting], keep(&["a", "b"], false)),
        ] {
            assert_eq!(plan(&child, &owners, &dependents), expected, "{owners:?}");
        }
        assert_eq!(plan(&owned_by(&["a"], false), &[Waiting], &[&waiting]), delete("Foreground"));
        assert_eq!(
            plan(&ObjectMeta { finalizers: vec![ORPHAN.into()], ..child }, &[Gone, Gone], &[]),
            delete("Orphan")
        );
        assert_eq!(plan(&plain, &[], &[]), None);
    }

    #[test]
    fn an_owner_is_known_by_its_uid() {
        let reference = &owned_by(&["a"], true).owner_references[0];
        let state = |found| OwnerState::of(reference, Some(&parse(found)));
        assert_eq!([state(json!({"uid": "a"})), state(json!({"uid": "b"}))], [Present, Gone]);
        let dying = |finalizer| json!({"uid": "a", "deletionTimestamp": at(1).to_string(), "finalizers": [finalizer]});
        assert_eq!([state(dying(FOREGROUND)), state(dying(ORPHAN))], [Waiting, Present]);
    }
}
