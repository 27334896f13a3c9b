//! The kinds that say where traffic goes, but for Services.

use std::sync::Arc;

use crate::Kind;

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![]
}
