//! The caches that feed an engine. They outlive a term, so that a standby is ready to lead.

use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, join_all};
use keelson_api::Resource;
use keelson_api::core::{Node, Pod};
use keelson_api::storage::StorageClass;
use keelson_client::{Cache, Change, Client, Query, Subscription};

use super::Term;
use crate::Surrounding;
use crate::cluster::{self, for_each_surrounding};

pub struct View {
    pub pods: Cache<Pod>,
    /// The pods come last, so that they meet all else.
    feeds: Vec<Box<dyn Feed>>,
    /// Storage classes. The role `system:kube-scheduler` alone cannot read them, and a late one only delays its claims.
    never_awaited: Vec<Box<dyn Feed>>,
}

trait Feed: Send + Sync {
    fn synced(&self) -> BoxFuture<'_, ()>;
    fn catch_up(&self) -> BoxFuture<'_, ()>;
    fn subscribe(&self, term: Arc<Term>) -> Subscription;
}

/// Takes an object, and whether it still exists.
type Handler<K> = fn(&Term, &Arc<K>, bool);

impl<K: Resource> Feed for (Cache<K>, Handler<K>) {
    fn synced(&self) -> BoxFuture<'_, ()> {
        self.0.synced().boxed()
    }

    fn catch_up(&self) -> BoxFuture<'_, ()> {
        self.0.catch_up().boxed()
    }

    fn subscribe(&self, term: Arc<Term>) -> Subscription {
        let handle = self.1;
        self.0.subscribe(move |change| match change {
            Change::Added(new) | Change::Modified { new, .. } => handle(&term, new, true),
            Change::Deleted(old) => handle(&term, old, false),
        })
    }
}

fn surrounding<K: Surrounding>(client: &Client) -> Box<dyn Feed> {
    let record: Handler<K> = |term, object, exists| term.edit(|engine| engine.record(&**object, exists));
    Box::new((Cache::start_trimmed(client.api(), Query::all(), K::trim), record))
}

impl View {
    pub fn new(client: &Client) -> Self {
        let unfinished = Query::all().field_not("status.phase", "Succeeded").field_not("status.phase", "Failed");
        let pods = Cache::start_trimmed(client.api(), unfinished, cluster::pod::trim);
        let nodes = Cache::start_trimmed(client.api(), Query::all(), cluster::node::trim);
        let (mut feeds, mut never_awaited) = (Vec::new(), Vec::new());
        for_each_surrounding!(K => {
            let list = if K::TYPE.kind == StorageClass::TYPE.kind { &mut never_awaited } else { &mut feeds };
            list.push(surrounding::<K>(client));
        });
        feeds.push(Box::new((nodes, Term::node_changed as Handler<Node>)));
        feeds.push(Box::new((pods.clone(), Term::pod_changed as Handler<Pod>)));
        Self { pods, feeds, never_awaited }
    }

    pub async fn synced(&self) {
        join_all(self.feeds.iter().map(|feed| feed.synced())).await;
    }

    pub async fn catch_up(&self) {
        join_all(self.feeds.iter().map(|feed| feed.catch_up())).await;
    }

    pub(super) fn subscribe(&self, term: &Arc<Term>) -> Vec<Subscription> {
        self.never_awaited.iter().chain(&self.feeds).map(|feed| feed.subscribe(term.clone())).collect()
    }
}
