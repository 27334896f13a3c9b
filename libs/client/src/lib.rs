//! What a program needs to work against a Kubernetes API server, keelson's or upstream's.
//!
//! A [`Client`] sends requests, an [`Api`] has the verbs of one resource, a [`Cache`] mirrors a resource through a
//! watch, a [`Queue`] hands keys to workers, a [`Recorder`] writes Events and an [`Election`] picks one leader.
//!
//! Invariants:
//! - A write that may have been applied is never sent again: [`Error::may_have_applied`] tells the caller.
//! - Once the lead may have passed to another, the client of an [`Election`] writes only to a server that enforces the
//!   fence, and so refuses the write if it has.
//! - A cache only moves forward, and a failed list is never taken for an empty one.
//! - No two workers hold the same key, and a key that is added while it is held is handed out again.
//! - Background work ends when its last handle is dropped.
//!
//! ```no_run
//! # use keelson_api::core::Pod;
//! # use keelson_client::{Cache, Client, Config, Error, Key, Query, Queue};
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(Config::from_kubeconfig("kubeconfig".as_ref())?, "example")?;
//! let pods = Cache::start(client.api::<Pod>(), Query::all().field("spec.nodeName", "node-1"));
//! pods.synced().await;
//!
//! let queue = Queue::<Key>::new();
//! let _subscription = pods.feed(&queue, |pod| Some(Key::of(pod)));
//! let reconcile = async |key: Key| {
//!     println!("{key} exists: {}", pods.get(&key).is_some());
//!     Ok::<_, Error>(None)
//! };
//! queue.work(4, &reconcile).await;
//! # Ok(()) }
//! ```

mod api;
mod backoff;
mod cache;
mod client;
mod config;
mod credential;
mod discovery;
mod election;
mod error;
mod events;
mod key;
mod queue;
mod request;
mod transport;
mod watch;

pub use api::{Api, ApiResource, Patch, Query, delete_exactly, delete_unchanged};
pub use backoff::Backoff;
pub use cache::{Cache, Caches, Change, Index, Subscription};
pub use client::Client;
pub use config::{ClientFlags, Config, ConfigError, Server, Token};
pub use discovery::{Discovery, Served};
pub use election::{Election, ElectionFlags};
pub use error::{Error, Result, ResultExt};
pub use events::Recorder;
pub use key::Key;
pub use queue::Queue;
pub use request::Request;
pub use watch::{Watch, WatchEvent};
