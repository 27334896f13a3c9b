//! What a table should hold, and the script that takes the kernel there. `nft` applies a script as one change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// They sort in the order in which they must be added.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    /// The word `set` or `map`, and a name. Its value is the declaration.
    Lookup(&'static str, String),
    /// Its value is its rules, a line each. For a chain that the kernel calls, the first line is the `type`.
    Chain(String),
    /// A lookup's name, and a key. In a set its value is empty.
    Element(String, String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Entries(pub BTreeMap<Item, String>);

impl Entries {
    /// Says whether it is new.
    pub fn lookup(&mut self, kind: &'static str, name: &str, declaration: &str) -> bool {
        self.0.insert(Item::Lookup(kind, name.to_owned()), declaration.to_owned()).is_none()
    }

    /// Returns the name.
    pub fn chain(&mut self, name: impl Into<String>, rules: impl IntoIterator<Item = String>) -> String {
        let name = name.into();
        self.0.insert(Item::Chain(name.clone()), Vec::from_iter(rules).join("\n"));
        name
    }

    /// The first value for a key holds.
    pub fn element(&mut self, lookup: &str, key: impl ToString, value: &str) {
        self.0.entry(Item::Element(lookup.to_owned(), key.to_string())).or_insert_with(|| value.to_owned());
    }
}

/// Several owners may want one item, and the least of them has its way. The cost of a change is that of one owner's.
pub struct Wanted<O> {
    claims: HashMap<Item, BTreeMap<O, Arc<str>>>,
    owned: BTreeMap<O, Vec<Item>>,
    /// What the kernel has of each item that has been touched since the last script.
    before: BTreeMap<Item, Option<Arc<str>>>,
    /// Before Linux 6.2 a chain cannot go in the change that removes it from a map. It is emptied, and goes in the next.
    emptied: BTreeSet<String>,
}

impl<O> Default for Wanted<O> {
    fn default() -> Self {
        Self { claims: HashMap::new(), owned: BTreeMap::new(), before: BTreeMap::new(), emptied: BTreeSet::new() }
    }
}

impl<O: Clone + Ord> Wanted<O> {
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    /// Replaces all that this owner wanted.
    pub fn put(&mut self, owner: &O, Entries(entries): Entries) {
        for item in self.owned.remove(owner).into_iter().flatten() {
            self.touch(&item);
            if self.claims.get_mut(&item).is_some_and(|claims| claims.remove(owner).is_some() && claims.is_empty()) {
                self.claims.remove(&item);
            }
        }
        for (item, value) in entries {
            self.touch(&item);
            let value = self.value(&item).filter(|shared| **shared == value).unwrap_or_else(|| value.into());
            self.claims.entry(item.clone()).or_default().insert(owner.clone(), value);
            self.owned.entry(owner.clone()).or_default().push(item);
        }
    }

    /// Holds only what differs from the last script. `table` is a family and a name.
    pub fn changes(&mut self, table: &str) -> String {
        let mut script = Script { table, phases: Default::default() };
        for name in std::mem::take(&mut self.emptied) {
            if !self.claims.contains_key(&Item::Chain(name.clone())) {
                script.say(Phase::Delete, "delete chain", &name);
            }
        }
        for (item, before) in std::mem::take(&mut self.before) {
            let now = self.value(&item);
            if now == before {
                continue;
            }
            match (&item, before.is_some(), now.is_some()) {
                (Item::Lookup(kind, name), _, false) => script.say(Phase::Delete, &format!("delete {kind}"), name),
                (Item::Chain(name), true, stays) => {
                    script.say(Phase::Clear, "flush chain", name);
                    self.emptied.extend((!stays).then(|| name.clone()));
                }
                (Item::Element(lookup, key), true, _) => {
                    script.say(Phase::Clear, "delete element", &format!("{lookup} {{ {key} }}"));
                }
                _ => {}
            }
            now.iter().for_each(|value| script.add(&item, value));
        }
        script.phases.concat()
    }

    /// For a table of which only the names of its lookups and chains are known. Sets that the kernel fills are kept.
    pub fn everything(&mut self, table: &str, present: impl IntoIterator<Item = Item>) -> String {
        (self.before, self.emptied) = Default::default();
        let mut script = Script { table, phases: Default::default() };
        script.say(Phase::Clear, "add table", "");
        script.say(Phase::Clear, "flush table", "");
        for item in present {
            match (self.value(&item), item) {
                (Some(declared), Item::Lookup(..)) if declared.contains("dynamic") => {}
                (Some(_), Item::Lookup(kind, name)) => script.say(Phase::Clear, &format!("flush {kind}"), &name),
                (None, Item::Lookup(kind, name)) => script.say(Phase::Delete, &format!("delete {kind}"), &name),
                (None, Item::Chain(name)) => _ = self.emptied.insert(name),
                _ => {}
            }
        }
        self.claims.keys().for_each(|item| script.add(item, &self.value(item).unwrap_or_default()));
        script.phases.concat()
    }

    fn value(&self, item: &Item) -> Option<Arc<str>> {
        self.claims.get(item)?.values().next().cloned()
    }

    fn touch(&mut self, item: &Item) {
        if !self.before.contains_key(item) {
            self.before.insert(item.clone(), self.value(item));
        }
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Clear,
    Declare,
    Fill,
    Delete,
}

struct Script<'a> {
    table: &'a str,
    phases: [String; 4],
}

impl Script<'_> {
    fn say(&mut self, phase: Phase, verb: &str, what: &str) {
        self.phases[phase as usize].push_str(&format!("{verb} {} {what}\n", self.table));
    }

    fn add(&mut self, item: &Item, value: &str) {
        match item {
            Item::Lookup(kind, name) => {
                self.say(Phase::Declare, &format!("add {kind}"), &format!("{name} {{ {value}; }}"))
            }
            Item::Chain(name) => {
                let mut rules = value.lines().peekable();
                let hook = rules.next_if(|line| line.starts_with("type ")).map(|line| format!(" {{ {line}; }}"));
                self.say(Phase::Declare, "add chain", &format!("{name}{}", hook.unwrap_or_default()));
                rules.for_each(|rule| self.say(Phase::Fill, "add rule", &format!("{name} {rule}")));
            }
            Item::Element(lookup, key) => {
                let colon = if value.is_empty() { "" } else { " : " };
                self.say(Phase::Fill, "add element", &format!("{lookup} {{ {key}{colon}{value} }}"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leading_to(chain: &str) -> Entries {
        let mut entries = Entries::default();
        entries.lookup("map", "m", "type mark : verdict");
        entries.chain(chain, ["accept".to_owned()]);
        entries.element("m", 1, &format!("goto {chain}"));
        entries
    }

    #[test]
    fn only_what_differs_is_written_and_the_least_owner_has_its_way() {
        let mut wanted = Wanted::default();
        let mut change = |owner: u8, entries| {
            wanted.put(&owner, entries);
            wanted.changes("T").replace(" T", "").replace('\n', "; ")
        };
        change(1, leading_to("a"));
        assert_eq!(change(1, leading_to("a")), "");
        assert_eq!(change(2, leading_to("b")), "add chain b; add rule b accept; ");
        assert_eq!(
            change(1, Entries::default()),
            "flush chain a; delete element m { 1 }; add element m { 1 : goto b }; "
        );
        assert_eq!(change(2, leading_to("b")), "delete chain a; ");
        assert_eq!(change(2, Entries::default()), "flush chain b; delete element m { 1 }; delete map m; ");
        assert!(wanted.is_empty() && wanted.owned.is_empty());
    }

    #[test]
    fn a_new_agent_rewrites_all_but_what_the_kernel_has_learnt() {
        let (mut wanted, mut entries) = (Wanted::default(), leading_to("a"));
        entries.lookup("set", "clients", "type ipv4_addr; flags dynamic");
        wanted.put(&(), entries);
        let lookups =
            [("map", "m"), ("set", "clients"), ("set", "old")].map(|(kind, name)| Item::Lookup(kind, name.into()));
        let script = wanted.everything("T", lookups.into_iter().chain([Item::Chain("gone".into())]));
        let removals = Vec::from_iter(script.lines().filter(|line| !line.starts_with("add")).map(str::trim));
        assert_eq!(removals, ["flush table T", "flush map T m", "delete set T old"]);
        assert_eq!(wanted.changes("T"), "delete chain T gone\n");
    }
}
