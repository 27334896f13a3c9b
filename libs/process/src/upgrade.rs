//! For a proxy: two connections that have both switched protocols become one.

use http::{Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_util::sync::CancellationToken;

/// If `answer` agrees to switch, bytes flow both ways from the moment that the client has been sent it, and
/// at the latest until `end`.
pub fn join_if_upgraded<B>(client: OnUpgrade, answer: &mut Response<B>, end: CancellationToken) {
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        return;
    }
    let server = hyper::upgrade::on(answer);
    tokio::spawn(end.run_until_cancelled_owned(async move {
        if let Ok((client, server)) = tokio::try_join!(client, server) {
            let copied = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
            tracing::debug!(?copied, "a stream has ended");
        }
    }));
}
