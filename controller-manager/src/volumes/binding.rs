//! The next step that binds a claim, or lets a volume go.
//!
//! A binding is four writes. The first, the volume's `claimRef`, decides it, and the others follow from that.

use std::sync::Arc;

use keelson_api::core::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::StorageClass;
use keelson_api::volume::{BIND_COMPLETED, BOUND_BY_CONTROLLER, PROVISIONED_BY, PROVISIONER, SELECTED_NODE, best_for};

use crate::notice::Notice;

/// Provisioners of long standing read only this one.
const OLD_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";

#[derive(Debug, PartialEq)]
pub enum Write {
    Claim(PersistentVolumeClaim),
    ClaimStatus(PersistentVolumeClaim),
    Volume(PersistentVolume),
    VolumeStatus(PersistentVolume),
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub write: Option<Write>,
    pub notice: Option<Notice>,
}

impl From<Write> for Step {
    fn from(write: Write) -> Self {
        Self { write: Some(write), notice: None }
    }
}

impl From<Notice> for Step {
    fn from(notice: Notice) -> Self {
        Self { write: None, notice: Some(notice) }
    }
}

/// `volumes` has the one that the claim names, or else all that it might get.
pub fn for_claim(
    claim: &PersistentVolumeClaim,
    volumes: &[Arc<PersistentVolume>],
    classes: &[Arc<StorageClass>],
) -> Step {
    let name = &claim.spec.volume_name;
    let named = volumes.iter().find(|volume| volume.metadata.name == *name);
    let was_bound = claim.metadata.annotations.contains_key(BIND_COMPLETED);
    match named {
        Some(volume) if volume.is_held_for(claim) => bind(claim, volume),
        Some(volume) if volume.spec.claim_ref.is_none() => match volume.mismatch(claim).filter(|_| !was_bound) {
            Some(why) => Notice::warning("VolumeMismatch", format!("Cannot bind to the volume {name}: {why}")).into(),
            None => bind(claim, volume),
        },
        Some(_) if was_bound => lose(claim, "ClaimMisbound", format!("The volume {name} has passed to another claim")),
        Some(_) => Notice::warning("FailedBinding", format!("The volume {name} is bound to another claim")).into(),
        None if was_bound => lose(claim, "ClaimLost", format!("The volume {name} is gone, and its data with it")),
        None if name.is_empty() => find(claim, volumes, classes),
        None => Notice::normal("FailedBinding", format!("Waiting for the volume {name} to be made")).into(),
    }
}

fn find(claim: &PersistentVolumeClaim, volumes: &[Arc<PersistentVolume>], classes: &[Arc<StorageClass>]) -> Step {
    let class = classes.iter().find(|class| class.metadata.name == claim.class());
    let waits = class.is_some_and(|class| class.waits_for_consumer());
    let may_choose = !waits && !claim.metadata.is_deleting();
    if let Some(volume) = best_for(claim, volumes.iter().map(|it| &**it).filter(|it| may_choose || !it.is_free())) {
        return bind(claim, volume);
    }
    let default = classes.iter().filter(|class| class.is_default()).max_by_key(|it| it.metadata.creation_timestamp);
    let mut changed = claim.clone();
    let notice = match (class, default.filter(|_| claim.lacks_class())) {
        _ if claim.metadata.is_deleting() => return Step::default(),
        (_, Some(default)) => {
            changed.spec.storage_class_name = Some(default.metadata.name.clone());
            return Write::Claim(changed).into();
        }
        _ if waits && claim.metadata.annotation(SELECTED_NODE).is_none() => {
            Notice::normal("WaitForFirstConsumer", "waiting for first consumer to be created before binding")
        }
        (None, _) if claim.class().is_empty() => {
            Notice::normal("FailedBinding", "No volume suits this claim, and it has no storage class to make one")
        }
        (None, _) => Notice::warning("ProvisioningFailed", format!("There is no storage class {}", claim.class())),
        (Some(class), _) if !class.provisions() => Notice::warning(
            "ProvisioningFailed",
            format!("No volume suits this claim, and the provisioner {} makes none", class.provisioner),
        ),
        (Some(class), _) => {
            let marks = [PROVISIONER, OLD_PROVISIONER].map(|key| (key.to_owned(), class.provisioner.clone()));
            changed.metadata.annotations.extend(marks);
            if changed != *claim {
                return Write::Claim(changed).into();
            }
            Notice::normal("ExternalProvisioning", format!("Waiting for {} to make a volume", class.provisioner))
        }
    };
    notice.into()
}

fn bind(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Step {
    if volume.spec.claim_ref.as_ref().is_none_or(|held| held.uid.is_empty()) {
        let mut volume = volume.clone();
        volume.hold_for(claim);
        return Write::Volume(volume).into();
    }
    if volume.status.phase != "Bound" {
        return phase(volume, "Bound", "");
    }
    let mut bound = claim.clone();
    if !claim.is_bound() {
        let marks =
            [BIND_COMPLETED].into_iter().chain(claim.spec.volume_name.is_empty().then_some(BOUND_BY_CONTROLLER));
        bound.metadata.annotations.extend(marks.map(|mark| (mark.to_owned(), "yes".to_owned())));
        bound.spec.volume_name.clone_from(&volume.metadata.name);
        return Write::Claim(bound).into();
    }
    bound.status.access_modes.clone_from(&volume.spec.access_modes);
    // Later the size is for the resizer and the node to tell.
    if claim.status.phase != "Bound" {
        (bound.status.phase, bound.status.capacity) = ("Bound".to_owned(), volume.spec.capacity.clone());
        bound.status.current_volume_attributes_class_name.clone_from(&volume.spec.volume_attributes_class_name);
    }
    Step { write: (bound != *claim).then_some(Write::ClaimStatus(bound)), notice: None }
}

fn lose(claim: &PersistentVolumeClaim, reason: &str, message: String) -> Step {
    if claim.status.phase == "Lost" {
        return Step::default();
    }
    let mut lost = claim.clone();
    (lost.status.phase, lost.status.access_modes, lost.status.capacity) = ("Lost".to_owned(), vec![], [].into());
    Step { write: Some(Write::ClaimStatus(lost)), notice: Some(Notice::warning(reason, message)) }
}

/// `claim` is whichever has the name in the volume's `claimRef`. Erasing is left to the volume's provisioner.
pub fn for_volume(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> Step {
    if volume.spec.claim_ref.as_ref().is_none_or(|held| held.uid.is_empty()) {
        return phase(volume, "Available", "");
    }
    let policy = volume.spec.persistent_volume_reclaim_policy.as_str();
    let will_be_erased = policy == "Delete" && volume.metadata.annotation(PROVISIONED_BY).is_some();
    match claim.filter(|claim| volume.is_held_for(claim)).map(|claim| &claim.spec.volume_name) {
        Some(chosen) if chosen.is_empty() || *chosen == volume.metadata.name => Step::default(),
        Some(_) if !will_be_erased => {
            let mut freed = volume.clone();
            match freed.metadata.annotations.remove(BOUND_BY_CONTROLLER) {
                Some(_) => freed.spec.claim_ref = None,
                None => freed.spec.claim_ref.iter_mut().for_each(|held| held.uid.clear()),
            }
            Write::Volume(freed).into()
        }
        _ if policy == "Retain" || will_be_erased => phase(volume, "Released", ""),
        _ => {
            let message =
                format!("The reclaim policy is {policy}, but no provisioner erases this volume: its data stays");
            let step = phase(volume, "Failed", &message);
            Step { notice: step.write.as_ref().map(|_| Notice::warning("VolumeFailedDelete", message)), ..step }
        }
    }
}

fn phase(volume: &PersistentVolume, phase: &str, message: &str) -> Step {
    let mut changed = volume.clone();
    (changed.status.phase, changed.status.message) = (phase.to_owned(), message.to_owned());
    Step { write: (volume.status.phase != phase).then_some(Write::VolumeStatus(changed)), notice: None }
}
