//! Priority and fairness: a FlowSchema gives each request a level, and the levels share the server's seats.

mod defaults;
mod matching;
mod seating;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use keelson_api::authentication::UserInfo;
use keelson_api::flowcontrol::{FlowSchema, PriorityLevelConfiguration as Level};
use keelson_process::Process;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

pub use self::defaults::keep;
use self::seating::{Limits, Seating, Ticket, Welcome};
use crate::auth::Access;
use crate::cache::{Cache, Derived};
use crate::status::{Error, Result};

const MAX_WAIT: Duration = Duration::from_secs(15);
/// A refusal takes this long, or a client that ignores `Retry-After` would keep the server busy with refusing.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Fairness")]
pub struct FairnessFlags {
    /// With the next, how many requests the priority levels may have at work
    #[arg(long, value_name = "COUNT", default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..))]
    max_requests_inflight: u16,
    /// Added to the last
    #[arg(long, value_name = "COUNT", default_value_t = 200)]
    max_mutating_requests_inflight: u16,
}

pub struct Fairness {
    seats: usize,
    /// In the order in which they are tried.
    classes: Derived<Vec<Arc<Class>>, 2>,
    seating: Mutex<Seating<oneshot::Sender<()>>>,
    arrivals: AtomicU64,
    refusals: Family<[(&'static str, String); 3], Counter>,
}

/// A schema, and the level that it names.
#[derive(Default)]
pub struct Class {
    schema: FlowSchema,
    level: Level,
}

/// Gives its place up when it is dropped.
pub struct Seat<'a>(&'a Fairness, Ticket);

impl Fairness {
    pub fn new(flags: FairnessFlags, process: &Process) -> Self {
        let help = "Requests that priority and fairness refused";
        Self {
            seats: usize::from(flags.max_requests_inflight) + usize::from(flags.max_mutating_requests_inflight),
            classes: Derived::default(),
            seating: Mutex::default(),
            arrivals: AtomicU64::new(1),
            refusals: process.register("apiserver_flowcontrol_rejected_requests", help, Family::default()),
        }
    }

    /// `None` only until the defaults are there.
    pub fn classify(&self, cache: &Cache, user: &UserInfo, access: &Access) -> Option<Arc<Class>> {
        let (schemas, levels) = (cache.of::<FlowSchema>(), cache.of::<Level>());
        let classes = self.classes.get([schemas, levels], || {
            let levels: Vec<Level> = levels.all("").iter().map(|level| level.owned()).collect();
            wake(self.seating.lock().configure(share_out(self.seats, &levels)));
            let class = |schema: FlowSchema| {
                let level =
                    levels.iter().find(|level| level.metadata.name == schema.spec.priority_level_configuration.name);
                Some(Arc::new(Class { level: level?.clone(), schema }))
            };
            let mut classes: Vec<_> = schemas.all("").iter().filter_map(|schema| class(schema.owned())).collect();
            classes.sort_by_key(|class| class.schema.spec.matching_precedence);
            classes
        });
        classes.iter().find(|class| matching::takes(&class.schema, user, access)).cloned()
    }

    /// An exempt request needs none.
    pub async fn seat(&self, class: &Class, user: &UserInfo, access: &Access) -> Result<Option<Seat<'_>>> {
        if class.level.spec.r#type == "Exempt" {
            return Ok(None);
        }
        let (level, flow) = (class.level.metadata.name.clone(), matching::flow(&class.schema, user, access));
        let (ticket, (waker, called)) =
            (Ticket { level, flow, number: self.arrivals.fetch_add(1, Relaxed) }, oneshot::channel());
        let welcome = self.seating.lock().arrive(&ticket, waker);
        let reason = if welcome == Welcome::Refused {
            sleep(REFUSAL_DELAY).await;
            "queue-full"
        } else {
            let seat = Seat(self, ticket);
            if welcome == Welcome::Seated || timeout(MAX_WAIT, called).await.is_ok() {
                return Ok(Some(seat));
            }
            "time-out"
        };
        let (schema, level) = (class.schema.metadata.name.clone(), class.level.metadata.name.clone());
        self.refusals
            .get_or_create(&[("flow_schema", schema), ("priority_level", level), ("reason", reason.into())])
            .inc();
        Err(Error::new(429, "TooManyRequests", "Too many requests, please try again later.").retry_soon())
    }
}

impl Class {
    pub fn name_in(&self, headers: &mut HeaderMap) {
        for (name, uid) in [
            ("x-kubernetes-pf-flowschema-uid", &self.schema.metadata.uid),
            ("x-kubernetes-pf-prioritylevel-uid", &self.level.metadata.uid),
        ] {
            headers.extend(HeaderValue::try_from(uid).map(|uid| (HeaderName::from_static(name), uid)));
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        wake(self.0.seating.lock().leave(&self.1));
    }
}

fn wake(seated: Vec<oneshot::Sender<()>>) {
    seated.into_iter().for_each(|waker| _ = waker.send(()));
}

fn share_out(seats: usize, levels: &[Level]) -> HashMap<String, Limits> {
    let count = |number: i32| usize::try_from(number).unwrap_or(0);
    let stated = |Level { spec, .. }: &Level| {
        let exempt = spec.exempt.as_ref().map(|it| [it.nominal_concurrency_shares, it.lendable_percent]);
        let limited = spec.limited.as_ref().map(|it| [it.nominal_concurrency_shares, it.lendable_percent]);
        limited.or(exempt).unwrap_or_default().map(|number| count(number.unwrap_or(0)))
    };
    let all_shares = levels.iter().map(|level| stated(level)[0]).sum::<usize>().max(1);
    let limits = |level: &Level| {
        let ([shares, lent], limited) = (stated(level), level.spec.limited.as_deref().cloned().unwrap_or_default());
        let (seats, queuing) =
            ((seats * shares).div_ceil(all_shares), limited.limit_response.queuing.unwrap_or_default());
        let percent = |percent: usize| (seats * percent + 50) / 100;
        Limits {
            seats,
            lends: percent(lent),
            borrows: limited.borrowing_limit_percent.map_or(usize::MAX, |most| percent(count(most))),
            waiting: count(queuing.queues) * count(queuing.queue_length_limit),
            waiting_per_flow: count(queuing.hand_size) * count(queuing.queue_length_limit),
        }
    };
    levels.iter().map(|level| (level.metadata.name.clone(), limits(level))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seats_follow_shares() {
        let all = share_out(600, &defaults::levels());
        let ordinary = Limits { seats: 49, lends: 25, borrows: usize::MAX, waiting: 6400, waiting_per_flow: 300 };
        assert_eq!((all["global-default"], all["catch-all"].seats, all["catch-all"].waiting), (ordinary, 13, 0));
    }
}
