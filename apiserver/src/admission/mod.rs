//! The admission chain: policy that needs more than the object itself. The order is upstream's.

mod classes;
mod escalation;
mod external;
mod limits;
mod namespace;
mod node;
mod pod;
mod pod_security;
pub mod quota;
mod service_account;
mod signing;
mod sizing;
mod volumes;

use keelson_api::authentication::UserInfo;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::DeleteOptions;
use keelson_api::{Object, ResourceType};
use keelson_kinds::downcast_mut;

pub use external::{admit_body, admit_connection};
pub use node::check_token;
pub use pod::Tolerance;

use crate::auth::Access;
use crate::cache::Derived;
use crate::http::Call;
use crate::rest::Objects;
use crate::server::Server;
use crate::status::{Error, Result, Subject};

pub struct Admission {
    tolerance: Tolerance,
    judges: Derived<external::Judges, 4>,
    turns: quota::Turns,
}

impl Admission {
    pub fn new(tolerance: Tolerance) -> Self {
        Self { tolerance, judges: Derived::default(), turns: quota::Turns::default() }
    }
}

/// Whether admission reads objects of this kind from the cache, so that whoever wrote one should wait until it is there.
pub fn is_steered_by(resource: &ResourceType) -> bool {
    matches!((resource.group, resource.plural), ("", "limitranges" | "namespaces") | (external::GROUP, _))
}

/// A change that is about to be made. A create has no `old`.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    call: &'a Call,
    server: &'a Server,
    user: &'a UserInfo,
    access: &'a Access,
    name: &'a str,
    dry_run: bool,
    /// Without them, no webhook or policy hears of it.
    objects: Option<&'a Objects>,
    old: Option<&'a dyn Object>,
}

impl<'a> Attempt<'a> {
    pub fn new(call: &'a Call, name: &'a str, dry_run: bool) -> Self {
        Self {
            call,
            server: &call.server,
            user: &call.user,
            access: &call.access,
            name,
            dry_run,
            objects: None,
            old: None,
        }
    }

    pub fn on(self, objects: &'a Objects, old: Option<&'a dyn Object>) -> Self {
        Self { objects: Some(objects), old, ..self }
    }

    fn refuse(&self, object: &dyn Object, why: impl std::fmt::Display) -> Error {
        let metadata = object.metadata();
        let name = if metadata.name.is_empty() { &metadata.generate_name } else { &metadata.name };
        Subject { group: &self.access.group, resource: &self.access.resource, name }.forbidden(why)
    }

    /// Runs before validation.
    pub async fn mutate(self, object: &mut Box<dyn Object>) -> Result<()> {
        self.mutate_built_in(&mut **object).await?;
        external::mutate(self, object).await
    }

    /// Runs again after a webhook has changed the object, so each step must be safe to repeat.
    async fn mutate_built_in(self, object: &mut dyn Object) -> Result<()> {
        if let Some(old) = self.old {
            classes::keep_priority(object, old);
            return Ok(());
        }
        namespace::check_open(self, object).await?;
        if let Some(pod) = downcast_mut::<Pod>(object) {
            limits::fill_in(&self.server.cache, pod);
            sizing::apply(&self.server.cache, pod);
            service_account::equip(self, pod).await?;
            classes::resolve(self, pod).await?;
            pod::tolerate_brief_outages(&mut pod.spec, self.server.admission.tolerance);
        }
        if let Some(node) = downcast_mut::<Node>(object) {
            node::taint_until_ready(node);
        }
        classes::choose_default(&self.server.cache, object);
        volumes::protect(object);
        signing::note_requester(self.user, object);
        Ok(())
    }

    /// Judges exactly what will be stored. Only the quota comes later, with the write itself.
    pub async fn validate(self, object: &dyn Object) -> Result<()> {
        limits::check(self, object).map_err(|why| self.refuse(object, why))?;
        service_account::check(self, object).await?;
        node::check_write(self, object).map_err(|why| self.refuse(object, why))?;
        pod_security::check(self, object).await?;
        classes::check_default(self, object)?;
        volumes::check_growth(self, object).map_err(|why| self.refuse(object, why))?;
        signing::check(self, object).await?;
        escalation::check(self, object).await?;
        external::validate(self, object).await
    }

    pub async fn validate_delete(self, object: &dyn Object, options: &DeleteOptions) -> Result<()> {
        let verdict = namespace::check_delete(object).and_then(|()| node::check_delete(self.user, object));
        verdict.map_err(|why| self.refuse(object, why))?;
        external::admit_delete(Attempt { old: Some(object), ..self }, options).await
    }
}
