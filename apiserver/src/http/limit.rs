//! Bounds how many requests are at work, and for how long.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use keelson_cel::go_duration;
use tokio::time::timeout;

use super::{Query, known};
use crate::auth::{Access, Caller};
use crate::server::Server;
use crate::status::{Error, Result};

/// The time until an answer begins. A stream may then go on for much longer, and holds no seat.
const MAX_WORK: Duration = Duration::from_secs(60);

pub async fn limit(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let (user, access) = (&known::<Caller>(&request).user, known::<Arc<Access>>(&request));
    let class = server.fairness.classify(&server.cache, user, access);
    let seat = match &class {
        Some(class) => server.fairness.seat(class, user, access).await,
        None => Ok(None),
    };
    let work = async {
        let (_seat, limit) = (seat?, time_limit(known(&request))?);
        let late = |_| Error::timeout(format!("the request did not complete within {limit:?}"));
        timeout(limit, next.run(request)).await.map_err(late)
    };
    let mut response = work.await.into_response();
    class.iter().for_each(|class| class.name_in(response.headers_mut()));
    response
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
}
