use futures::StreamExt;
use keelson_proto_etcd::etcdserverpb::{
    LeaseGrantRequest, LeaseGrantResponse, LeaseKeepAliveRequest, LeaseKeepAliveResponse, LeaseLeasesRequest,
    LeaseLeasesResponse, LeaseRevokeRequest, LeaseRevokeResponse, LeaseStatus, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse, lease_server,
};
use keelson_proto_peer::command::Kind;
use keelson_proto_peer::{Lease, LeaseTimeRequest};
use keelson_store_core::Refusal;
use tonic::{Request, Response, Streaming};

use super::{Answer, Answers, Etcd, dismissal, requires_leader};
use crate::status::refused;

/// In seconds, as in etcd.
const MAX_TTL: i64 = 9_000_000_000;

#[tonic::async_trait]
impl lease_server::Lease for Etcd {
    type LeaseKeepAliveStream = Answers<LeaseKeepAliveResponse>;

    async fn lease_grant(&self, request: Request<LeaseGrantRequest>) -> Answer<LeaseGrantResponse> {
        let LeaseGrantRequest { id, ttl } = request.into_inner();
        if ttl > MAX_TTL {
            return Err(refused(Refusal::LeaseTooLong));
        }
        let id = if id == 0 { rand::random_range(1..=i64::MAX) } else { id };
        // A shorter lease would not outlast an election.
        let ttl = ttl.max((self.0.tuning.election_timeout.as_secs_f64() * 1.5).ceil() as i64);
        let header = self.0.write(Kind::Grant(Lease { id, ttl })).await?.header;
        Ok(Response::new(LeaseGrantResponse { header, id, ttl, error: String::new() }))
    }

    async fn lease_revoke(&self, request: Request<LeaseRevokeRequest>) -> Answer<LeaseRevokeResponse> {
        let header = self.0.write(Kind::Revoke(request.into_inner().id)).await?.header;
        Ok(Response::new(LeaseRevokeResponse { header }))
    }

    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<LeaseKeepAliveRequest>>,
    ) -> Answer<Self::LeaseKeepAliveStream> {
        let requires_leader = requires_leader(&request);
        let start = (self.0.clone(), request.into_inner());
        let renewals = futures::stream::try_unfold(start, move |(member, mut requests)| async move {
            let request = tokio::select! {
                request = requests.message() => request?,
                status = dismissal(&member, requires_leader) => return Err(status),
            };
            let Some(LeaseKeepAliveRequest { id }) = request else { return Ok(None) };
            let ttl = member.lease_time(LeaseTimeRequest { id, renew: true }).await?.granted;
            Ok(Some((LeaseKeepAliveResponse { header: member.current_header(), id, ttl }, (member, requests))))
        });
        Ok(Response::new(renewals.boxed()))
    }

    async fn lease_time_to_live(&self, request: Request<LeaseTimeToLiveRequest>) -> Answer<LeaseTimeToLiveResponse> {
        let LeaseTimeToLiveRequest { id, keys } = request.into_inner();
        let time = self.0.lease_time(LeaseTimeRequest { id, renew: false }).await?;
        let exists = time.granted > 0;
        let keys = if keys && exists {
            self.0.catch_up().await?;
            self.0.state.read().await.lease_keys(id)
        } else {
            Vec::new()
        };
        let (header, ttl) = (self.0.current_header(), if exists { time.left } else { -1 });
        Ok(Response::new(LeaseTimeToLiveResponse { header, id, ttl, granted_ttl: time.granted, keys }))
    }

    async fn lease_leases(&self, _: Request<LeaseLeasesRequest>) -> Answer<LeaseLeasesResponse> {
        self.0.catch_up().await?;
        let leases = self.0.state.read().await.leases().map(|(id, _)| LeaseStatus { id }).collect();
        Ok(Response::new(LeaseLeasesResponse { header: self.0.current_header(), leases }))
    }
}
