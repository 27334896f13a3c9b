//! Leases for objects that expire. Many share one, since each lease is a write of its own.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelson_proto_etcd::etcdserverpb::LeaseGrantRequest;
use keelson_proto_etcd::etcdserverpb::lease_client::LeaseClient;
use parking_lot::Mutex;

use super::Members;
use crate::status::Result;

/// A lease is reused for this part of the lifetime, which its keys may then outlast.
const SLACK: u32 = 60;
/// A lease's keys go in one transaction, which this keeps small.
const MAX_KEYS: usize = 1000;

#[derive(Default)]
pub struct Leases(Mutex<HashMap<Duration, Shared>>);

struct Shared {
    id: i64,
    granted: Instant,
    keys: usize,
}

impl Leases {
    /// A lease with at least `lifetime` to run. 0 stands for none.
    pub async fn lasting(&self, lifetime: Option<Duration>, members: &Members) -> Result<i64> {
        let Some(lifetime) = lifetime else { return Ok(0) };
        if let Some(lease) = self.0.lock().get_mut(&lifetime)
            && lease.granted.elapsed() < lifetime / SLACK
            && lease.keys < MAX_KEYS
        {
            lease.keys += 1;
            return Ok(lease.id);
        }
        let (granted, request) =
            (Instant::now(), LeaseGrantRequest { ttl: (lifetime + lifetime / SLACK).as_secs() as i64, id: 0 });
        let id =
            members.call(|channel| async move { LeaseClient::new(channel).lease_grant(request).await }).await?.value.id;
        self.0.lock().insert(lifetime, Shared { id, granted, keys: 1 });
        Ok(id)
    }

    /// After a failed write, since a store that was restored no longer knows them.
    pub fn forget(&self) {
        self.0.lock().clear();
    }
}
