//! Bounds how many requests are at work, how many wait, and for how long.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use jiff::SignedDuration;
use keelson_cel::go_duration;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{Query, known, paths};
use crate::auth::{self, Access};
use crate::status::{Error, Result};

const AT_WORK: usize = 400;
const WAITING: usize = 2000;
const MAX_WAIT: Duration = Duration::from_secs(15);
/// The time until an answer begins. A stream may then go on for much longer.
const MAX_WORK: Duration = Duration::from_secs(60);

pub struct Seats {
    at_work: Semaphore,
    waiting: Semaphore,
}

impl Default for Seats {
    fn default() -> Self {
        Self { at_work: Semaphore::new(AT_WORK), waiting: Semaphore::new(WAITING) }
    }
}

impl Seats {
    async fn take(&self) -> Result<SemaphorePermit<'_>> {
        let full = || Error::new(429, "TooManyRequests", "Too many requests, please try again later.").retry_soon();
        let _place_in_line = self.waiting.try_acquire().map_err(|_| full())?;
        timeout(MAX_WAIT, self.at_work.acquire()).await.ok().and_then(Result::ok).ok_or_else(full)
    }
}

pub async fn limit(State(seats): State<Arc<Seats>>, request: Request, next: Next) -> Result<Response> {
    let (user, access) = (known(&request), known::<Arc<Access>>(&request));
    // A lease that is renewed late deposes a leader, or loses a node.
    let renews = access.resource == "leases" && auth::in_group(user, auth::AUTHENTICATED) && access.verb != "list";
    let is_exempt = renews || auth::in_group(user, auth::MASTERS) || paths::is_probe(access);
    let _seat = if is_exempt { None } else { Some(seats.take().await?) };
    let limit = time_limit(known(&request))?;
    let late = |_| Error::timeout(format!("the request did not complete within {limit:?}"));
    timeout(limit, next.run(request)).await.map_err(late)
}

fn time_limit(query: &Query) -> Result<Duration> {
    let asked = match query.text("timeout") {
        "" | "0" => None,
        text => Some(
            go_duration(text)
                .ok_or_else(|| Error::bad_request(format!("invalid timeout {text:?}: write it as 1m30s")))?,
        ),
    };
    Ok(asked.filter(SignedDuration::is_positive).map_or(MAX_WORK, |asked| asked.unsigned_abs().min(MAX_WORK)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_may_ask_for_less_time() {
        for (text, expected) in
            [("", Some(60.0)), ("0s", Some(60.0)), ("1.5s", Some(1.5)), ("1m30s", Some(60.0)), ("90", None)]
        {
            let limit = time_limit(&Query::of(&format!("/?timeout={text}").parse().unwrap()));
            assert_eq!(limit.ok().map(|limit| limit.as_secs_f64()), expected, "{text}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_waits_for_a_seat_but_not_for_ever() {
        let seats = Seats { at_work: Semaphore::new(1), waiting: Semaphore::new(1) };
        let first = seats.take().await.unwrap();
        assert_eq!(seats.take().await.unwrap_err().code(), 429);
        let (second, third, ()) = tokio::join!(biased; seats.take(), seats.take(), async { drop(first) });
        assert_eq!((second.is_ok(), third.unwrap_err().code()), (true, 429));
    }
}
