use std::pin::Pin;
use std::task::{Context, Poll, ready};

use anyhow::anyhow;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Sleep;

use super::pool::Loan;

/// One that passes through, or a short text of our own. The default is empty.
#[derive(Default)]
pub struct Body {
    pub passing: Option<Incoming>,
    pub text: Bytes,
    pub deadline: Option<Pin<Box<Sleep>>>,
    /// The backend's connection, which is free again once this is dropped.
    pub _loan: Option<Loan>,
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<anyhow::Result<Frame<Bytes>>>> {
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready()) {
            return Poll::Ready(Some(Err(anyhow!("the route's timeout has passed"))));
        }
        Poll::Ready(match &mut self.passing {
            Some(passing) => ready!(Pin::new(passing).poll_frame(context)).map(|frame| Ok(frame?)),
            None => (!self.text.is_empty()).then(|| Ok(Frame::data(std::mem::take(&mut self.text)))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.passing.as_ref().map_or(self.text.is_empty(), Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.passing.as_ref().map_or(SizeHint::with_exact(self.text.len() as u64), Incoming::size_hint)
    }
}
