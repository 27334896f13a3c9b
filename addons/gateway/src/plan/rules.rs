//! A route's rules, as entries of the table.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderName, HeaderValue, StatusCode};
use regex_automata::meta::Regex;

use super::{Fault, Planner};
use crate::api::{
    self, BackendRef, Filter, GrpcMatch, Header, HeaderModifier, HttpMatch, Kind, Object, PathModifier, RouteSpec,
    Rule, ValueMatch,
};
use crate::table::{Action, Changes, HeaderChanges, Match, NewPath, Path, Redirect, Route, Share, Text};

/// These frame a message, so changing one could make a backend see two requests in one.
const FRAMING: [&str; 4] = ["content-length", "transfer-encoding", "connection", "upgrade"];

#[derive(Default)]
pub struct Rules {
    pub routes: Vec<Route>,
    /// About the first rule that is left out.
    pub unsupported: Option<Fault>,
    /// About the first backend that cannot be used.
    pub unresolved: Option<Fault>,
}

pub trait Matcher: Default {
    fn translate(&self) -> Result<Match>;
}

impl Planner<'_> {
    pub(super) fn translate<M: Matcher>(&mut self, kind: Kind, route: &Object<RouteSpec<M>>) -> Rules {
        let mut rules = Rules::default();
        for (index, rule) in route.spec.rules.iter().flatten().enumerate() {
            match self.rule((kind, &route.metadata.namespace), rule, &mut rules.unresolved) {
                Ok(routes) => rules.routes.extend(routes),
                Err(error) => {
                    _ = rules
                        .unsupported
                        .get_or_insert(("UnsupportedValue", format!("Dropped Rule {index}: {error:#}")))
                }
            }
        }
        rules
    }

    fn rule<M: Matcher>(
        &mut self,
        from: (Kind, &str),
        rule: &Rule<M>,
        unresolved: &mut Option<Fault>,
    ) -> Result<Vec<Route>> {
        ensure!(
            rule.retry.is_none() && rule.session_persistence.is_none(),
            "retry and sessionPersistence are not supported"
        );
        let stated = rule.matches.as_deref().filter(|matches| !matches.is_empty());
        let matches: Vec<Match> = stated.unwrap_or(&[M::default()]).iter().map(M::translate).collect::<Result<_>>()?;
        let (changes, redirect) = filters(&rule.filters)?;
        let limits = rule.timeouts.iter().flat_map(|it| [&it.request, &it.backend_request]).flatten();
        let limits: Vec<Duration> =
            limits.map(|text| Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)).collect::<Result<_>>()?;
        let shares = rule.backend_refs.iter().flatten().map(|backend| self.share(from, backend, unresolved));
        let (shares, timeout) = (shares.collect::<Result<_>>()?, limits.into_iter().filter(|it| !it.is_zero()).min());

        let new_paths = [&changes.path, redirect.as_ref().map_or(&None, |it| &it.path)];
        let needs_prefix = new_paths.iter().any(|it| matches!(it, Some(NewPath::Prefix(_))));
        ensure!(
            !needs_prefix || matches.iter().all(|it| matches!(it.path, Path::Prefix(_))),
            "ReplacePrefixMatch needs a PathPrefix"
        );
        let then = Arc::new(Action { changes, redirect, shares, timeout });
        Ok(matches
            .into_iter()
            .map(|when| Route { when: Arc::new(when), then: then.clone(), is_shallow: false })
            .collect())
    }

    fn share(&mut self, from: (Kind, &str), stated: &BackendRef, unresolved: &mut Option<Fault>) -> Result<Share> {
        let (changes, redirect) = filters(&stated.filters)?;
        ensure!(
            redirect.is_none() && changes.path.is_none(),
            "a backend's filters cannot redirect, or change the path"
        );
        let key = self.resolve(from, &stated.target, "Service", "InvalidKind");
        let found = key.and_then(|key| self.backend(&key, |port| Some(port.port) == stated.port.map(i32::from)));
        let is_grpc = from.0 == Kind::GrpcRoute;
        let mut backend = found.map_err(|fault| {
            unresolved.get_or_insert(fault);
            // A client of gRPC reads the first as UNAVAILABLE.
            if is_grpc { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR }
        });
        backend.iter_mut().for_each(|backend| backend.speaks_http2 |= is_grpc);
        Ok(Share { weight: stated.weight.unwrap_or(1), changes, backend })
    }
}

impl Matcher for HttpMatch {
    fn translate(&self) -> Result<Match> {
        let value = self.path.as_ref().and_then(|it| it.value.as_deref()).unwrap_or("/");
        let path = match self.path.as_ref().and_then(|it| it.r#type.as_deref()) {
            Some("RegularExpression") => Path::Pattern(pattern(value)?),
            _ if !value.starts_with('/') => bail!("the path {value:?} does not start with a slash"),
            Some("Exact") => Path::Exact(value.to_owned()),
            _ => Path::prefix(value),
        };
        let query =
            self.query_params.iter().flatten().map(|it| Ok((it.name.clone(), text(it)?))).collect::<Result<_>>()?;
        Ok(Match {
            path,
            method: self.method.as_deref().map(str::parse).transpose()?,
            headers: headers(&self.headers)?,
            query,
        })
    }
}

impl Matcher for GrpcMatch {
    fn translate(&self) -> Result<Match> {
        let path =
            match self.method.as_ref().map(|it| (it.r#type.as_deref(), it.service.as_deref(), it.method.as_deref())) {
                Some((Some("RegularExpression"), service, method)) => Path::Pattern(pattern(&format!(
                    "/(?:{})/(?:{})",
                    service.unwrap_or("[^/]+"),
                    method.unwrap_or("[^/]+")
                ))?),
                Some((_, Some(service), Some(method))) => Path::Exact(format!("/{service}/{method}")),
                Some((_, Some(service), None)) => Path::prefix(&format!("/{service}")),
                Some((_, None, Some(method))) => {
                    ensure!(
                        method.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'),
                        "{method:?} is no method's name"
                    );
                    Path::Pattern(pattern(&format!("/[^/]+/{method}"))?)
                }
                _ => Path::prefix("/"),
            };
        // So that a GRPCRoute leaves other requests to the HTTPRoutes of its hosts.
        let is_call = (http::header::CONTENT_TYPE, Text::Pattern(pattern("application/grpc.*")?));
        Ok(Match { path, headers: headers(&self.headers)?.into_iter().chain([is_call]).collect(), ..Match::default() })
    }
}

/// It must match the whole.
fn pattern(text: &str) -> Result<Regex> {
    let compile = |pattern: &str| Regex::new(pattern).with_context(|| format!("{text:?} is no regular expression"));
    compile(text).and_then(|_| compile(&format!("^(?:{text})$")))
}

fn text(stated: &ValueMatch) -> Result<Text> {
    let is_pattern = stated.r#type.as_deref() == Some("RegularExpression");
    Ok(if is_pattern { Text::Pattern(pattern(&stated.value)?) } else { Text::Exact(stated.value.clone()) })
}

fn name(text: &str) -> Result<HeaderName> {
    text.parse().with_context(|| format!("{text:?}"))
}

fn headers(stated: &Option<Vec<ValueMatch>>) -> Result<Vec<(HeaderName, Text)>> {
    stated.iter().flatten().map(|it| Ok((name(&it.name)?, text(it)?))).collect()
}

fn filters(stated: &Option<Vec<Filter>>) -> Result<(Changes, Option<Redirect>)> {
    let (mut changes, mut redirect) = (Changes::default(), None);
    for filter in stated.iter().flatten() {
        let lacking = || format!("the filter {} lacks its settings", filter.r#type);
        match filter.r#type.as_str() {
            "RequestHeaderModifier" => {
                modify(&mut changes.request, filter.request_header_modifier.as_ref().with_context(lacking)?)?
            }
            "ResponseHeaderModifier" => {
                modify(&mut changes.response, filter.response_header_modifier.as_ref().with_context(lacking)?)?
            }
            "RequestRedirect" => redirect = Some(redirection(filter.request_redirect.as_ref().with_context(lacking)?)?),
            "URLRewrite" => {
                let rewrite = filter.url_rewrite.as_ref().with_context(lacking)?;
                changes.host = hostname(&rewrite.hostname)?.map(HeaderValue::try_from).transpose()?;
                changes.path = rewrite.path.as_ref().map(new_path).transpose()?;
            }
            other => bail!("the filter {other} is not supported"),
        }
    }
    Ok((changes, redirect))
}

fn modify(changes: &mut HeaderChanges, HeaderModifier { set, add, remove }: &HeaderModifier) -> Result<()> {
    let free = |text: &String| {
        name(text).and_then(|it| if FRAMING.contains(&it.as_str()) { bail!("{it} cannot be changed") } else { Ok(it) })
    };
    let pairs = |stated: &Option<Vec<Header>>| -> Result<Vec<_>> {
        stated
            .iter()
            .flatten()
            .map(|it| Ok((free(&it.name)?, it.value.parse().with_context(|| it.name.clone())?)))
            .collect()
    };
    changes.set.extend(pairs(set)?);
    changes.add.extend(pairs(add)?);
    changes.remove.extend(remove.iter().flatten().map(free).collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn redirection(stated: &api::Redirect) -> Result<Redirect> {
    Ok(Redirect {
        scheme: stated.scheme.clone(),
        host: hostname(&stated.hostname)?,
        port: stated.port,
        path: stated.path.as_ref().map(new_path).transpose()?,
        status: StatusCode::from_u16(stated.status_code.unwrap_or(302))?,
    })
}

fn hostname(stated: &Option<String>) -> Result<Option<String>> {
    let is_bare = |name: &String| name.parse::<Authority>().is_ok_and(|it| it.host() == name);
    ensure!(stated.as_ref().is_none_or(is_bare), "{stated:?} is no host's name");
    Ok(stated.clone())
}

fn new_path(stated: &PathModifier) -> Result<NewPath> {
    let is_whole = stated.r#type == "ReplaceFullPath";
    let path = if is_whole { &stated.replace_full_path } else { &stated.replace_prefix_match };
    let path = path.clone().with_context(|| format!("{} lacks its path", stated.r#type))?;
    let is_path = path.starts_with('/') && path.parse::<PathAndQuery>().is_ok_and(|it| it.path() == path);
    ensure!(path.is_empty() || is_path, "{path:?} is no path");
    Ok(if is_whole { NewPath::Whole(path) } else { NewPath::Prefix(path) })
}
