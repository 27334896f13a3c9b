use futures::FutureExt;
use keelson_api::core::{Binding, ObjectReference, Pod};
use keelson_api::meta::{ObjectMeta, Status};
use keelson_client::{Api, Key};
use tokio::sync::Semaphore;

use crate::{Cluster, Context, Plugin, PodInfo, Reuse, Step};

/// Further bindings wait their turn.
const MAX_REQUESTS: usize = 32;

/// Binds through the pod's `binding` subresource.
pub struct DefaultBinder {
    pods: Api<Pod>,
    requests: Semaphore,
}

impl DefaultBinder {
    pub fn new(context: &Context) -> Self {
        Self { pods: context.client.api(), requests: Semaphore::new(MAX_REQUESTS) }
    }
}

impl Plugin for DefaultBinder {
    fn reuse<'a>(&'a self, _: &'a PodInfo, _: &'a Cluster) -> Reuse<'a> {
        Reuse::PerNode
    }

    fn bind<'a>(&'a self, pod: &'a PodInfo, node: &'a str) -> Option<Step<'a>> {
        let key = Key::of(&*pod.pod);
        let binding = Binding {
            // With the UID, a later pod of the same name is not bound in this one's stead.
            metadata: ObjectMeta { uid: pod.uid().to_owned(), ..ObjectMeta::named(&key.namespace, &key.name) },
            target: ObjectReference { kind: "Node".to_owned(), name: node.to_owned(), ..ObjectReference::default() },
        };
        let step = async move {
            let _turn = self.requests.acquire().await?;
            self.pods.create_subresource::<Status>(&key, "binding", &binding).await?;
            Ok(())
        };
        Some(step.boxed())
    }
}
