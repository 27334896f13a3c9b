//! A store member, through the etcd API.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_process::Connector;
use keelson_proto_etcd::etcdserverpb::cluster_client::ClusterClient;
use keelson_proto_etcd::etcdserverpb::maintenance_client::MaintenanceClient;
use keelson_proto_etcd::etcdserverpb::{
    self, MemberAddRequest, MemberListRequest, MemberRemoveRequest, SnapshotRequest, StatusRequest, StatusResponse,
};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use tonic::transport::{Channel, Endpoint};

const PING_AFTER: Duration = Duration::from_secs(3);

pub struct Member(Channel);

impl Member {
    pub async fn connect(connector: &Connector, address: SocketAddr) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?.http2_keep_alive_interval(PING_AFTER);
        Ok(Self(endpoint.connect_timeout(PING_AFTER).connect_with_connector(connector.clone()).await?))
    }

    pub async fn status(&self) -> Result<StatusResponse> {
        Ok(MaintenanceClient::new(self.0.clone()).status(StatusRequest {}).await?.into_inner())
    }

    /// Writes its backup to a file, and returns the length.
    pub async fn save_backup(&self, mut file: &File) -> Result<usize> {
        let mut pieces = MaintenanceClient::new(self.0.clone()).snapshot(SnapshotRequest {}).await?.into_inner();
        // The stream ends with the checksum of all before it.
        let (mut checksum, mut tail, mut length) = (Context::new(&SHA256), Vec::new(), 0);
        while let Some(piece) = pieces.message().await? {
            file.write_all(&piece.blob)?;
            length += piece.blob.len();
            tail.extend_from_slice(&piece.blob);
            checksum.update(tail.drain(..tail.len().saturating_sub(SHA256_OUTPUT_LEN)).as_slice());
        }
        ensure!(checksum.finish().as_ref() == tail, "what the store sent does not match its checksum");
        file.sync_all()?;
        Ok(length)
    }

    /// Whom its cluster has at a peer URL.
    pub async fn peer(&self, url: &str) -> Result<Option<etcdserverpb::Member>> {
        let members = self.cluster().member_list(MemberListRequest { linearizable: true }).await.map_err(plain)?;
        Ok(members.into_inner().members.into_iter().find(|member| member.peer_ur_ls.iter().any(|it| it == url)))
    }

    /// It is safe to repeat.
    pub async fn remove_peer(&self, url: &str) -> Result<()> {
        let Some(etcdserverpb::Member { id, .. }) = self.peer(url).await? else { return Ok(()) };
        self.cluster().member_remove(MemberRemoveRequest { id }).await.map(drop).map_err(plain)
    }

    /// It is safe to repeat.
    pub async fn add_peer(&self, url: &str) -> Result<()> {
        if self.peer(url).await?.is_some() {
            return Ok(());
        }
        let request = MemberAddRequest { peer_ur_ls: vec![url.to_owned()], is_learner: false };
        self.cluster().member_add(request).await.map(drop).map_err(plain)
    }

    fn cluster(&self) -> ClusterClient<Channel> {
        ClusterClient::new(self.0.clone())
    }
}

fn plain(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}
