use futures::{StreamExt, TryStreamExt};
use keelson_proto_etcd::etcdserverpb::alarm_request::AlarmAction;
use keelson_proto_etcd::etcdserverpb::maintenance_server::Maintenance;
use keelson_proto_etcd::etcdserverpb::{
    AlarmMember, AlarmRequest, AlarmResponse, AlarmType, DefragmentRequest, DefragmentResponse, DowngradeRequest,
    DowngradeResponse, HashKvRequest, HashKvResponse, HashRequest, HashResponse, MoveLeaderRequest, MoveLeaderResponse,
    SnapshotRequest, SnapshotResponse, StatusRequest, StatusResponse,
};
use keelson_proto_peer::command::Kind;
use openraft::LogIdOptionExt;
use tonic::{Request, Response, Status};

use super::{Answer, Answers, Etcd};
use crate::blocking::blocking;
use crate::member::Leadership;
use crate::status::{failed, no_leader, refused, timed_out};
use crate::storage::write_backup;

/// The etcd release whose behaviour clients may expect. kube-apiserver trusts progress requests from 3.5.13 on.
const ETCD_VERSION: &str = "3.5.16";

#[tonic::async_trait]
impl Maintenance for Etcd {
    type SnapshotStream = Answers<SnapshotResponse>;

    async fn status(&self, _: Request<StatusRequest>) -> Answer<StatusResponse> {
        let member = &self.0;
        let describe =
            |alarm: &AlarmMember| format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name());
        let mut errors: Vec<_> = member.state.read().await.alarms().iter().map(describe).collect();
        let leader = match member.leadership() {
            Leadership::Led(leader) => leader.node_id,
            Leadership::Electing | Leadership::Lost => {
                errors.push(no_leader().message().into());
                0
            }
        };
        let (raft_term, committed) = member.inspect(|raft| (raft.current_term, raft.local_committed.index()));
        let size = member.state.folder.state_bytes() as i64;
        Ok(Response::new(StatusResponse {
            header: member.current_header(),
            version: ETCD_VERSION.into(),
            db_size: size,
            db_size_in_use: size,
            leader,
            raft_term,
            raft_index: committed.unwrap_or(0),
            raft_applied_index: member.state.progress().applied.index().unwrap_or(0),
            errors,
            is_learner: !member.raft.voter_ids().any(|voter| voter == member.id()),
            ..StatusResponse::default()
        }))
    }

    async fn alarm(&self, request: Request<AlarmRequest>) -> Answer<AlarmResponse> {
        let request = request.into_inner();
        let (Ok(action), Ok(kind)) = (AlarmAction::try_from(request.action), AlarmType::try_from(request.alarm)) else {
            return Err(Status::invalid_argument("unknown alarm or action"));
        };
        self.0.catch_up().await?;
        let mut alarms = self.0.state.read().await.alarms().to_vec();
        let named = AlarmMember { member_id: request.member_id, alarm: request.alarm };
        match action {
            AlarmAction::Get => alarms.retain(|alarm| kind == AlarmType::None || alarm.alarm() == kind),
            AlarmAction::Activate if kind == AlarmType::None => alarms.clear(),
            AlarmAction::Activate => {
                self.0.write(Kind::Raise(named)).await?;
                alarms = vec![named];
            }
            AlarmAction::Deactivate => {
                self.0.write(Kind::Clear(named)).await?;
                alarms.retain(|alarm| *alarm == named);
            }
        }
        Ok(Response::new(AlarmResponse { header: self.0.current_header(), alarms }))
    }

    async fn defragment(&self, _: Request<DefragmentRequest>) -> Answer<DefragmentResponse> {
        self.0.state.sweep().await.map_err(failed)?;
        blocking(|| self.0.state.folder.reclaim()).await;
        Ok(Response::new(DefragmentResponse { header: self.0.current_header() }))
    }

    async fn hash(&self, _: Request<HashRequest>) -> Answer<HashResponse> {
        let HashKvResponse { header, hash, .. } =
            self.hash_kv(Request::new(HashKvRequest::default())).await?.into_inner();
        Ok(Response::new(HashResponse { header, hash }))
    }

    async fn hash_kv(&self, request: Request<HashKvRequest>) -> Answer<HashKvResponse> {
        let store = self.0.state.read().await;
        let hash_revision = store.readable(request.into_inner().revision).map_err(refused)?;
        let (header, compact_revision) = (self.0.header(store.revision()), store.compacted());
        drop(store);
        let hash = self.0.state.hash(hash_revision).await.map_err(failed)?;
        Ok(Response::new(HashKvResponse { header, hash, compact_revision, hash_revision }))
    }

    async fn snapshot(&self, _: Request<SnapshotRequest>) -> Answer<Self::SnapshotStream> {
        // A backup matters most when the quorum is gone, so a member without one gives what it has.
        if let Err(status) = self.0.catch_up().await {
            tracing::warn!("this backup may lack the latest writes: {}", status.message());
        }
        let pieces = write_backup(self.0.state.dump().await.map_err(failed)?.chunks);
        let response = |blob| SnapshotResponse { blob, ..SnapshotResponse::default() };
        Ok(Response::new(pieces.map_ok(response).map_err(failed).boxed()))
    }

    async fn move_leader(&self, request: Request<MoveLeaderRequest>) -> Answer<MoveLeaderResponse> {
        let (member, target) = (&self.0, request.into_inner().target_id);
        if member.leading().is_none() {
            return Err(Status::failed_precondition("etcdserver: not leader"));
        }
        if target != member.id() {
            if !member.successors().contains(&target) {
                return Err(Status::failed_precondition("etcdserver: bad leader transferee"));
            }
            if !member.transfer_to(target).await {
                return Err(timed_out());
            }
        }
        Ok(Response::new(MoveLeaderResponse { header: member.current_header() }))
    }

    async fn downgrade(&self, _: Request<DowngradeRequest>) -> Answer<DowngradeResponse> {
        Err(Status::unimplemented("keelson-store has no etcd version to go back to"))
    }
}
