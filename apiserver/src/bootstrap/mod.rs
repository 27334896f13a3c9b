//! What a cluster holds from the start: the system's namespaces and priorities, and the default roles.

pub mod roles;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use keelson_api::core::Namespace;
use keelson_api::meta::ObjectMeta;
use keelson_api::rbac::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use keelson_api::scheduling::PriorityClass;
use keelson_api::{Object, Time};
use keelson_kinds::{Kind, Part, downcast, downcast_mut};

use crate::rest::{Edit, Plan, Target, amend, change, stamp_new};
use crate::server::Server;
use crate::status::Result;
use crate::upkeep;

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];
const AT_ONCE: usize = 32;
const PAUSE: Duration = Duration::from_millis(200);

/// Returns once all of it is in the store and the cache.
pub async fn run(server: &Server) {
    server.cache.loaded().await;
    while let Err(error) = restore_all(server).await {
        tracing::warn!(%error, "cannot create the cluster's first objects yet");
        tokio::time::sleep(PAUSE).await;
    }
}

async fn restore_all(server: &Server) -> Result<()> {
    let namespace = |name| Box::new(Namespace { metadata: ObjectMeta::named("", name), ..Namespace::default() }) as _;
    for objects in [NAMESPACES.map(namespace).into(), roles::objects()] {
        stream::iter(objects).map(Ok).try_for_each_concurrent(AT_ONCE, |object| restore(server, object)).await?;
    }
    for (name, value) in keelson_kinds::SYSTEM_PRIORITIES {
        let description = "For the pods without which a cluster or a node cannot work.".to_owned();
        let class = PriorityClass { value, description, ..PriorityClass::default() };
        amend(server, "", name, |held| held.or(Some(class.clone()))).await?;
    }
    upkeep::prepare(server).await?;
    server.cache.catch_up(&server.store).await
}

async fn restore(server: &Server, mut default: Box<dyn Object>) -> Result<()> {
    let shelf = server.cache.shelf_of(&*default);
    shelf.kind.fill_defaults(&mut *default);
    let ObjectMeta { namespace, name, .. } = default.metadata();
    let edit = Restore { kind: &*shelf.kind, default: &*default };
    change(server, Target { source: &shelf.into(), namespace, name, dry_run: false, fence: None }, &edit)
        .await
        .map(drop)
}

/// Creates what is missing, and gives back rules and subjects that were taken away. Additions stay.
struct Restore<'a> {
    kind: &'a dyn Kind,
    default: &'a dyn Object,
}

impl Edit for Restore<'_> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        let mut object = self.kind.copy(old.unwrap_or(self.default));
        if old.is_none() {
            stamp_new(object.metadata_mut(), Time::now());
            self.kind.prepare(&mut *object, None, Part::Main);
        } else if object.metadata().annotations.get(roles::AUTOUPDATE).is_none_or(|wanted| wanted != "false") {
            macro_rules! complete {
                ($($kind:ident.$list:ident),*) => {$(
                    if let (Some(held), Some(default)) = (downcast_mut::<$kind>(&mut *object), downcast::<$kind>(self.default)) {
                        let missing: Vec<_> = default.$list.iter().filter(|item| !held.$list.contains(item)).cloned().collect();
                        held.$list.extend(missing);
                    }
                )*};
            }
            complete!(Role.rules, ClusterRole.rules, RoleBinding.subjects, ClusterRoleBinding.subjects);
        }
        Ok(Plan::Put(object))
    }
}
