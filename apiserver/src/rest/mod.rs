//! The verbs, each written once for all kinds.

mod amend;
mod change;
mod delete;
mod fence;
mod list;
mod options;
mod ownership;
mod patch;
mod present;
mod source;
mod watch;
mod write;

use std::sync::Arc;

use axum::response::Response;
use http::StatusCode;
use keelson_api::Object;
use keelson_kinds::{Kind, Part, View};

pub use amend::amend;
pub use change::{Edit, Plan, Target, change};
pub use delete::{Delete, check_options};
pub use options::dry_run;
pub use patch::patch_types;
pub use present::Presenter;
pub use source::Source;
pub use write::{generate_name, stamp_new};

use crate::cache::Filter;
use crate::http::Call;
use crate::status::{Error, Result, Subject};

/// The objects of one shelf, in the form in which one endpoint serves them.
#[derive(Clone)]
pub struct Objects {
    pub source: Source,
    /// The view's kind if there is a view, and otherwise the source's.
    pub kind: Arc<dyn Kind>,
    pub view: Option<Arc<dyn View>>,
    pub part: Part,
}

impl From<Source> for Objects {
    fn from(source: Source) -> Self {
        Self { kind: source.kind.clone(), source, view: None, part: Part::Main }
    }
}

impl Objects {
    pub fn show(&self, stored: &dyn Object) -> Box<dyn Object> {
        self.view.as_ref().map_or_else(|| self.kind.copy(stored), |view| view.show(stored))
    }

    /// The inverse of [`Self::show`].
    pub fn absorb(&self, shown: Box<dyn Object>, stored: Option<&dyn Object>) -> Box<dyn Object> {
        let (Some(view), kind) = (&self.view, &self.source.kind) else { return shown };
        view.absorb(shown, stored.map_or_else(|| kind.blank(), |stored| kind.copy(stored)))
    }
}

/// One call, and the objects that it is about.
#[derive(Clone, Copy)]
struct Request<'a> {
    call: &'a Call,
    objects: &'a Objects,
    /// Empty for a kind of the whole cluster, and for all namespaces.
    namespace: &'a str,
    name: &'a str,
}

pub async fn serve(call: &Call, objects: &Objects) -> Result<Response> {
    let namespace = if objects.source.kind.resource().namespaced { call.access.namespace.as_str() } else { "" };
    let request = Request { call, objects, namespace, name: &call.access.name };
    // Before any change, so that a request whose answer cannot be given has no effect.
    let presenter = Presenter::negotiate(call, objects)?;
    objects
        .kind
        .info()
        .deprecation
        .or(objects.source.kind.info().deprecation)
        .into_iter()
        .for_each(|text| call.warn(text.to_owned()));
    match call.access.verb.as_str() {
        "get" => get(request, &presenter).await,
        "list" => list::list(request, &presenter).await,
        "watch" => watch::watch(request, presenter).await,
        "create" => write::create(request, &presenter).await,
        "update" => write::update(request, &presenter).await,
        "patch" => write::patch(request, &presenter).await,
        "delete" => delete::delete(request, &presenter).await,
        "deletecollection" => delete::delete_collection(request, &presenter).await,
        _ => Err(Error::method_not_allowed()),
    }
}

async fn get(request: Request<'_>, presenter: &Presenter) -> Result<Response> {
    let (server, source @ Source { shelf, .. }) = (&request.call.server, &request.objects.source);
    let found = match options::version(&request.call.query).map_err(Error::unexplained)? {
        None => server.read(shelf, request.namespace, request.name).await?,
        Some(oldest) => server.cache.reach(oldest).await.map(|()| shelf.get(request.namespace, request.name))?,
    };
    let entry = found.ok_or_else(|| request.subject().not_found())?;
    Ok(presenter.reply(StatusCode::OK, &*source.show_one(server, entry).await?))
}

impl<'a> Request<'a> {
    fn subject(self) -> Subject<'a> {
        Subject { group: &self.call.access.group, resource: &self.call.access.resource, name: self.name }
    }

    fn target(self, dry_run: bool) -> Target<'a> {
        let Self { call, objects, namespace, name } = self;
        Target { source: &objects.source, namespace, name, dry_run, fence: call.fence.as_ref() }
    }

    /// One filter for stored objects, and one for those that a lens has shown.
    fn filters(self) -> Result<(Filter, Filter)> {
        let (query, Objects { source, view, .. }) = (&self.call.query, self.objects);
        let (labels, fields) = (query.text("labelSelector"), query.text("fieldSelector"));
        let mut filter = Filter::parse(&*source.kind, labels, fields, |field| {
            view.as_ref().map_or(field, |view| view.stored_field(field))
        })?;
        let late = if source.lens.is_some() { filter.take_own() } else { Filter::default() };
        Ok((filter, late))
    }
}
