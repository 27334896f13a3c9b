//! Plain HTTP to a pod, a Service or a node, named as `[SCHEME:]NAME[:PORT]`.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{ACCEPT_ENCODING, LOCATION, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use keelson_api::IntOrString;
use keelson_api::core::{Node, Pod, Service};

use super::fetch;
use super::links::Mount;
use crate::http::Call;
use crate::outgoing::{Peer, Trust, agent_address, host_and_port, relay, service_address};
use crate::status::{Error, Result};

pub async fn forward(call: &Call, request: Request) -> Result<Response> {
    let (mut scheme, name, port) =
        split(&call.access.name).ok_or_else(|| Error::bad_request("write the name as [SCHEME:]NAME[:PORT]"))?;
    let number =
        || (!port.is_empty()).then(|| port.parse::<u16>().map(i32::from)).transpose().map_err(Error::bad_request);
    let unavailable = |why: &dyn std::fmt::Display| {
        Error::new(503, "ServiceUnavailable", format!("error trying to reach service: {why:#}"))
    };
    let mut trust = Trust::Anyone;
    let address = match call.access.resource.as_str() {
        "pods" => {
            let pod = fetch::<Pod>(call, name).await?;
            let first = pod
                .spec
                .containers
                .iter()
                .flat_map(|container| &container.ports)
                .next()
                .map(|port| port.container_port);
            host_and_port(&pod.status.pod_ip, number()?.or(first).unwrap_or(if scheme == "https" { 443 } else { 80 }))
        }
        "services" => {
            fetch::<Service>(call, name).await?;
            let port = number().ok().flatten().map_or_else(|| IntOrString::String(port.to_owned()), IntOrString::Int);
            service_address(&call.server.cache, &call.access.namespace, name, &port).map_err(|why| unavailable(&why))?
        }
        _ => {
            let node = fetch::<Node>(call, name).await?;
            let address = agent_address(&node, number()?);
            if address == agent_address(&node, None) {
                (scheme, trust) = ("https", Trust::Agents);
            }
            address.unwrap_or_default()
        }
    };
    // Whoever writes a status or an endpoint must not be able to point this server at itself or at its cloud's metadata.
    if trust != Trust::Agents && !address.parse::<SocketAddr>().is_ok_and(|address| is_routable(address.ip())) {
        return Err(Error::bad_request("address not allowed"));
    }
    // What follows `proxy`, as it was spelled.
    let steps = if call.access.namespace.is_empty() { 6 } else { 8 };
    let (path, query) =
        (request.uri().path(), request.uri().query().map(|query| format!("?{query}")).unwrap_or_default());
    let rest = path.splitn(steps + 1, '/').nth(steps);
    // A page's relative links need the slash.
    if rest.is_none() && matches!(*request.method(), Method::GET | Method::HEAD) && !call.headers.contains_key(UPGRADE)
    {
        return Ok((StatusCode::MOVED_PERMANENTLY, [(LOCATION, format!("{path}/{query}"))]).into_response());
    }
    // It may go into a page: each part of it has been found to be a name or a number.
    let prefix = Vec::from_iter(path.split('/').take(steps)).join("/");
    let origin = format!("{scheme}://{address}");
    let url = format!("{origin}/{}{query}", rest.unwrap_or_default());
    let plain = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
    let answer = relay(call, request, &Peer::at_url(trust), &url, plain).await.map_err(|why| unavailable(&why))?;
    Mount { origin: &origin, prefix: &prefix }.adjust(answer).await.map_err(|why| unavailable(&why))
}

fn split(id: &str) -> Option<(&str, &str, &str)> {
    match id.split(':').collect::<Vec<_>>()[..] {
        [name] => Some(("http", name, "")),
        [name, port] | ["", name, port] => Some(("http", name, port)),
        [scheme @ ("http" | "https"), name, port] => Some((scheme, name, port)),
        _ => None,
    }
}

fn is_routable(address: IpAddr) -> bool {
    let address = address.to_canonical();
    let is_of_link = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_of_link || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_a_scheme_and_a_port() {
        let all = [Some(("http", "web", "")), Some(("http", "web", "80")), Some(("https", "web", "")), None];
        assert_eq!(["web", "web:80", "https:web:", "ftp:web:21"].map(split), all);
    }

    #[test]
    fn only_an_address_beyond_this_host_and_link_is_reached() {
        let all = ["10.1.2.3", "fd00::1", "127.0.0.1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "0.0.0.0"];
        assert_eq!(all.map(|text| is_routable(text.parse().unwrap())), [true, true, false, false, false, false, false]);
    }
}
