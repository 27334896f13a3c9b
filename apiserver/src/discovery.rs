//! Tells clients which resources exist: a document for each group version, or one for all.

use axum::response::Response;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use keelson_api::apidiscovery::*;
use keelson_api::meta::*;
use keelson_api::reflect::Struct;

use crate::catalog::{Endpoint, Handler};
use crate::http::{Call, Form, Format};
use crate::status::{Error, Result};

/// `/api` has the core group, and `/apis` the others.
pub fn groups(call: &Call, core: bool) -> Result<Response> {
    let Format { encoding, form } = Format::negotiate(&call.headers, &[Form::Discovery])?;
    let versions: Vec<_> =
        call.server.catalog.versions().filter(|version| version[0].resource.group.is_empty() == core).collect();
    let groups = versions.chunk_by(|one, other| one[0].resource.group == other[0].resource.group);
    if form == Form::Discovery {
        let list = APIGroupDiscoveryList { items: groups.map(whole_group).collect(), ..Default::default() };
        let mut response = encoding.reply(StatusCode::OK, &list);
        let media_type = format!("{};g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList", encoding.media_type());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::try_from(media_type).map_err(Error::internal)?);
        return Ok(response);
    }
    if core {
        let versions = versions.iter().map(|version| version[0].resource.version.to_owned()).collect();
        return reply(call, &APIVersions { versions, ..Default::default() });
    }
    reply(call, &APIGroupList { groups: groups.map(group_of).collect() })
}

pub fn group(call: &Call, name: &str) -> Result<Response> {
    let versions: Vec<_> = call.server.catalog.versions().filter(|version| version[0].resource.group == name).collect();
    if versions.is_empty() { Err(Error::no_such_path()) } else { reply(call, &group_of(&versions)) }
}

pub fn resources(call: &Call, group: &str, version: &str) -> Result<Response> {
    let is_it =
        |endpoints: &&[Endpoint]| (endpoints[0].resource.group, endpoints[0].resource.version) == (group, version);
    let endpoints = call.server.catalog.versions().find(is_it).ok_or_else(Error::no_such_path)?;
    let group_version = endpoints[0].resource.api_version();
    reply(call, &APIResourceList { group_version, resources: endpoints.iter().map(resource_of).collect() })
}

fn reply(call: &Call, document: &dyn Struct) -> Result<Response> {
    Ok(Format::negotiate(&call.headers, &[])?.encoding.reply(StatusCode::OK, document))
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

fn group_of(versions: &[&[Endpoint]]) -> APIGroup {
    let name = |endpoints: &&[Endpoint]| GroupVersionForDiscovery {
        group_version: endpoints[0].resource.api_version(),
        version: endpoints[0].resource.version.to_owned(),
    };
    APIGroup {
        name: versions[0][0].resource.group.to_owned(),
        versions: versions.iter().map(name).collect(),
        preferred_version: name(&versions[0]),
        ..Default::default()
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
    if let Handler::Objects(objects) = &endpoint.handler {
        let info = objects.kind.info();
        (described.short_names, described.categories) = (strings(info.short_names), strings(info.categories));
    }
    APIResource { singular_name: body.kind.to_lowercase(), ..described }
}

fn whole_group(versions: &[&[Endpoint]]) -> APIGroupDiscovery {
    let version = |endpoints: &&[Endpoint]| APIVersionDiscovery {
        version: endpoints[0].resource.version.to_owned(),
        resources: endpoints.chunk_by(|one, other| one.resource == other.resource).map(whole_resource).collect(),
        freshness: "Current".to_owned(),
    };
    APIGroupDiscovery {
        metadata: ObjectMeta::named("", versions[0][0].resource.group),
        versions: versions.iter().map(version).collect(),
    }
}

/// The resource comes first, then its subresources.
fn whole_resource(endpoints: &[Endpoint]) -> APIResourceDiscovery {
    let kind = |one: &APIResource| {
        Some(Box::new(GroupVersionKind {
            group: one.group.clone(),
            version: one.version.clone(),
            kind: one.kind.clone(),
        }))
    };
    let subresource = |endpoint: &Endpoint| APISubresourceDiscovery {
        subresource: endpoint.subresource.to_owned(),
        response_kind: kind(&resource_of(endpoint)),
        verbs: strings(endpoint.verbs),
        accepted_types: Vec::new(),
    };
    let main = resource_of(&endpoints[0]);
    APIResourceDiscovery {
        response_kind: kind(&main),
        resource: main.name,
        scope: if main.namespaced { "Namespaced" } else { "Cluster" }.to_owned(),
        singular_resource: main.singular_name,
        verbs: main.verbs,
        short_names: main.short_names,
        categories: main.categories,
        subresources: endpoints[1..].iter().map(subresource).collect(),
    }
}
