//! A ControllerRevision holds a template, as the patch that `kubectl rollout undo` sends to bring it back.

use std::sync::Arc;

use keelson_api::apps::ControllerRevision;
use keelson_api::core::PodTemplateSpec;
use keelson_api::meta::ObjectMeta;
use keelson_api::{Message, RawJson};
use serde_json::json;

use super::Versioned;
use crate::pods::name_prefix;

/// With the hash, a name then fits in a label.
const MAX_NAME_PREFIX: usize = 52;

#[derive(Debug, PartialEq)]
pub enum Step {
    Keep(Arc<ControllerRevision>),
    /// An earlier template is back, and gets the next number.
    Renumber(ControllerRevision),
    Create(ControllerRevision),
}

/// Ten letters and digits that spell no word: FNV-1a of the template and the number of collisions so far.
pub fn hash(template: &PodTemplateSpec, collisions: Option<i32>) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let bytes = template.to_json().into_iter().chain(collisions.unwrap_or(0).to_le_bytes());
    let sum = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let base = ALPHABET.len() as u64;
    (0..10).map(|place| char::from(ALPHABET[(sum / base.pow(place) % base) as usize])).collect()
}

pub fn template_of(revision: &ControllerRevision) -> Option<PodTemplateSpec> {
    PodTemplateSpec::from_value(revision.data.to_value().pointer("/spec/template")?).ok()
}

/// kubectl and upstream's controllers compare these bytes with their own: sorted keys, and Go's escapes.
fn data(template: &PodTemplateSpec) -> RawJson {
    let mut template = template.to_value();
    template["$patch"] = json!("replace");
    let text = json!({"spec": {"template": template}}).to_string();
    let escape = |text: String, sign: char| text.replace(sign, &format!("\\u{:04x}", u32::from(sign)));
    RawJson("<>&\u{2028}\u{2029}".chars().fold(text, escape).into_bytes())
}

/// `revisions` are oldest first. Templates are compared and hashes are not, so upstream's revisions are recognised.
pub fn step<O: Versioned>(owner: &O, revisions: &[Arc<ControllerRevision>]) -> Step {
    let last = revisions.last().map_or(0, |last| last.revision);
    let (template, next) = (owner.template(), last.saturating_add(1));
    match revisions.iter().rfind(|revision| template_of(revision).as_ref() == Some(template)) {
        Some(same) if same.revision == last => Step::Keep(same.clone()),
        Some(same) => Step::Renumber(ControllerRevision { revision: next, ..ControllerRevision::clone(same) }),
        None => {
            let (of, hash) = (owner.metadata(), hash(template, owner.collisions()));
            let mut metadata = ObjectMeta {
                labels: template.metadata.labels.clone(),
                annotations: of.annotations.clone(),
                owner_references: vec![owner.controller_reference()],
                ..ObjectMeta::named(&of.namespace, &(name_prefix(&of.name, MAX_NAME_PREFIX) + &hash))
            };
            metadata.labels.insert(O::HASH_LABEL.to_owned(), hash);
            Step::Create(ControllerRevision { metadata, data: data(template), revision: next })
        }
    }
}

/// Whether the revision that holds the name we wanted can never be the owner's newest.
pub fn is_collision(owner: &impl Versioned, existing: &ControllerRevision) -> bool {
    let (metadata, template) = (&existing.metadata, owner.template());
    let out_of_reach = match metadata.controller() {
        Some(controller) => controller.uid != owner.metadata().uid,
        None => {
            let is_relabelled = template.metadata.labels.iter().any(|(key, value)| metadata.label(key) != Some(value));
            metadata.is_deleting() || is_relabelled
        }
    };
    out_of_reach || template_of(existing).as_ref() != Some(template)
}

/// The oldest of those that nothing uses, as far as they are more than `limit`.
pub fn expired(
    revisions: &[Arc<ControllerRevision>],
    limit: Option<i32>,
    is_used: impl Fn(&ControllerRevision) -> bool,
) -> Vec<Arc<ControllerRevision>> {
    let unused = revisions.iter().rev().filter(|revision| !is_used(revision) && !revision.metadata.is_deleting());
    unused.skip(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use keelson_api::apps::StatefulSet;

    use super::*;
    use crate::testing::parse;

    fn set(image: &str) -> Arc<StatefulSet> {
        let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"image": image}]}});
        parse(json!({"metadata": {"name": "db", "uid": "db"}, "spec": {"template": template}}))
    }

    fn history(images: &[&str]) -> Vec<Arc<ControllerRevision>> {
        images.iter().fold(Vec::new(), |mut all, image| {
            let Step::Create(revision) = step(&*set(image), &all) else { panic!("{image} is not new") };
            all.push(Arc::new(revision));
            all
        })
    }

    #[test]
    fn a_template_has_one_revision_whatever_its_name() {
        let mut all = history(&["a", "b"]);
        Arc::make_mut(&mut all[1]).metadata.name = "db-5d8f6c7b9".to_owned();
        assert_eq!(step(&*set("b"), &all), Step::Keep(all[1].clone()));
        assert_eq!(step(&*set("a"), &all), Step::Renumber(ControllerRevision { revision: 3, ..(*all[0]).clone() }));
        assert_eq!(["a", "b"].map(|image| is_collision(&*set(image), &all[0])), [false, true]);
    }

    #[test]
    fn the_data_has_the_bytes_that_kubectl_compares() {
        let expected = r#"{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"db"}},"spec":{"containers":[{"image":"a\u0026b","name":"","resources":{}}]}}}}"#;
        assert_eq!(String::from_utf8_lossy(&history(&["a&b"])[0].data.0), expected);
    }

    #[test]
    fn revisions_in_use_do_not_count_against_the_limit() {
        let all = history(&["a", "b", "c", "d"]);
        let numbers = |limit| {
            let expired = expired(&all, limit, |revision| [1, 4].contains(&revision.revision));
            Vec::from_iter(expired.iter().map(|revision| revision.revision))
        };
        assert_eq!([Some(0), Some(1), Some(-1), None].map(numbers), [vec![3, 2], vec![2], vec![], vec![]]);
    }
}
