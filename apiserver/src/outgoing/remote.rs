//! An aggregated API: another server that answers for one group version, and believes this one about the user.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::{HeaderMap, HeaderName, HeaderValue};
use keelson_api::Message;
use keelson_api::apiregistration::{APIService, APIServiceSpec};
use keelson_api::authentication::UserInfo;
use keelson_api::meta::{APIResource, APIResourceList};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Peer, Trust, Unreachable, relay};
use crate::auth::{self, MASTERS};
use crate::http::Call;
use crate::server::Server;
use crate::status::{Error, Result};

const REPORT_EVERY: Duration = Duration::from_secs(5);
const MAX_DISCOVERY_BYTES: usize = 3 << 20;

pub struct Remote {
    spec: APIServiceSpec,
    /// What it said it serves when it was last asked, if it answered.
    pub resources: Arc<Mutex<Option<Vec<APIResource>>>>,
    reported: Arc<Mutex<Option<Instant>>>,
}

impl Remote {
    pub fn new(service: &APIService, earlier: Option<&Self>) -> Self {
        let same = earlier.filter(|earlier| earlier.spec == service.spec);
        let (resources, reported) =
            same.map(|same| (same.resources.clone(), same.reported.clone())).unwrap_or_default();
        Self { spec: service.spec.clone(), resources, reported }
    }

    /// Whether to state its health now. News is stated at once, and the same again only after a while.
    pub fn is_report_due(&self, is_news: bool) -> bool {
        let mut last = self.reported.lock();
        let is_due = is_news || last.is_none_or(|last| last.elapsed() > REPORT_EVERY);
        *last = if is_due { Some(Instant::now()) } else { *last };
        is_due
    }

    fn locate(&self, server: &Server, path: &str) -> Result<(Peer, String), Unreachable> {
        let service = self.spec.service.as_deref().cloned().unwrap_or_default();
        let trust =
            if self.spec.insecure_skip_tls_verify { Trust::Anyone } else { Trust::of_bundle(&self.spec.ca_bundle.0) };
        let (peer, root) = Peer::service(&server.cache, &service.namespace, &service.name, service.port, trust)?;
        Ok((Peer { vouches: true, ..peer }, format!("{root}{path}")))
    }

    pub async fn relay(&self, call: &Call, request: Request) -> Result<Response> {
        let relayed = async {
            let (peer, url) =
                self.locate(&call.server, request.uri().path_and_query().map_or("/", |path| path.as_str()))?;
            relay(call, request, &peer, &url, vouching_for(&call.user)?).await
        };
        let unavailable = |error| format!("the server is currently unable to handle the request: {error:#}");
        relayed.await.map_err(|error| Error::new(503, "ServiceUnavailable", unavailable(error)))
    }

    pub async fn discover(&self, server: &Server) -> anyhow::Result<Vec<APIResource>> {
        let (peer, url) = self.locate(server, &format!("/apis/{}/{}", self.spec.group, self.spec.version))?;
        let mut request = http::Request::get(url).body(Body::empty())?;
        *request.headers_mut() = vouching_for(&auth::user("system:kube-aggregator", vec![MASTERS.to_owned()]))?;
        Ok(APIResourceList::from_json(&server.outgoing.fetch(&peer, request, MAX_DISCOVERY_BYTES).await?)?.resources)
    }
}

fn vouching_for(user: &UserInfo) -> anyhow::Result<HeaderMap> {
    let mut claims = vec![("x-remote-user".to_owned(), &user.username)];
    claims.extend(Some(("x-remote-uid".to_owned(), &user.uid)).filter(|(_, uid)| !uid.is_empty()));
    claims.extend(user.groups.iter().map(|group| ("x-remote-group".to_owned(), group)));
    for (key, values) in &user.extra {
        claims.extend(
            values
                .iter()
                .map(|value| (format!("x-remote-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), value)),
        );
    }
    let header = |(name, value): (String, &String)| {
        Ok((HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?))
    };
    claims.into_iter().map(header).collect()
}
