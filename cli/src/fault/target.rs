//! Whom a fault strikes.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

use crate::lab::layout::{Host, Shape};
use crate::lab::programs::{Program, Role};

/// The words whose meaning is asked of the lab: each with a role, and whether its leader is meant.
const OFFICES: [(&str, Role, bool); 6] = [
    ("store-leader", Role::Store, true),
    ("store-follower", Role::Store, false),
    ("scheduler-leader", Role::Scheduler, true),
    ("scheduler-standby", Role::Scheduler, false),
    ("controller-manager-leader", Role::ControllerManager, true),
    ("controller-manager-standby", Role::ControllerManager, false),
];

/// Processes, hosts, groups of hosts and offices, separated by commas.
#[derive(Clone, Debug, PartialEq)]
pub struct Target(Vec<String>);

impl Target {
    /// The same with a process in place of each office. `holder` finds who is in an office.
    pub fn resolve(&self, shape: &Shape, holder: &impl Fn(Role, bool) -> Result<Option<Program>>) -> Result<Self> {
        let mut names = Vec::new();
        for word in &self.0 {
            if let Some(&(_, role, leads)) = OFFICES.iter().find(|(office, ..)| office == word) {
                names.push(holder(role, leads)?.with_context(|| format!("there is no {word} now"))?.name());
                continue;
            }
            if !strikable(shape).any(|program| means(word, program)) {
                let offices = OFFICES.map(|(office, ..)| office).join(", ");
                bail!(
                    "the lab has no {word}. Name a process from `keelson status`, a host such as control-1, or one of: \
                     stores, control-planes, nodes, {offices}"
                );
            }
            names.push(word.clone());
        }
        Ok(Self(names))
    }

    /// Of a resolved target.
    pub fn programs(&self, shape: &Shape) -> BTreeSet<Program> {
        strikable(shape).filter(|program| self.0.iter().any(|word| means(word, *program))).collect()
    }

    /// Of a resolved target.
    pub fn hosts(&self, shape: &Shape) -> BTreeSet<Host> {
        self.programs(shape).into_iter().map(|program| program.host).collect()
    }

    pub fn names(&self, host: Host) -> bool {
        let mut programs = host.programs().chain(host.optional_programs());
        programs.any(|program| self.0.iter().any(|word| means(word, program)))
    }
}

fn strikable(shape: &Shape) -> impl Iterator<Item = Program> {
    shape.programs().into_iter().filter(|program| program.host != Host::Door)
}

fn means(word: &str, program: Program) -> bool {
    match (word, program.host) {
        ("stores", Host::Store(_)) | ("control-planes", Host::Control(_)) | ("nodes", Host::Node(_)) => true,
        (_, host) => word == program.name() || word == host.to_string(),
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let words: Vec<_> = text.split(',').map(String::from).collect();
        if words.iter().any(String::is_empty) { Err("expected names, separated by commas") } else { Ok(Self(words)) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::layout::{Layout, Network};

    #[test]
    fn offices_become_names() {
        let shape = Layout::example(3, 2, 0, Network::Isolated).shape;
        let holder =
            |role: Role, leads: bool| Ok((role == Role::Scheduler && leads).then_some(role.on(Host::Control(2))));
        let resolve = |text: &str| {
            let resolved = text.parse::<Target>().unwrap().resolve(&shape, &holder);
            resolved.map_or_else(|error| error.to_string(), |target| target.to_string())
        };
        assert_eq!(resolve("scheduler-leader,stores,control-1"), "scheduler-2,stores,control-1");
        assert_eq!(resolve("store-leader"), "there is no store-leader now");
        for absent in ["nodes", "store-4", "supervisor", "door"] {
            assert!(resolve(absent).starts_with(&format!("the lab has no {absent}.")));
        }
    }

    #[test]
    fn a_program_names_only_its_own_host() {
        let hosts = [Host::Store(1), Host::Control(1), Host::Node(1)];
        let named = |text: &str| hosts.map(|host| text.parse::<Target>().unwrap().names(host));
        assert_eq!(named("gitops-1"), [false, true, false]);
        assert_eq!(named("node-1.gateway"), [false, false, true]);
        assert_eq!(named("store-1,node-1.proxy"), [true, false, true]);
    }
}
