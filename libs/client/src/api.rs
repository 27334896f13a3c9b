//! The verbs of one resource.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use keelson_api::meta::{DeleteOptions, ObjectMeta, PartialObjectMetadata, Preconditions};
use keelson_api::reflect::Struct;
use keelson_api::wire::{self, List};
use keelson_api::{Message, Object, ResourceType, Selector};
use serde_json::Value;

use crate::{Client, Key, Request, Result, Watch};

const PAGE_SIZE: usize = 500;

const METADATA: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
    application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
    application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// A resource that may be known only at run time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl From<&ResourceType> for ApiResource {
    fn from(known: &ResourceType) -> Self {
        let [group, version, kind, plural] = [known.group, known.version, known.kind, known.plural].map(str::to_owned);
        Self { group, version, kind, plural, namespaced: known.namespaced }
    }
}

impl fmt::Display for ApiResource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}

/// Which objects of a resource are meant.
#[derive(Clone, Debug, Default)]
pub struct Query {
    namespace: Option<String>,
    labels: String,
    fields: Vec<String>,
}

impl Query {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..Self::default() }
    }

    /// One object. RBAC allows this to whoever may list or watch that name.
    pub fn only(key: &Key) -> Self {
        Self::namespace(&key.namespace).field("metadata.name", &key.name)
    }

    pub fn labels(self, selector: &Selector) -> Self {
        Self { labels: selector.to_string(), ..self }
    }

    pub fn field(self, path: &str, value: &str) -> Self {
        self.term(path, "=", value)
    }

    pub fn field_not(self, path: &str, value: &str) -> Self {
        self.term(path, "!=", value)
    }

    fn term(mut self, path: &str, sign: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields.push(format!("{path}{sign}{value}"));
        self
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Patch {
    Json(Value),
    Merge(Value),
    Strategic(Value),
    /// Server-side apply, which takes the fields from any other manager.
    Apply {
        manager: &'static str,
        object: Value,
    },
}

/// Options that delete this object and no later one of its name.
pub fn delete_exactly(metadata: &ObjectMeta) -> DeleteOptions {
    let preconditions = Preconditions { uid: Some(metadata.uid.clone()), resource_version: None };
    DeleteOptions { preconditions: Some(Box::new(preconditions)), ..DeleteOptions::default() }
}

/// Options that delete this object only if it has not changed since.
pub fn delete_unchanged(metadata: &ObjectMeta) -> DeleteOptions {
    let mut options = delete_exactly(metadata);
    options.preconditions.get_or_insert_default().resource_version = Some(metadata.resource_version.clone());
    options
}

/// Made by [`Client::api`] or [`Client::metadata`]. Reads are consistent: they see every write acknowledged before.
#[derive(Clone)]
pub struct Api<K> {
    client: Client,
    resource: Arc<ApiResource>,
    timeout: Option<Duration>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Object + Message> Api<K> {
    pub(crate) fn new(client: Client, resource: ApiResource) -> Self {
        Self { client, resource: Arc::new(resource), timeout: None, kind: PhantomData }
    }

    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    /// Gives up on a server after this long, instead of 30 seconds.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub async fn get(&self, key: &Key) -> Result<K> {
        self.call(self.named(Method::GET, key)).await
    }

    /// Reads such as `scale`, whatever form this `Api` gives the object itself.
    pub async fn get_subresource<M: Message>(&self, key: &Key, subresource: &str) -> Result<M> {
        self.call(self.named(Method::GET, key).segment(subresource).accept(wire::JSON)).await
    }

    pub async fn list(&self, query: &Query) -> Result<List<K>> {
        self.list_with(query, |_| {}).await
    }

    /// Passes each item through `trim` as its page arrives.
    pub(crate) async fn list_with(&self, query: &Query, trim: impl Fn(&mut K)) -> Result<List<K>> {
        let mut all = List { metadata: Default::default(), items: Vec::new() };
        loop {
            let request = Self::accepting(self.selected(Method::GET, query), METADATA_LIST);
            let request = request.query("limit", PAGE_SIZE).query("continue", &all.metadata.r#continue);
            let mut page = wire::decode_list(&self.client.send(&request).await?)?;
            page.items.iter_mut().for_each(&trim);
            all.items.append(&mut page.items);
            all.metadata = page.metadata;
            if all.metadata.r#continue.is_empty() {
                return Ok(all);
            }
        }
    }

    /// The changes after `resource_version`, with bookmarks, until the server ends the watch.
    pub async fn watch(&self, query: &Query, resource_version: &str) -> Result<Watch<K>> {
        let request = self.selected(Method::GET, query).query("watch", true).query("allowWatchBookmarks", true);
        Watch::open(&self.client, request.query("resourceVersion", resource_version)).await
    }

    pub async fn create(&self, object: &K) -> Result<K> {
        self.call(self.collection(Method::POST, Some(&object.metadata().namespace)).object(object)).await
    }

    /// Creates the object, unless there is one of its name.
    pub async fn ensure(&self, object: &K) -> Result<()> {
        match self.create(object).await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    }

    /// Gives what [`create`](Self::create) would, and stores nothing.
    pub async fn rehearse_create(&self, object: &K) -> Result<K> {
        let request = self.collection(Method::POST, Some(&object.metadata().namespace));
        self.call(request.query("dryRun", "All").object(object)).await
    }

    pub async fn update(&self, object: &K) -> Result<K> {
        self.call(self.named(Method::PUT, &Key::of(object)).object(object)).await
    }

    pub async fn update_status(&self, object: &K) -> Result<K> {
        self.update_subresource("status", object).await
    }

    pub async fn update_subresource(&self, subresource: &str, object: &K) -> Result<K> {
        self.call(self.named(Method::PUT, &Key::of(object)).segment(subresource).object(object)).await
    }

    /// Posts to such as a pod's `binding`, which answers with a `Status`, or a service account's `token`.
    pub async fn create_subresource<M: Message>(&self, key: &Key, subresource: &str, body: &dyn Struct) -> Result<M> {
        self.call(self.named(Method::POST, key).segment(subresource).object(body)).await
    }

    pub async fn patch(&self, key: &Key, patch: &Patch) -> Result<K> {
        self.call(patching(self.named(Method::PATCH, key), patch)).await
    }

    pub async fn patch_status(&self, key: &Key, patch: &Patch) -> Result<K> {
        self.patch_subresource(key, "status", patch).await
    }

    pub async fn patch_subresource(&self, key: &Key, subresource: &str, patch: &Patch) -> Result<K> {
        self.call(patching(self.named(Method::PATCH, key).segment(subresource), patch)).await
    }

    /// Success means that the object is gone, or marked for deletion.
    pub async fn delete(&self, key: &Key, options: &DeleteOptions) -> Result<()> {
        self.client.send(&self.named(Method::DELETE, key).body(wire::JSON, deleting(options))).await.map(drop)
    }

    pub async fn delete_collection(&self, query: &Query, options: &DeleteOptions) -> Result<()> {
        let request = Self::accepting(self.selected(Method::DELETE, query), METADATA_LIST);
        self.client.send(&request.body(wire::JSON, deleting(options))).await.map(drop)
    }

    /// The start of a request about one object, for what has no verb here, such as a pod's `log`.
    pub fn named(&self, method: Method, key: &Key) -> Request {
        self.collection(method, Some(&key.namespace)).segment(&key.name)
    }

    fn selected(&self, method: Method, query: &Query) -> Request {
        let request = self.collection(method, query.namespace.as_deref());
        request.query("labelSelector", &query.labels).query("fieldSelector", query.fields.join(","))
    }

    fn collection(&self, method: Method, namespace: Option<&str>) -> Request {
        let ApiResource { group, version, plural, namespaced, .. } = &*self.resource;
        let mut request = match group.as_str() {
            "" => Request::new(method, "/api").segment(version),
            _ => Request::new(method, "/apis").segment(group).segment(version),
        };
        if let Some(namespace) = namespace.filter(|_| *namespaced) {
            request = request.segment("namespaces").segment(namespace);
        }
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        Self::accepting(request.segment(plural), METADATA)
    }

    fn accepting(request: Request, for_metadata: &'static str) -> Request {
        if TypeId::of::<K>() == TypeId::of::<PartialObjectMetadata>() { request.accept(for_metadata) } else { request }
    }

    async fn call<M: Message>(&self, request: Request) -> Result<M> {
        Ok(wire::decode(&self.client.send(&request).await?)?)
    }
}

fn patching(request: Request, patch: &Patch) -> Request {
    match patch {
        Patch::Json(steps) => request.body("application/json-patch+json", steps.to_string()),
        Patch::Merge(changes) => request.body("application/merge-patch+json", changes.to_string()),
        Patch::Strategic(changes) => request.body("application/strategic-merge-patch+json", changes.to_string()),
        Patch::Apply { manager, object } => {
            let request = request.query("fieldManager", manager).query("force", true);
            request.body("application/apply-patch+yaml", object.to_string())
        }
    }
}

/// JSON without a version is the one form of the options that every group reads, custom ones too.
fn deleting(options: &DeleteOptions) -> String {
    let mut fields = options.to_value();
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
    }
    fields.to_string()
}
