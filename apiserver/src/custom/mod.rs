//! The kinds that definitions add while the server runs.

mod lens;
mod webhook;

use std::sync::Arc;

use keelson_api::apiextensions::{CustomResourceDefinition, WebhookConversion};
use keelson_custom::{Version, has_condition};
use tokio_util::sync::CancellationToken;

pub use lens::Lens;

use crate::cache::{Cache, Entry, Shelf};
use crate::rest::Source;

/// A stored definition.
pub struct Definition {
    pub revision: i64,
    /// Without its schemas, which can be very large.
    pub outline: CustomResourceDefinition,
    /// `None` until it is established.
    kinds: Option<Arc<Kinds>>,
}

/// What one generation of a definition serves.
struct Kinds {
    name: String,
    uid: String,
    shelf: Arc<Shelf>,
    versions: Vec<Arc<Version>>,
    webhook: Option<WebhookConversion>,
    retired: CancellationToken,
}

impl Definition {
    /// Keeps as much of `earlier` as still holds, and so its compiled schemas and its watches.
    pub fn read(entry: &Entry, earlier: Option<&Arc<Self>>, cache: &Cache) -> Arc<Self> {
        if let Some(same) = earlier.filter(|earlier| earlier.revision == entry.revision) {
            return same.clone();
        }
        let whole: CustomResourceDefinition = entry.owned();
        let kinds = Kinds::new(&whole, cache).map(|fresh| {
            let kept = earlier.filter(|earlier| earlier.outline.status.accepted_names == whole.status.accepted_names);
            kept.and_then(|earlier| earlier.kinds.clone())
                .filter(|kept| kept.is_like(&fresh))
                .unwrap_or_else(|| fresh.into())
        });
        let mut outline = whole;
        outline.spec.versions.iter_mut().for_each(|version| version.schema = None);
        outline.metadata.annotations.retain(|key, _| !key.starts_with("kubectl."));
        Arc::new(Self { revision: entry.revision, outline, kinds })
    }

    /// Ends the watches on kinds that its successor does not serve as they were.
    pub fn retire_unless_in(&self, successor: Option<&Arc<Self>>) {
        let next = successor.and_then(|successor| successor.kinds.as_ref());
        if let Some(kinds) = self.kinds.as_ref().filter(|kinds| next.is_none_or(|next| !Arc::ptr_eq(kinds, next))) {
            kinds.retired.cancel();
        }
    }

    pub fn served(&self) -> impl Iterator<Item = Source> {
        self.sources(|version| version.is_served)
    }

    /// Whether or not that version is served.
    pub fn stored(&self) -> Option<Source> {
        self.sources(|version| version.is_storage).next()
    }

    fn sources(&self, is_wanted: fn(&Version) -> bool) -> impl Iterator<Item = Source> {
        self.kinds.iter().flat_map(move |kinds| {
            kinds.versions.iter().filter(move |version| is_wanted(version)).map(|version| Source {
                shelf: kinds.shelf.clone(),
                kind: version.clone(),
                lens: Some(Lens::new(kinds.clone(), version.clone())),
            })
        })
    }
}

impl Kinds {
    fn new(definition: &CustomResourceDefinition, cache: &Cache) -> Option<Self> {
        let CustomResourceDefinition { metadata, spec, status } = definition;
        let folder = format!("{}/{}", spec.group, status.accepted_names.plural);
        (has_condition(definition, "Established") && !cache.has_folder(&folder)).then(|| Self {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            shelf: cache.custom_shelf(&folder),
            versions: spec.versions.iter().map(|version| Version::new(definition, version).into()).collect(),
            webhook: spec.conversion.as_ref().and_then(|conversion| conversion.webhook.as_deref().cloned()),
            retired: CancellationToken::new(),
        })
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.uid, &self.webhook, &self.versions) == (&other.uid, &other.webhook, &other.versions)
    }
}
