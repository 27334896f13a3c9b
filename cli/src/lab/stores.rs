//! A lab's store members, through the etcd API.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_proto_etcd::etcdserverpb::cluster_client::ClusterClient;
use keelson_proto_etcd::etcdserverpb::maintenance_client::MaintenanceClient;
use keelson_proto_etcd::etcdserverpb::{
    Member, MemberAddRequest, MemberListRequest, MemberRemoveRequest, SnapshotRequest, StatusRequest, StatusResponse,
};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use crate::lab::inspect::Inspector;
use crate::lab::layout::{Host, STORE_PEER_PORT};

/// More than a member takes to give up on a request.
const CHANGE_LIMIT: Duration = Duration::from_secs(10);
/// Pings find a member that has gone silent long before this.
const BACKUP_LIMIT: Duration = Duration::from_hours(24);

impl Inspector<'_> {
    pub fn store_status(&self, host: Host) -> Result<StatusResponse> {
        self.run(async {
            let mut member = MaintenanceClient::new(self.connect_to_store(host).await?);
            Ok(member.status(StatusRequest {}).await?.into_inner())
        })
    }

    /// Writes a member's backup to a file, and returns its length.
    pub fn save_backup(&self, host: Host, mut file: &File) -> Result<usize> {
        self.run_for(BACKUP_LIMIT, async {
            let mut member = MaintenanceClient::new(self.connect_to_store(host).await?);
            let mut pieces = member.snapshot(SnapshotRequest {}).await?.into_inner();
            // The stream ends with the checksum of all before it.
            let (mut checksum, mut tail, mut length) = (Context::new(&SHA256), Vec::new(), 0);
            while let Some(piece) = pieces.message().await? {
                file.write_all(&piece.blob)?;
                length += piece.blob.len();
                tail.extend_from_slice(&piece.blob);
                checksum.update(tail.drain(..tail.len().saturating_sub(SHA256_OUTPUT_LEN)).as_slice());
            }
            ensure!(checksum.finish().as_ref() == tail, "what {host} sent does not match its checksum");
            file.sync_all()?;
            Ok(length)
        })
    }

    /// What the cluster, asked through `via`, has in a host's place.
    pub fn member_at(&self, host: Host, via: Host) -> Result<Option<Member>> {
        let url = self.lab.layout.url(host, STORE_PEER_PORT);
        self.run_for(CHANGE_LIMIT, async {
            let mut cluster = ClusterClient::new(self.connect_to_store(via).await?);
            let members = cluster.member_list(MemberListRequest { linearizable: true }).await.map_err(plain)?;
            Ok(members.into_inner().members.into_iter().find(|member| member.peer_ur_ls.contains(&url)))
        })
    }

    /// It is safe to repeat.
    pub fn remove_member(&self, host: Host, via: Host) -> Result<()> {
        let Some(Member { id, .. }) = self.member_at(host, via)? else { return Ok(()) };
        self.run_for(CHANGE_LIMIT, async {
            let mut cluster = ClusterClient::new(self.connect_to_store(via).await?);
            cluster.member_remove(MemberRemoveRequest { id }).await.map(drop).map_err(plain)
        })
    }

    /// It is safe to repeat.
    pub fn add_member(&self, host: Host, via: Host) -> Result<()> {
        if self.member_at(host, via)?.is_some() {
            return Ok(());
        }
        let peer_ur_ls = vec![self.lab.layout.url(host, STORE_PEER_PORT)];
        self.run_for(CHANGE_LIMIT, async {
            let mut cluster = ClusterClient::new(self.connect_to_store(via).await?);
            cluster.member_add(MemberAddRequest { peer_ur_ls, is_learner: false }).await.map(drop).map_err(plain)
        })
    }
}

fn plain(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}
