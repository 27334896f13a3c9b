//! Dynamic resource allocation.

use std::sync::Arc;

use crate::Kind;

pub(crate) fn kinds() -> Vec<Arc<dyn Kind>> {
    vec![]
}
