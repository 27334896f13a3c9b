//! A running member: what it does for its clients, and for its cluster.

mod leadership;
mod leases;
mod membership;
mod reads;
mod upkeep;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use keelson_process::{CancellationToken, Process};
use keelson_proto_etcd::etcdserverpb::ResponseHeader;
use keelson_proto_peer::Identity;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Code, Response, Status};

pub use leadership::Leadership;

use crate::args::Tuning;
use crate::metrics::Metrics;
use crate::raft::{self, Dial, Lane, LeaderId, Machine, PeerClient, Peers, Raft};
use crate::state::State;
use crate::status::{no_leader, timed_out};
use crate::storage::{Folder, Log};

/// Beyond this many writes, or reads, further ones wait for room.
const QUEUED_REQUESTS: usize = 4096;
/// Before asking again a member that does not lead, or not yet.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const CHORE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Member {
    pub identity: Identity,
    pub tuning: Tuning,
    pub raft: Raft,
    pub state: Arc<State>,
    pub metrics: Metrics,
    /// Cancelled once clients should go elsewhere.
    pub closing: CancellationToken,
    started: Instant,
    peers: Peers,
    log: Log,
    leadership: watch::Sender<Leadership>,
    /// The last leader that this member followed, and when it was last heard.
    heard: Mutex<Option<(LeaderId, Instant)>>,
    writes: mpsc::Sender<writes::Write>,
    /// Each unanswered write holds a clone.
    writers: Arc<()>,
    reads: mpsc::Sender<reads::Read>,
}

impl Member {
    /// Also returns the member's tasks. None of them ends unless the member has to.
    pub async fn start(
        identity: Identity,
        folder: Folder,
        dial: Dial,
        tuning: Tuning,
        process: &Process,
    ) -> anyhow::Result<(Arc<Self>, JoinSet<anyhow::Result<()>>)> {
        let metrics = Metrics::register(process);
        let state = State::open(folder.clone())?;
        let log = Log::open(folder, metrics.sync_seconds.clone())?;
        let peers = Peers::new(identity.cluster, dial);
        let config = Arc::new(raft::config(tuning.election_timeout)?);
        let raft = Raft::new(identity.member, config, peers.clone(), log.clone(), Machine(state.clone())).await?;
        let (writes, queued_writes) = mpsc::channel(QUEUED_REQUESTS);
        let (reads, queued_reads) = mpsc::channel(QUEUED_REQUESTS);
        let member = Arc::new(Self {
            identity,
            tuning,
            raft,
            state,
            metrics,
            closing: CancellationToken::new(),
            started: Instant::now(),
            peers,
            log,
            leadership: watch::Sender::new(Leadership::Electing),
            heard: Mutex::default(),
            writes,
            writers: Arc::default(),
            reads,
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(member.clone().track_leadership());
        tasks.spawn(member.clone().batch_writes(queued_writes));
        tasks.spawn(member.clone().batch_reads(queued_reads));
        tasks.spawn(member.clone().expire_leases());
        tasks.spawn(member.clone().tend_membership());
        tasks.spawn(member.clone().notice_removal());
        tasks.spawn(member.clone().tidy());
        tasks.spawn(member.clone().guard_disk_space());
        tasks.spawn(member.clone().compact_old_history());
        tasks.spawn(member.clone().compare_hashes());
        Ok((member, tasks))
    }

    pub fn id(&self) -> u64 {
        self.identity.member
    }

    pub fn header(&self, revision: i64) -> Option<ResponseHeader> {
        let raft_term = self.inspect(|raft| raft.current_term);
        Some(ResponseHeader { cluster_id: self.identity.cluster, member_id: self.id(), revision, raft_term })
    }

    pub fn current_header(&self) -> Option<ResponseHeader> {
        self.header(self.state.progress().revision)
    }

    /// Looks at what Raft last reported of itself.
    pub fn inspect<T>(&self, look: impl FnOnce(&raft::Metrics) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// All chores wake together, since waking costs more than they do.
    async fn next_chores(&self) {
        let rounds = self.started.elapsed().div_duration_f64(CHORE_INTERVAL) as u32;
        sleep_until(self.started + CHORE_INTERVAL * (rounds + 1)).await;
    }

    /// Bounds a request, with room for one change of leader.
    async fn in_time<T>(&self, request: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        timeout(self.request_timeout(), request).await.unwrap_or_else(|_| Err(timed_out()))
    }

    fn request_timeout(&self) -> Duration {
        Duration::from_secs(5) + 2 * self.tuning.election_timeout
    }

    /// Has the leader answer something that is safe to ask twice: by `here` if this member leads, else by `there`.
    async fn ask_leader<T, H, R>(&self, here: impl Fn() -> H, there: impl Fn(PeerClient) -> R) -> Result<T, Status>
    where
        H: Future<Output = Result<T, Status>>,
        R: Future<Output = Result<Response<T>, Status>>,
    {
        let ask = async {
            loop {
                let leader = self.leader().await.ok_or_else(no_leader)?;
                let answer = async {
                    if leader.node_id == self.id() {
                        here().await
                    } else {
                        there(self.peers.client(leader.node_id, Lane::Control)?).await.map(Response::into_inner)
                    }
                };
                tokio::select! {
                    answer = answer => match answer {
                        Err(status) if is_passing(&status) => sleep(RETRY_PAUSE).await,
                        answer => return answer,
                    },
                    // A frozen leader neither answers nor fails.
                    () = self.until(|now| *now != Leadership::Led(leader)) => {}
                }
            }
        };
        self.in_time(ask).await
    }
}

/// Whether the member asked does not lead, or the connection to it failed.
fn is_passing(status: &Status) -> bool {
    status.code() == Code::Aborted || std::error::Error::source(status).is_some()
}
