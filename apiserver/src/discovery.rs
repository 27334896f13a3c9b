//! Tells clients which resources exist: a document for each group version, or one for all.

use std::sync::Arc;

use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderValue, StatusCode};
use keelson_api::apidiscovery::*;
use keelson_api::meta::*;
use keelson_api::reflect::Struct;
use keelson_kinds::Kind;

use crate::catalog::{Api, Edition, Endpoint, Handler};
use crate::http::{Call, Form, Format};
use crate::status::{Error, Result};

/// `/api` has the core group, and `/apis` the others.
pub fn groups(call: &Call, edition: &Edition, core: bool) -> Result<Response> {
    let Format { encoding, form } = Format::negotiate(&call.headers, &[Form::Discovery])?;
    let groups =
        edition.apis.chunk_by(|one, other| one.group == other.group).filter(|all| all[0].group.is_empty() == core);
    if form == Form::Discovery {
        let list = APIGroupDiscoveryList { items: groups.map(whole_group).collect(), ..Default::default() };
        let mut response = encoding.reply(StatusCode::OK, &list);
        let media_type = format!("{};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList", encoding.media_type());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::try_from(media_type).map_err(Error::internal)?);
        return Ok(response);
    }
    if core {
        let server_address =
            call.server.advertised.map_or_else(|| call.header(HOST).to_owned(), |address| address.to_string());
        let everyone = ServerAddressByClientCIDR { client_cidr: "0.0.0.0/0".to_owned(), server_address };
        let versions = groups.flatten().map(|api| api.version.clone()).collect();
        return reply(call, &APIVersions { versions, server_address_by_client_cidrs: vec![everyone] });
    }
    reply(call, &APIGroupList { groups: groups.map(group_of).collect() })
}

pub fn group(call: &Call, edition: &Edition, name: &str) -> Result<Response> {
    let found = edition.apis.chunk_by(|one, other| one.group == other.group).find(|all| all[0].group == name);
    reply(call, &group_of(found.ok_or_else(Error::no_such_path)?))
}

pub fn resources(call: &Call, edition: &Edition, group: &str, version: &str) -> Result<Response> {
    let api = edition.api((group, version)).ok_or_else(Error::no_such_path)?;
    reply(call, &APIResourceList { group_version: api.api_version(), resources: resources_of(api).unwrap_or_default() })
}

fn reply(call: &Call, document: &dyn Struct) -> Result<Response> {
    Ok(Format::negotiate(&call.headers, &[])?.encoding.reply(StatusCode::OK, document))
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

fn group_of(versions: &[Arc<Api>]) -> APIGroup {
    let name =
        |api: &Arc<Api>| GroupVersionForDiscovery { group_version: api.api_version(), version: api.version.clone() };
    APIGroup {
        name: versions[0].group.clone(),
        versions: versions.iter().map(name).collect(),
        preferred_version: name(&versions[0]),
        ..Default::default()
    }
}

/// `None` for another server that does not answer.
fn resources_of(api: &Api) -> Option<Vec<APIResource>> {
    match &api.remote {
        Some(remote) => remote.resources.lock().clone(),
        None => Some(api.endpoints.iter().map(resource_of).collect()),
    }
}

fn resource_of(endpoint: &Endpoint) -> APIResource {
    let Endpoint { resource, subresource, body: (body, _), .. } = endpoint;
    let mut described = APIResource {
        name: resource.plural.to_owned(),
        namespaced: resource.namespaced,
        kind: body.kind.to_owned(),
        verbs: strings(endpoint.verbs),
        ..Default::default()
    };
    if body.group != resource.group {
        (described.group, described.version) = (body.group.to_owned(), body.version.to_owned());
    }
    if !subresource.is_empty() {
        return APIResource { name: format!("{}/{subresource}", resource.plural), ..described };
    }
    (described.singular_name, described.short_names) = (body.kind.to_lowercase(), strings(endpoint.short_names));
    if let Handler::Objects(objects) = &endpoint.handler {
        let info = objects.kind.info();
        info.singular.iter().for_each(|name| described.singular_name = (*name).to_owned());
        described.categories = strings(info.categories);
        let stored =
            objects.source.lens.as_ref().map_or(objects.source.kind.resource(), |lens| lens.storage().resource());
        let digest = ring::digest::digest(
            &ring::digest::SHA256,
            [stored.group, stored.version, stored.kind].join("/").as_bytes(),
        );
        described.storage_version_hash = BASE64_STANDARD.encode(&digest.as_ref()[..8]);
    }
    described
}

fn whole_group(versions: &[Arc<Api>]) -> APIGroupDiscovery {
    let version = |api: &Arc<Api>| {
        let known = resources_of(api);
        let freshness = if known.is_some() { "Current" } else { "Stale" }.to_owned();
        APIVersionDiscovery { version: api.version.clone(), resources: nested(known.unwrap_or_default()), freshness }
    };
    APIGroupDiscovery {
        metadata: ObjectMeta::named("", &versions[0].group),
        versions: versions.iter().map(version).collect(),
    }
}

/// Puts each subresource into its resource.
fn nested(mut flat: Vec<APIResource>) -> Vec<APIResourceDiscovery> {
    flat.sort_by(|one, other| one.name.split('/').cmp(other.name.split('/')));
    let mut all: Vec<APIResourceDiscovery> = Vec::new();
    for one in flat {
        let kind = Some(Box::new(GroupVersionKind { group: one.group, version: one.version, kind: one.kind }));
        let (resource, subresource) = one.name.split_once('/').unwrap_or((&one.name, ""));
        if all.last().is_none_or(|last| last.resource != resource) {
            let scope = if one.namespaced { "Namespaced" } else { "Cluster" }.to_owned();
            all.push(APIResourceDiscovery { resource: resource.to_owned(), scope, ..Default::default() });
        }
        let Some(whole) = all.last_mut() else { continue };
        if subresource.is_empty() {
            (whole.response_kind, whole.singular_resource, whole.verbs) = (kind, one.singular_name, one.verbs);
            (whole.short_names, whole.categories) = (one.short_names, one.categories);
        } else {
            let subresource = subresource.to_owned();
            whole.subresources.push(APISubresourceDiscovery {
                subresource,
                response_kind: kind,
                verbs: one.verbs,
                accepted_types: Vec::new(),
            });
        }
    }
    all
}
