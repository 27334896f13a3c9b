use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use keelson_api::fence::Term;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Error, Result};

/// Whether this process may write as the leader, and under which term. Clones share it.
///
/// Each write compares it with the clock, because after a pause of the whole process a worker may run before the
/// election has seen its deadline pass.
#[derive(Clone)]
pub struct Mandate {
    is_fenced: bool,
    state: Arc<Mutex<State>>,
    /// Whether a write of this term has gone unanswered, and may still land.
    has_stray: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// The term as a header, and when to stop writing under it.
    grant: Option<(HeaderValue, Instant)>,
    /// Whether the Lease may be too short for a write that no server checks.
    needs_fence: bool,
    /// When we last had to do with a server that does not enforce the fence.
    met_unfenced: Option<Instant>,
}

impl State {
    fn is_of(&self, term: &HeaderValue) -> bool {
        self.grant.as_ref().is_some_and(|(held, _)| held == term)
    }
}

impl Mandate {
    pub(super) fn new(is_fenced: bool) -> Self {
        Self { is_fenced, state: Arc::default(), has_stray: watch::Sender::default() }
    }

    /// Whether the fence is used where a server has it.
    pub fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    /// Lets one write go, and gives the term that it must name.
    pub fn permit(&self, server_is_fenced: bool) -> Result<Option<HeaderValue>> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let Some((term, _)) = state.grant.clone().filter(|(_, end)| now < *end) else {
            return Err(Error::NotSent("this process does not lead".to_owned()));
        };
        if !server_is_fenced {
            state.met_unfenced = Some(now);
            if state.needs_fence {
                return Err(Error::NotSent("this API server has no fence, so the Lease must grow first".to_owned()));
            }
        }
        Ok(self.is_fenced.then_some(term))
    }

    /// Whether the next renewal may be a short one: only if every server for `margin` has enforced the fence, so that
    /// no unchecked write is still on its way. None leaves from then on.
    pub(super) fn relies_on_fence(&self, server_is_fenced: bool, margin: Duration) -> bool {
        let mut state = self.state.lock();
        if !server_is_fenced {
            state.met_unfenced = Some(Instant::now());
        }
        let relies = state.met_unfenced.is_none_or(|when| when.elapsed() > margin);
        state.needs_fence |= relies;
        relies
    }

    pub(super) fn grant(&self, term: &Term, end: Instant, needs_fence: bool) {
        let term = HeaderValue::try_from(term.to_header()).expect("a form's encoding is plain ASCII");
        let mut state = self.state.lock();
        if !state.is_of(&term) {
            self.has_stray.send_replace(false);
        }
        (state.grant, state.needs_fence) = (Some((term, end)), needs_fence);
    }

    pub(super) fn revoke(&self) {
        self.state.lock().grant = None;
        self.has_stray.send_replace(false);
    }

    /// Asks for a new term, and returns once `term` is over. A write that named it has then landed, or never will.
    pub async fn outlive(&self, term: &HeaderValue) {
        {
            let state = self.state.lock();
            if !state.is_of(term) {
                return;
            }
            self.has_stray.send_replace(true);
        }
        _ = self.has_stray.subscribe().wait_for(|has_stray| !has_stray).await;
    }

    pub(super) async fn wants_new_term(&self) {
        _ = self.has_stray.subscribe().wait_for(|has_stray| *has_stray).await;
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::coordination::Lease;
    use tokio::time::advance;

    use super::*;

    const MARGIN: Duration = Duration::from_secs(15);

    fn renew(mandate: &Mandate) -> bool {
        let is_short = mandate.relies_on_fence(true, MARGIN);
        mandate.grant(&Term::of(&Lease::default()), Instant::now() + MARGIN, is_short);
        is_short
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_without_the_fence_waits_for_a_long_lease_and_keeps_it_long() {
        let mandate = Mandate::new(true);
        assert!(renew(&mandate));
        assert!(mandate.permit(true).is_ok() && mandate.permit(false).is_err());
        assert!(!renew(&mandate));
        assert!(mandate.permit(false).is_ok());

        advance(MARGIN / 2).await;
        assert!(!renew(&mandate));
        advance(MARGIN * 3 / 4).await;
        // The short renewal may land although its answer never comes.
        assert!(mandate.relies_on_fence(true, MARGIN));
        assert!(mandate.permit(true).is_ok() && mandate.permit(false).is_err());
        advance(MARGIN).await;
        assert!(mandate.permit(true).is_err());
    }
}
