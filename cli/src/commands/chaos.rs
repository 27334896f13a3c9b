//! `keelson chaos`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_api::yaml;

use crate::chaos::report::Report;
use crate::chaos::schedule::{self, MAX_DURATION, Scenario, Step};
use crate::chaos::{self, Plan};
use crate::commands::progress::say;
use crate::lab::{AnyChoice, Lab};
use crate::system::{self, parse_duration};

const DEFAULT_DURATION: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// A YAML file that says which faults come when
    #[arg(conflicts_with = "seed")]
    scenario: Option<PathBuf>,
    /// Draw the faults from this seed [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long faults go on, up to 1h [default: 1m, or what the scenario needs]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// A shell command that tests your application. It must pass before the faults, and again after them
    #[arg(long, value_name = "COMMAND")]
    probe: Option<String>,
    /// For how long the probe may fail in a row [default: any time]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_outage: Option<Duration>,
    /// The folder for report.html, report.json and history.json
    #[arg(long, value_name = "DIR", default_value = "chaos-report")]
    out: PathBuf,
    /// Print the faults as a scenario, and do nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<()> {
    let lab = args.lab.open()?;
    let plan = plan(&args, &lab)?;
    if args.dry_run {
        return super::print(&as_scenario(&plan));
    }
    std::fs::create_dir_all(&args.out).with_context(|| format!("cannot make {}", args.out.display()))?;
    say(&format!("Chaos for {:?}, {}. Ctrl-C heals everything.", plan.duration, plan.title));
    let history = chaos::run(&lab, &plan, &*system::catch_interrupts()?)?;
    let report = Report::new(&plan, &lab.layout.shape, &history);
    super::print(&format!("\n{}", report.summary()))?;
    report.save(&history, &args.out).with_context(|| format!("cannot write the report to {}", args.out.display()))?;
    super::print(&format!("\nThe report is {}\n", args.out.join("report.html").display()))?;
    ensure!(!report.interrupted, "interrupted; all faults are healed");
    ensure!(report.passed, "a check found a violation, with {}", plan.title);
    Ok(())
}

/// Flags win over the scenario.
fn plan(args: &Args, lab: &Lab) -> Result<Plan> {
    let scenario = args.scenario.as_deref().map(Scenario::read).transpose()?;
    let stated = scenario.as_ref().map(|scenario| scenario.duration.map_or(scenario.natural_duration(), |span| span.0));
    let duration = args.duration.or(stated).unwrap_or(DEFAULT_DURATION);
    ensure!(duration <= MAX_DURATION, "a run lasts at most an hour");
    let seed = args.seed.unwrap_or_else(|| rand::random_range(0..1_000_000));
    let title = args.scenario.as_ref().map_or(format!("seed {seed}"), |path| format!("scenario {}", path.display()));
    let drawn = || Scenario { faults: schedule::draw(seed, duration, &lab.layout.shape), ..Scenario::default() };
    let scenario = scenario.unwrap_or_else(drawn);
    let check = |step: &Step| {
        if step.at.0 >= duration {
            bail!("`{}` is due at {:?}, but the run ends at {duration:?}", step.fault, step.at.0);
        }
        // Who will hold an office is not known yet, so the first stands in for the leader, and the second for another.
        let holder = |role, leads: bool| Ok(lab.layout.shape.programs_of(role).nth((!leads).into()));
        step.fault.resolve_with(lab, holder).with_context(|| format!("`{}` does not fit this lab", step.fault))
    };
    for (index, step) in scenario.faults.iter().enumerate() {
        let text = || args.scenario.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        check(step).map_err(|error| {
            anyhow::anyhow!("{title}: {}", yaml::located(&text(), format!("faults[{index}]: {error:#}")))
        })?;
    }
    let probe = args.probe.clone().or(scenario.probe);
    let max_outage = args.max_outage.or(scenario.max_outage.map(|span| span.0));
    ensure!(probe.is_some() || max_outage.is_none(), "a longest outage needs a probe");
    Ok(Plan { title, steps: scenario.faults, duration, probe, max_outage })
}

fn as_scenario(plan: &Plan) -> String {
    let time = |duration: Duration| format!("{}s", duration.as_secs_f64());
    let mut text = format!("duration: {}\n", time(plan.duration));
    text.extend(plan.probe.iter().map(|probe| format!("probe: {}\n", serde_json::Value::from(probe.as_str()))));
    text.extend(plan.max_outage.map(|limit| format!("maxOutage: {}\n", time(limit))));
    text.push_str(if plan.steps.is_empty() { "faults: []\n" } else { "faults:\n" });
    for step in &plan.steps {
        text.push_str(&format!("- at: {}\n  do: {}\n", time(step.at.0), step.fault));
        text.extend(step.lasting.map(|lasting| format!("  for: {}\n", time(lasting.0))));
    }
    text
}
