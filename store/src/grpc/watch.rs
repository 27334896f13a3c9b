//! A watch stream reads the history only as fast as its client takes the answers, so nothing queues up for it.

use std::collections::VecDeque;

use futures::StreamExt;
use keelson_proto_etcd::etcdserverpb::watch_server::Watch;
use keelson_proto_etcd::etcdserverpb::{WatchRequest, WatchResponse};
use keelson_store_core::Watches;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, Etcd, dismissal, requires_leader};
use crate::state::Progress;
use crate::status::{failed, no_leader};

struct Session {
    etcd: Etcd,
    requests: futures::stream::Fuse<Streaming<WatchRequest>>,
    watches: Watches,
    /// What the last step produced.
    unsent: VecDeque<WatchResponse>,
    /// Whether there may be more to send without any news.
    behind: bool,
    progress: watch::Receiver<Progress>,
    notices: Interval,
    dismissal: futures::future::BoxFuture<'static, Status>,
}

impl Session {
    async fn next(&mut self) -> Result<WatchResponse, Status> {
        loop {
            if let Some(response) = self.unsent.pop_front() {
                return Ok(WatchResponse { header: self.etcd.completed(response.header), ..response });
            }
            self.step().await?;
        }
    }

    async fn step(&mut self) -> Result<(), Status> {
        let (mut request, mut notices_due) = (None, false);
        tokio::select! {
            status = &mut self.dismissal => return Err(status),
            // A client that has no more to ask still gets its events.
            Some(asked) = self.requests.next() => request = asked?.request_union,
            _ = self.notices.tick() => notices_due = true,
            Ok(()) = self.progress.changed() => {}
            () = tokio::task::yield_now(), if self.behind => {}
        }
        let store = self.etcd.0.state.read().await;
        self.progress.mark_unchanged();
        if let Some(request) = request {
            self.unsent.extend(self.watches.request(request, &store));
        }
        self.unsent.extend(self.watches.poll(&store).map_err(failed)?);
        if notices_due {
            self.unsent.extend(self.watches.progress_notices(store.revision()));
        }
        self.behind = self.watches.is_behind(store.revision());
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.etcd.0.metrics.watch_streams.dec();
    }
}

#[tonic::async_trait]
impl Watch for Etcd {
    type WatchStream = Answers<WatchResponse>;

    async fn watch(&self, request: Request<Streaming<WatchRequest>>) -> Answer<Self::WatchStream> {
        let (member, requires_leader) = (self.0.clone(), requires_leader(&request));
        if requires_leader {
            member.leader().await.ok_or_else(no_leader)?;
        }
        let period = member.tuning.watch_progress_notify_interval;
        let mut notices = interval_at(Instant::now() + period, period);
        notices.set_missed_tick_behavior(MissedTickBehavior::Delay);
        member.metrics.watch_streams.inc();
        let session = Session {
            etcd: self.clone(),
            requests: request.into_inner().fuse(),
            watches: Watches::default(),
            unsent: VecDeque::new(),
            behind: false,
            progress: member.state.watch_progress(),
            notices,
            dismissal: Box::pin(async move { dismissal(&member, requires_leader).await }),
        };
        let next = |mut session: Session| async move { Ok(Some((session.next().await?, session))) };
        Ok(Response::new(futures::stream::try_unfold(session, next).boxed()))
    }
}
