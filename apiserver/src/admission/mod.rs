//! The admission chain: policy that needs more than the object itself.

mod classes;
mod escalation;
mod namespace;
mod node;
mod pod;
mod service_account;
mod signing;
mod unenforced;
mod volumes;

use keelson_api::Object;
use keelson_api::authentication::UserInfo;
use keelson_api::core::{Node, Pod};
use keelson_kinds::downcast_mut;

pub use node::check_token;
pub use pod::Tolerance;
pub use unenforced::warning;

use crate::auth::Access;
use crate::server::Server;
use crate::status::{Error, Result, Subject};

/// A change that is about to be made. A create has no `old`.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub server: &'a Server,
    pub user: &'a UserInfo,
    pub access: &'a Access,
    pub old: Option<&'a dyn Object>,
}

impl Attempt<'_> {
    fn refuse(&self, object: &dyn Object, why: impl std::fmt::Display) -> Error {
        let metadata = object.metadata();
        let name = if metadata.name.is_empty() { &metadata.generate_name } else { &metadata.name };
        Subject { group: &self.access.group, resource: &self.access.resource, name }.forbidden(why)
    }

    /// Runs before validation.
    pub async fn mutate(self, object: &mut dyn Object) -> Result<()> {
        if let Some(old) = self.old {
            classes::keep_priority(object, old);
            return Ok(());
        }
        namespace::check_open(self, object).await?;
        if let Some(pod) = downcast_mut::<Pod>(object) {
            service_account::equip(self, pod).await?;
            classes::resolve(self, pod).await?;
            pod::tolerate_brief_outages(&mut pod.spec, self.server.tolerance);
        }
        if let Some(node) = downcast_mut::<Node>(object) {
            node::taint_until_ready(node);
        }
        classes::choose_default(&self.server.cache, object);
        volumes::protect(object);
        signing::note_requester(self.user, object);
        Ok(())
    }

    /// Runs last, so that it judges exactly what will be stored.
    pub async fn validate(self, object: &dyn Object) -> Result<()> {
        node::check_write(self, object).map_err(|why| self.refuse(object, why))?;
        classes::check_default(self, object)?;
        volumes::check_growth(self, object).map_err(|why| self.refuse(object, why))?;
        signing::check(self, object).await?;
        escalation::check(self, object).await
    }

    pub fn validate_delete(self, object: &dyn Object) -> Result<()> {
        let verdict = namespace::check_delete(object).and_then(|()| node::check_delete(self.user, object));
        verdict.map_err(|why| self.refuse(object, why))
    }
}
