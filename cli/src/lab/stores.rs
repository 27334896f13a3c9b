//! A lab's store members.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use keelson_proto_etcd::etcdserverpb::{Member, StatusResponse};

use crate::lab::inspect::Inspector;
use crate::lab::layout::{Host, STORE_PEER_PORT};

/// More than a member takes to give up on a request.
const CHANGE_LIMIT: Duration = Duration::from_secs(10);
/// Pings find a member that has gone silent long before this.
const BACKUP_LIMIT: Duration = Duration::from_hours(24);

impl Inspector<'_> {
    pub fn store_status(&self, host: Host) -> Result<StatusResponse> {
        self.run(async { self.connect_to_store(host).await?.status().await })
    }

    pub fn save_backup(&self, host: Host, file: &File) -> Result<usize> {
        self.run_for(BACKUP_LIMIT, async { self.connect_to_store(host).await?.save_backup(file).await })
    }

    /// What the cluster, asked through `via`, has in a host's place.
    pub fn member_at(&self, host: Host, via: Host) -> Result<Option<Member>> {
        self.run_for(CHANGE_LIMIT, async { self.connect_to_store(via).await?.peer(&self.peer_url(host)).await })
    }

    pub fn remove_member(&self, host: Host, via: Host) -> Result<()> {
        self.run_for(CHANGE_LIMIT, async { self.connect_to_store(via).await?.remove_peer(&self.peer_url(host)).await })
    }

    pub fn add_member(&self, host: Host, via: Host) -> Result<()> {
        self.run_for(CHANGE_LIMIT, async { self.connect_to_store(via).await?.add_peer(&self.peer_url(host)).await })
    }

    fn peer_url(&self, host: Host) -> String {
        self.lab.layout.url(host, STORE_PEER_PORT)
    }
}
