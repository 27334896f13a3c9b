//! One entry of `profiles`: the changes that it makes to the program's own profile.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::Profile;
use crate::framework::Point;

/// Upstream's plugins that have no twin here. Files name them, mostly to switch them off.
const MISSING: [&str; 1] = ["DynamicResources"];
const ALL: &str = "*";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct StatedProfile {
    pub scheduler_name: Option<String>,
    percentage_of_nodes_to_score: Option<usize>,
    plugins: Plugins,
    plugin_config: Vec<PluginConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Plugins {
    multi_point: Switches,
    pre_enqueue: Switches,
    queue_sort: Switches,
    pre_filter: Switches,
    filter: Switches,
    post_filter: Switches,
    pre_score: Switches,
    score: Switches,
    reserve: Switches,
    permit: Switches,
    pre_bind: Switches,
    bind: Switches,
    post_bind: Switches,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Switches {
    enabled: Vec<Named>,
    disabled: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    #[serde(default)]
    weight: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginConfig {
    name: String,
    #[serde(default)]
    args: Value,
}

/// A profile that is being changed.
struct Editor<'a> {
    profile: Profile,
    warnings: &'a mut Vec<String>,
}

impl StatedProfile {
    pub fn apply(&self, base: &Profile, percentage: Option<usize>, warnings: &mut Vec<String>) -> Result<Profile> {
        let mut editor = Editor { profile: base.clone(), warnings };
        if let Some(name) = &self.scheduler_name {
            keelson_api::names::dns_subdomain(name).map_err(anyhow::Error::msg).context("schedulerName")?;
            editor.profile.name.clone_from(name);
        }
        let percentage = self.percentage_of_nodes_to_score.or(percentage);
        ensure!(percentage <= Some(100), "percentageOfNodesToScore is at most 100");
        editor.profile.percentage_of_nodes = percentage.filter(|percentage| *percentage > 0);
        editor.switch(&self.plugins)?;
        let mut seen = HashSet::new();
        for PluginConfig { name, args } in &self.plugin_config {
            ensure!(seen.insert(name), "pluginConfig names {name} twice");
            let Some(position) = editor.wanted(name)? else { continue };
            let member = &mut editor.profile.members[position];
            member.plugin =
                member.plugin.configured(args.clone()).with_context(|| format!("the args of {name}"))?.into();
        }
        Ok(editor.profile)
    }
}

impl Editor<'_> {
    fn switch(&mut self, plugins: &Plugins) -> Result<()> {
        let points = [
            (Point::PreEnqueue, None, &plugins.pre_enqueue),
            (Point::Filter, Some(("preFilter", &plugins.pre_filter)), &plugins.filter),
            (Point::PostFilter, None, &plugins.post_filter),
            (Point::Score, Some(("preScore", &plugins.pre_score)), &plugins.score),
            (Point::Reserve, None, &plugins.reserve),
            (Point::Permit, None, &plugins.permit),
            (Point::PreBind, None, &plugins.pre_bind),
            (Point::Bind, None, &plugins.bind),
            (Point::PostBind, None, &plugins.post_bind),
        ];
        for (point, before, switches) in points {
            self.apply(point, &plugins.multi_point, false)?;
            if let Some((_, before)) = before {
                self.enable(point, &before.enabled, false)?;
            }
            self.apply(point, switches, true)?;
            let Some((field, before)) = before else { continue };
            let off = self.positions(&before.disabled)?;
            let is_back = |name| before.enabled.iter().any(|it| it.name == name);
            for position in self.profile.points[point as usize].iter().filter(|position| off.contains(position)) {
                let name = self.profile.members[*position].plugin.name();
                let warning =
                    format!("{name} is disabled at {field} alone, which has no effect: disable it at the next point");
                self.warnings.extend((!is_back(name)).then_some(warning));
            }
        }
        for Named { name, weight } in plugins.multi_point.enabled.iter().chain(&plugins.score.enabled) {
            if let Some(position) = self.position(name)? {
                self.profile.members[position].weight = i64::from(*weight).max(1);
            }
        }

        let (order, sort) = (self.profile.order.name(), &plugins.queue_sort);
        let is_kept =
            sort.enabled.iter().all(|it| it.name == order) && (sort.disabled.is_empty() || !sort.enabled.is_empty());
        ensure!(is_kept, "queueSort must be {order}, the only one that this program has");
        Ok(())
    }

    fn apply(&mut self, point: Point, switches: &Switches, go_first: bool) -> Result<()> {
        let off = self.positions(&switches.disabled)?;
        self.profile.points[point as usize].retain(|position| !off.contains(position));
        self.enable(point, &switches.enabled, go_first)
    }

    /// Unless they are to go first, those that are on already keep their places, and the others go last.
    fn enable(&mut self, point: Point, named: &[Named], go_first: bool) -> Result<()> {
        let mut on = Vec::new();
        for Named { name, .. } in named {
            on.extend(self.wanted(name)?);
        }
        let called = &mut self.profile.points[point as usize];
        let mut all = if go_first { [on, called.clone()] } else { [called.clone(), on] }.concat();
        let mut seen = HashSet::new();
        all.retain(|position| seen.insert(*position));
        *called = all;
        Ok(())
    }

    fn positions(&self, named: &[Named]) -> Result<Vec<usize>> {
        if named.iter().any(|it| it.name == ALL) {
            return Ok((0..self.profile.members.len()).collect());
        }
        named.iter().filter_map(|it| self.position(&it.name).transpose()).collect()
    }

    /// For a plugin that the file wants to run.
    fn wanted(&mut self, name: &str) -> Result<Option<usize>> {
        let warning = format!("this scheduler has no plugin {name}, and goes on without it");
        if MISSING.contains(&name) && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
        self.position(name)
    }

    fn position(&self, name: &str) -> Result<Option<usize>> {
        let names = Vec::from_iter(self.profile.members.iter().map(|member| member.plugin.name()));
        match names.iter().position(|known| *known == name) {
            None if !MISSING.contains(&name) && name != self.profile.order.name() => {
                bail!("there is no plugin {name}. There are {}", names.join(", "))
            }
            position => Ok(position),
        }
    }
}
