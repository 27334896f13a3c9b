//! The names of built-in kinds last as long as the program. These functions make a custom kind's names do so too.
//!
//! Each distinct value is kept once, however often its definition is changed or made anew.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::LazyLock;

use keelson_api::ResourceType;
use parking_lot::Mutex;

type Pool<T> = LazyLock<Mutex<HashSet<&'static T>>>;

fn keep<T: Eq + Hash + ?Sized>(pool: &Pool<T>, value: Box<T>) -> &'static T {
    let mut pool = pool.lock();
    pool.get(&*value).copied().unwrap_or_else(|| {
        let kept = &*Box::leak(value);
        pool.insert(kept);
        kept
    })
}

pub fn text(text: &str) -> &'static str {
    static POOL: Pool<str> = LazyLock::new(Mutex::default);
    keep(&POOL, text.into())
}

pub fn texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> &'static [&'static str] {
    static POOL: Pool<[&str]> = LazyLock::new(Mutex::default);
    keep(&POOL, texts.into_iter().map(|one| text(one.as_ref())).collect())
}

pub fn resource(resource: ResourceType) -> &'static ResourceType {
    static POOL: Pool<ResourceType> = LazyLock::new(Mutex::default);
    keep(&POOL, resource.into())
}
