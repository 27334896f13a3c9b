//! Which faults come when: drawn from a seed, or read from a scenario.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::yaml;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use crate::fault::Fault;
use crate::lab::layout::{Network, Shape};
use crate::system::parse_duration;

/// The whole history is kept in memory.
pub const MAX_DURATION: Duration = Duration::from_hours(1);
const MAX_SCENARIO_BYTES: u64 = 1 << 20;
/// A run begins with this much calm, and a scenario that states no duration ends with it.
const CALM: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// From the start of the run.
    pub at: Span,
    #[serde(rename = "do")]
    pub fault: Fault,
    /// Without it, the fault lasts until the run ends.
    #[serde(rename = "for")]
    pub lasting: Option<Span>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    pub duration: Option<Span>,
    pub probe: Option<String>,
    pub max_outage: Option<Span>,
    pub faults: Vec<Step>,
}

impl Step {
    pub fn end(&self) -> Option<Duration> {
        self.lasting.map(|lasting| self.at.0 + lasting.0)
    }
}

impl Scenario {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.len() <= MAX_SCENARIO_BYTES, "it is larger than 1 MiB");
            Self::parse(&std::fs::read(path)?)
        };
        read().with_context(|| format!("cannot use the scenario {}", path.display()))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let scenario: Self = yaml::typed(text)?.context("it holds no scenario")?;
        let is_timed_restart = |(_, step): &(_, &Step)| step.lasting.is_some() && !step.fault.lasts();
        if let Some((index, step)) = scenario.faults.iter().enumerate().find(is_timed_restart) {
            bail!(yaml::located(
                text,
                format!("faults[{index}]: `{}` is over at once, and takes no `for`; use kill", step.fault)
            ));
        }
        Ok(scenario)
    }

    pub fn natural_duration(&self) -> Duration {
        self.faults.iter().map(|step| step.end().unwrap_or(step.at.0)).max().unwrap_or_default() + CALM
    }
}

/// The same seed, duration and shape give the same faults. One in four begins before the last has ended.
pub fn draw(seed: u64, duration: Duration, shape: &Shape) -> Vec<Step> {
    let (mut random, mut steps, mut at) = (StdRng::seed_from_u64(seed), Vec::new(), CALM);
    let tenths = |random: &mut StdRng, range| Duration::from_millis(100 * random.random_range::<u64, _>(range));
    while at + Duration::from_secs(1) < duration {
        let fault = draw_fault(&mut random, shape);
        // Long enough, for a node, that its pods move.
        let range = if matches!(fault, Fault::LoseNode { .. }) { 80..200 } else { 20..120 };
        let lasting = fault.lasts().then(|| tenths(&mut random, range));
        steps.push(Step { at: Span(at), fault, lasting: lasting.map(|lasting| Span(lasting.min(duration - at))) });
        let lasting = lasting.unwrap_or_default();
        at += if random.random_ratio(1, 4) { lasting / 2 } else { lasting + tenths(&mut random, 20..60) };
    }
    steps
}

fn draw_fault(random: &mut StdRng, shape: &Shape) -> Fault {
    let mut pick = |choices: Vec<String>| choices.choose(random).cloned();
    let store =
        pick(shape.store_hosts().map(|host| host.to_string()).chain(["store-leader"; 3].map(String::from)).collect());
    let control = pick(shape.control_hosts().map(|host| host.to_string()).collect());
    let node = pick(shape.node_hosts().map(|host| host.to_string()).collect());
    let (store, control) = store.zip(control).expect("a lab has both");
    let api_server = control.replace("control", "apiserver");
    let on_node = node.iter().flat_map(|node| [format!("{node}.nodeagent"), format!("{node}.containerd")]);
    let processes = [&store, &store, &api_server, "scheduler-leader", "controller-manager-leader"].map(String::from);
    let process = pick(processes.into_iter().chain(on_node).collect()).expect("it is not empty");
    let host = pick([store.clone(), store.clone(), control.clone()].into_iter().chain(node.clone()).collect());
    let host = host.expect("it is not empty");

    let mut faults = ["kill", "kill", "pause", "pause", "restart"].map(|verb| format!("{verb} {process}")).to_vec();
    faults.extend([format!("disk-full {store}"), "restart stores".into()]);
    faults.extend(node.iter().map(|node| format!("lose-node {node}")));
    if shape.network != Network::Loopback {
        let (percent, delay) = (random.random_range(5..=40), random.random_range(20..=400));
        faults.extend([
            format!("isolate {host}"),
            format!("partition {control} stores"),
            format!("partition {store} stores,control-planes --one-way"),
            format!("partition stores,control-planes {host} --one-way"),
            format!("loss {host} --percent {percent}"),
            format!("delay {host} --by {delay}ms"),
        ]);
    }
    faults.choose(random).and_then(|fault| fault.parse().ok()).expect("each of these is a fault")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::lab::Lab;
    use crate::lab::layout::{Host, Layout};
    use crate::lab::programs::Role;

    fn can_strike(steps: &[Step], layout: &Layout) {
        let lab = Lab::new("test", "/absent".into(), layout.clone());
        let first =
            |role: Role, _| Ok(Some(role.on(if role == Role::Store { Host::Store(1) } else { Host::Control(1) })));
        steps.iter().for_each(|step| drop(step.fault.resolve_with(&lab, first).unwrap()));
    }

    #[test]
    fn a_seed_gives_the_same_faults_again_and_they_fit_the_lab() {
        let duration = Duration::from_secs(120);
        let shapes = [(3, 2, 2, Network::Isolated, 9), (1, 1, 1, Network::Uplink, 9), (1, 1, 0, Network::Loopback, 4)];
        for (stores, control_planes, nodes, network, kinds) in shapes {
            let layout = Layout::example(stores, control_planes, nodes, network);
            let of = |seed| draw(seed, duration, &layout.shape);
            assert!(of(1) == of(1) && of(1) != of(2));
            let steps: Vec<_> = (0..20).flat_map(of).collect();
            can_strike(&steps, &layout);
            assert!(steps.iter().all(|step| step.end().unwrap_or(step.at.0) <= duration));
            let verb = |step: &Step| step.fault.to_string().split(' ').next().map(String::from);
            assert_eq!(BTreeSet::from_iter(steps.iter().map(verb)).len(), kinds);
        }
    }

    #[test]
    fn the_examples_fit_a_full_lab() {
        let examples = Vec::from_iter(Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios").read_dir().unwrap());
        assert!(!examples.is_empty());
        for example in examples {
            let scenario = Scenario::read(&example.unwrap().path()).unwrap();
            can_strike(&scenario.faults, &Layout::example(3, 2, 2, Network::Isolated));
        }
    }

    #[test]
    fn a_scenario_as_people_save_it_reads_like_a_clean_one() {
        let clean = Scenario::parse(b"faults:\n- {at: 5s, for: 1m, do: kill store-1}\n").unwrap();
        let saved =
            "\u{feff}# a note\r\n---\r\n---\r\nfaults:\r\n- at: 5s\r\n  for: 60s\r\n  do: kill  store-1\r\n---\r\n";
        assert_eq!(Scenario::parse(saved.as_bytes()).unwrap(), clean);
        assert_eq!(clean.natural_duration(), Duration::from_secs(69));
    }

    #[test]
    fn a_bad_scenario_is_refused_with_its_line_and_cause() {
        for (text, cause, line) in [
            ("faults:\n- at: 5s\n  do: explode store-1\n", "is no fault", "line 3"),
            ("faults:\n- at: 5\n  do: kill store-1\n", "with a unit", "line 2"),
            ("faults: []\nprobes: x\n", "probes", "line 2"),
            ("faults:\n- {at: 1s, for: 1s, do: restart store-1}\n", "takes no `for`", "line 2"),
            ("# nothing\n", "no scenario", ""),
        ] {
            let error = Scenario::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains(line), "{error}");
        }
    }
}
