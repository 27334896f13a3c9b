//! Tells a connection that is in use from one that is only kept open.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body;
use tower::BoxError;

#[derive(Clone, Default)]
pub struct Activity(Arc<Counts>);

#[derive(Default)]
struct Counts {
    begun: AtomicUsize,
    ended: AtomicUsize,
}

/// A request that is under way.
pub struct Busy(Activity);

impl Activity {
    pub fn begin(&self) -> Busy {
        self.0.begun.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    /// Returns after a whole `period` in which no request was under way.
    pub async fn ceased(&self, period: Duration) {
        loop {
            let ended = self.0.ended.load(Relaxed);
            tokio::time::sleep(period).await;
            if self.0.begun.load(Relaxed) == ended {
                return;
            }
        }
    }
}

impl Busy {
    pub fn lasting_for<B: Body<Error: Into<BoxError>>>(self, body: B) -> impl Body<Data = B::Data, Error = BoxError> {
        body.map_err(move |error| {
            let _held = &self;
            error.into()
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        (self.0).0.ended.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_still_streams_is_activity() {
        let (activity, period) = (Activity::default(), Duration::from_secs(90));
        let stream = activity.begin().lasting_for(String::new());
        assert!(timeout(10 * period, activity.ceased(period)).await.is_err());
        drop(stream);
        assert!(timeout(2 * period, activity.ceased(period)).await.is_ok());
    }
}
