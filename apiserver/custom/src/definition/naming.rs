//! Within a group, each name belongs to the definition that had it first.

use keelson_api::Time;
use keelson_api::apiextensions::{CustomResourceDefinition, CustomResourceDefinitionNames};

use super::{APPROVAL, has_condition, is_protected, set_condition};

/// Accepts each name that none of the group's `others` holds, and establishes a definition that has all of its own.
pub fn settle_names(definition: &mut CustomResourceDefinition, others: &[&CustomResourceDefinitionNames], now: Time) {
    let resources = others.iter().flat_map(|held| [&held.plural, &held.singular].into_iter().chain(&held.short_names));
    let kinds = others.iter().flat_map(|held| [&held.kind, &held.list_kind]);
    let (resources, kinds): (Vec<_>, Vec<_>) = (resources.collect(), kinds.collect());

    let (wanted, accepted, mut conflict) = (&definition.spec.names, &mut definition.status.accepted_names, None);
    for (reason, name, held, taken) in [
        ("PluralConflict", &wanted.plural, &mut accepted.plural, &resources),
        ("SingularConflict", &wanted.singular, &mut accepted.singular, &resources),
        ("KindConflict", &wanted.kind, &mut accepted.kind, &kinds),
        ("ListKindConflict", &wanted.list_kind, &mut accepted.list_kind, &kinds),
    ] {
        if name != held && taken.contains(&name) {
            conflict = Some((reason, name.clone()));
        } else {
            held.clone_from(name);
        }
    }
    match wanted.short_names.iter().find(|name| !accepted.short_names.contains(name) && resources.contains(name)) {
        Some(name) => _ = conflict.get_or_insert(("ShortNamesConflict", name.clone())),
        None => accepted.short_names.clone_from(&wanted.short_names),
    }
    accepted.categories.clone_from(&wanted.categories);

    let mut set = |holds, words| set_condition(definition, holds, words, now);
    let in_use = conflict.as_ref().map(|(reason, name)| (*reason, format!("{name:?} is already in use")));
    match &in_use {
        None => set(true, ["NamesAccepted", "NoConflicts", "no conflicts found"]),
        Some((reason, message)) => set(false, ["NamesAccepted", reason, message]),
    }
    if conflict.is_none() {
        set(true, ["Established", "InitialNamesAccepted", "the initial names have been accepted"]);
    } else if !has_condition(definition, "Established") {
        set_condition(definition, false, ["Established", "NotAccepted", "not all names are accepted"], now);
    }
    if is_protected(&definition.spec.group) {
        let approval = definition.metadata.annotations.get(APPROVAL).cloned().unwrap_or_default();
        let is_approved = approval.contains("://") && !approval.starts_with("unapproved");
        let reason = if is_approved { "ApprovedAnnotation" } else { "UnapprovedAnnotation" };
        set_condition(definition, is_approved, ["KubernetesAPIApprovalPolicyConformant", reason, &approval], now);
    }
}
