use keelson_proto_etcd::etcdserverpb::cluster_server::Cluster;
use keelson_proto_etcd::etcdserverpb::{
    Member, MemberAddRequest, MemberAddResponse, MemberListRequest, MemberListResponse, MemberPromoteRequest,
    MemberPromoteResponse, MemberRemoveRequest, MemberRemoveResponse, MemberUpdateRequest, MemberUpdateResponse,
};
use keelson_proto_peer::member_change::Kind;
use keelson_proto_peer::{Empty, MemberChange, Membership, Seat};
use tonic::{Request, Response, Status};

use super::{Answer, Etcd};
use crate::status::failed;
use crate::url::Url;

impl Etcd {
    async fn change(&self, member: u64, kind: Kind) -> Result<Vec<Member>, Status> {
        let membership = self.0.change_members(MemberChange { member, kind: Some(kind) }).await?;
        Ok(self.members(membership).await)
    }

    /// A member that has never started has no name yet.
    async fn members(&self, Membership { voters, seats }: Membership) -> Vec<Member> {
        let store = self.0.state.read().await;
        let member = |(id, seat): (u64, Seat)| {
            let profile = store.profiles().iter().find(|profile| profile.member == id).cloned().unwrap_or_default();
            let is_learner = !voters.iter().any(|set| set.members.contains(&id));
            Member {
                id,
                name: profile.name,
                peer_ur_ls: vec![seat.peer_url],
                client_ur_ls: profile.client_urls,
                is_learner,
            }
        };
        seats.into_iter().map(member).collect()
    }
}

fn only_url(urls: &[String]) -> Result<String, Status> {
    let [url] = urls else { return Err(Status::invalid_argument("a member has exactly one peer URL")) };
    Ok(url.parse::<Url>().map_err(Status::invalid_argument)?.to_string())
}

#[tonic::async_trait]
impl Cluster for Etcd {
    async fn member_list(&self, request: Request<MemberListRequest>) -> Answer<MemberListResponse> {
        if request.into_inner().linearizable {
            self.0.catch_up().await?;
        }
        let applied = self.0.state.read().await.disk().applied().map_err(failed)?;
        let members = self.members(applied.membership.unwrap_or_default()).await;
        Ok(Response::new(MemberListResponse { header: self.0.current_header(), members }))
    }

    async fn member_add(&self, request: Request<MemberAddRequest>) -> Answer<MemberAddResponse> {
        let request = request.into_inner();
        let seat = Seat { peer_url: only_url(&request.peer_ur_ls)?, wants_vote: !request.is_learner };
        let id = rand::random_range(1..=u64::MAX);
        let members = self.change(id, Kind::Add(seat)).await?;
        let member = members.iter().find(|member| member.id == id).cloned();
        Ok(Response::new(MemberAddResponse { header: self.0.current_header(), member, members }))
    }

    async fn member_remove(&self, request: Request<MemberRemoveRequest>) -> Answer<MemberRemoveResponse> {
        let members = self.change(request.into_inner().id, Kind::Remove(Empty {})).await?;
        Ok(Response::new(MemberRemoveResponse { header: self.0.current_header(), members }))
    }

    async fn member_update(&self, request: Request<MemberUpdateRequest>) -> Answer<MemberUpdateResponse> {
        let request = request.into_inner();
        let members = self.change(request.id, Kind::MoveTo(only_url(&request.peer_ur_ls)?)).await?;
        Ok(Response::new(MemberUpdateResponse { header: self.0.current_header(), members }))
    }

    async fn member_promote(&self, request: Request<MemberPromoteRequest>) -> Answer<MemberPromoteResponse> {
        let members = self.change(request.into_inner().id, Kind::Promote(Empty {})).await?;
        Ok(Response::new(MemberPromoteResponse { header: self.0.current_header(), members }))
    }
}
