//! Where a kind's objects are kept, and how they get from their stored form to the kind's.

use std::sync::Arc;

use keelson_kinds::Kind;

use crate::cache::{Entry, Shelf};
use crate::custom::Lens;
use crate::server::Server;
use crate::status::Result;

#[derive(Clone)]
pub struct Source {
    pub shelf: Arc<Shelf>,
    /// Its rules judge every write.
    pub kind: Arc<dyn Kind>,
    /// Only a custom kind has one.
    pub lens: Option<Lens>,
}

impl From<&Arc<Shelf>> for Source {
    fn from(shelf: &Arc<Shelf>) -> Self {
        Self { shelf: shelf.clone(), kind: shelf.kind.clone(), lens: None }
    }
}

impl Source {
    pub async fn show(&self, server: &Server, entries: Vec<Arc<Entry>>) -> Result<Vec<Arc<Entry>>> {
        match &self.lens {
            Some(lens) => lens.show(server, entries).await,
            None => Ok(entries),
        }
    }

    pub async fn show_one(&self, server: &Server, entry: Arc<Entry>) -> Result<Arc<Entry>> {
        match &self.lens {
            Some(lens) => Ok(lens.show(server, vec![entry]).await?.remove(0)),
            None => Ok(entry),
        }
    }
}
