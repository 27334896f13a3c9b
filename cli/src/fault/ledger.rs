//! The faults in force. Whoever changes them holds the lab's lock.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::fault::effects::{self, Effects};
use crate::lab::engine::Filter;
use crate::lab::inspect::Inspector;
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{Lab, network};
use crate::system;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: u32,
    pub fault: Fault,
}

pub struct Ledger<'a> {
    lab: &'a Lab,
    entries: Vec<Entry>,
}

fn path(lab: &Lab) -> PathBuf {
    lab.folder.join("faults.json")
}

impl Fault {
    /// The same with a process in place of each office. `holder` finds who is in an office.
    pub fn resolve_with(&self, lab: &Lab, holder: impl Fn(Role, bool) -> Result<Option<Program>>) -> Result<Self> {
        let mut fault = self.clone();
        for target in fault.targets_mut() {
            *target = target.resolve(&lab.layout.shape, &holder)?;
        }
        effects::check(&fault, &lab.layout).map(|()| fault)
    }

    /// Asks the lab who is in each office.
    pub fn resolve(&self, lab: &Lab) -> Result<Self> {
        self.resolve_with(lab, |role, leads| {
            let ledger = Ledger::read(lab)?;
            let awake = lab.layout.shape.programs_of(role).filter(|program| !ledger.affects(*program));
            let findings = Inspector::new(lab)?.survey(awake)?;
            Ok(findings.into_iter().find(|finding| finding.leader == Some(leads)).map(|finding| finding.program))
        })
    }
}

impl<'a> Ledger<'a> {
    pub fn read(lab: &'a Lab) -> Result<Self> {
        Ok(Self { lab, entries: system::read_json(&path(lab))?.unwrap_or_default() })
    }

    /// For a lab that has halted, where a full disk is all that lasts.
    pub fn forget(lab: &Lab) -> Result<()> {
        lab.layout.shape.store_hosts().try_for_each(|host| lab.engine().set_disk_full(host, false))?;
        system::remove(&path(lab))
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// What must not be restarted.
    pub fn held_down(&self) -> BTreeSet<Program> {
        self.effects().down
    }

    /// Whether a fault keeps a program from running.
    pub fn affects(&self, program: Program) -> bool {
        let effects = self.effects();
        effects.down.contains(&program) || effects.paused.contains(&program)
    }

    /// Takes a resolved fault. A restart is over when this returns, and so is a fault that failed.
    pub fn inject(&mut self, fault: Fault) -> Result<Entry> {
        let entry = Entry { id: self.entries.last().map_or(1, |last| last.id + 1), fault };
        let before = self.effects();
        self.entries.push(entry.clone());
        self.save()?;
        let outcome = self.bring_about(&before, &self.effects());
        if outcome.is_err() || !entry.fault.lasts() {
            let healed = self.heal(|other| other.id == entry.id);
            return outcome.and(healed).map(|_| entry);
        }
        Ok(entry)
    }

    /// Returns the faults that it ended.
    pub fn heal(&mut self, is_meant: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let before = self.effects();
        let healed = Vec::from_iter(self.entries.extract_if(.., |entry| is_meant(entry)));
        if !healed.is_empty() {
            self.bring_about(&before, &self.effects()).and_then(|()| self.save())?;
        }
        Ok(healed)
    }

    /// For when the lab has gained a host.
    pub fn renew_rules(&self) -> Result<()> {
        let effects = self.effects();
        self.filter(effects.links.keys(), &effects)
    }

    /// For when the lab has gained or lost a node.
    pub fn renew_service_route(&self) -> Result<()> {
        network::route_services(self.lab, self.effects().soundest_node(&self.lab.layout.shape))
    }

    fn effects(&self) -> Effects {
        Effects::of(self.entries.iter().map(|entry| &entry.fault), &self.lab.layout)
    }

    fn save(&self) -> Result<()> {
        system::write_private(&path(self.lab), serde_json::to_vec_pretty(&self.entries)?)
    }

    fn bring_about(&self, old: &Effects, new: &Effects) -> Result<()> {
        let (engine, revived) = (self.lab.engine(), &old.down - &new.down);
        old.paused.difference(&new.paused).try_for_each(|&program| engine.set_paused(program, false))?;
        old.full
            .symmetric_difference(&new.full)
            .try_for_each(|&host| engine.set_disk_full(host, new.full.contains(&host)))?;
        new.down.difference(&old.down).try_for_each(|&program| engine.kill(program))?;
        revived.iter().try_for_each(|&program| engine.revive(program))?;
        // A container that starts again has a new network.
        if old.links != new.links || !revived.is_empty() {
            self.filter(old.links.keys().chain(new.links.keys()), new)?;
        }
        let shape = &self.lab.layout.shape;
        if shape.has_namespaces() && old.soundest_node(shape) != new.soundest_node(shape) {
            network::route_services(self.lab, new.soundest_node(shape))?;
        }
        new.paused.iter().try_for_each(|&program| engine.set_paused(program, true))
    }

    fn filter<'h>(&self, hosts: impl Iterator<Item = &'h Host>, effects: &Effects) -> Result<()> {
        let filter =
            |&host| Filter { host, rules: effects.rules(host, &self.lab.layout), delays: effects.delays(host) };
        let filters = Vec::from_iter(BTreeSet::from_iter(hosts).into_iter().map(filter));
        if filters.is_empty() { Ok(()) } else { self.lab.engine().filter(&filters) }
    }
}
