//! The script that takes the kernel from one set of rules to another. `nft` applies a script as one change.

use std::collections::BTreeSet;

use super::rules::{HOOKS, LOOKUPS, Rules};

pub const TABLE: &str = "keelson-services";

/// Stands for a table of which only the names are known. No chain equals one that we want.
pub fn unknown(chains: BTreeSet<String>, mut sets: BTreeSet<String>) -> Rules {
    sets.retain(|set| LOOKUPS.iter().all(|(_, name, _)| name != set));
    let chains = chains.into_iter().map(|name| (name, vec![String::new()])).collect();
    Rules { chains, affinities: sets, is_known: false, ..Rules::default() }
}

/// Returns the script, and what the kernel has after it. What stays is not touched, so clients keep their affinity.
pub fn between(old: &Rules, mut new: Rules) -> (String, Rules) {
    // Before Linux 6.2 a chain cannot go in the change that removes it from a map. It is emptied, and goes in the next.
    for (name, _) in old.chains.iter().filter(|(_, steps)| !steps.is_empty()) {
        new.chains.entry(name.clone()).or_default();
    }
    let mut script = String::new();
    let mut say = |verb: &str, what: &str| script.push_str(&format!("{verb} ip {TABLE} {what}\n"));

    if !old.is_known {
        say("add table", "");
        for (hook, priority) in HOOKS {
            say("add chain", &format!("{hook} {{ type nat hook {hook} priority {priority}; }}"));
        }
        for (kind, name, r#type) in LOOKUPS {
            say(&format!("add {kind}"), &format!("{name} {{ type {type}; }}"));
            say(&format!("flush {kind}"), name);
        }
    }
    for name in new.affinities.difference(&old.affinities) {
        say("add set", &format!("{name} {{ type ipv4_addr; flags dynamic,timeout; }}"));
    }
    let changed = || new.chains.iter().filter(|(name, steps)| old.chains.get(*name) != Some(steps));
    for (name, _) in changed() {
        say(if old.chains.contains_key(name) { "flush chain" } else { "add chain" }, name);
    }
    for (name, steps) in changed() {
        steps.iter().for_each(|step| say("add rule", &format!("{name} {step}")));
    }
    for ((lookup, key), _) in old.elements.iter().filter(|(key, verdict)| new.elements.get(key) != Some(verdict)) {
        say("delete element", &format!("{lookup} {{ {key} }}"));
    }
    for ((lookup, key), verdict) in new.elements.iter().filter(|(key, verdict)| old.elements.get(key) != Some(verdict))
    {
        let value = verdict.as_ref().map(|verdict| format!(" : {verdict}")).unwrap_or_default();
        say("add element", &format!("{lookup} {{ {key}{value} }}"));
    }
    old.chains.keys().filter(|name| !new.chains.contains_key(*name)).for_each(|name| say("delete chain", name));
    old.affinities.difference(&new.affinities).for_each(|name| say("delete set", name));
    (script, new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::ports::example;
    use super::*;

    fn sticky(hosts: &[u8]) -> Rules {
        let endpoints = Vec::from_iter(hosts.iter().map(|&host| (host, json!({}))));
        Rules::example(&example(json!({"sessionAffinity": "ClientIP"}), &endpoints))
    }

    #[test]
    fn only_what_differs_is_written() {
        let short = |script: String| script.replace(" ip keelson-services", "").replace("tcp-10.96.0.9-80-", "");
        assert_eq!(between(&sticky(&[1, 2]), sticky(&[1, 2])).0, "");
        let (script, installed) = between(&sticky(&[1, 2]), sticky(&[1]));
        assert_eq!(
            short(script),
            "flush chain anywhere\n\
             flush chain to-10.244.0.2-8080\n\
             add rule anywhere ip saddr @to-10.244.0.1-8080 goto to-10.244.0.1-8080\n\
             add rule anywhere numgen random mod 1 vmap { 0 : goto to-10.244.0.1-8080 }\n\
             delete element hairpins { 10.244.0.2 . 10.244.0.2 }\n\
             delete set to-10.244.0.2-8080\n"
        );
        let (script, installed) = between(&installed, sticky(&[1]));
        assert_eq!((short(script).as_str(), installed), ("delete chain to-10.244.0.2-8080\n", sticky(&[1])));
    }

    #[test]
    fn a_new_agent_rewrites_all_but_the_affinities() {
        let Rules { chains, mut affinities, .. } = sticky(&[1]);
        affinities.insert("hairpins".into());
        let (script, _) = between(&unknown(chains.keys().cloned().collect(), affinities), sticky(&[1]));
        assert_eq!(script.matches("add rule").count(), chains.values().flatten().count());
        assert_eq!(script.matches("flush").count(), chains.len() + LOOKUPS.len());
        assert!(!script.contains("delete") && !script.contains("dynamic"), "{script}");
    }
}
