//! `keelson status`

use anyhow::Result;
use serde_json::json;

use crate::fault::Ledger;
use crate::lab::AnyChoice;
use crate::lab::credentials::OUTER_KUBECONFIG;
use crate::lab::inspect::Inspector;
use crate::lab::programs::Role;
use crate::lab::survey::{Finding, State};

type Row = [String; 5];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let lab = &args.lab.open()?;
    let (findings, ledger) = (Inspector::new(lab)?.survey(lab.layout.shape.programs())?, Ledger::read(lab)?);
    let kubeconfig = lab.path(OUTER_KUBECONFIG);
    if args.json {
        let all =
            json!({"name": lab.name, "kubeconfig": kubeconfig, "processes": findings, "faults": ledger.entries()});
        return super::print(&format!("{all:#}\n"));
    }
    let heading = ["PROCESS", "PID", "STATE", "ADDRESS", "DETAIL"].map(String::from);
    let mut text = super::table(&Vec::from_iter([heading].into_iter().chain(findings.iter().map(row))));
    text.push('\n');
    text.extend(ledger.entries().iter().map(|entry| format!("fault {}: {}\n", entry.id, entry.fault)));
    if findings.iter().all(|finding| finding.state == State::Exited) {
        text.push_str("The lab is stopped.\n");
    }
    super::print(&format!("{text}kubeconfig: {kubeconfig}\n"))
}

fn row(finding: &Finding) -> Row {
    let state = match finding.state {
        State::Ready => "ready",
        State::NotReady => "not ready",
        State::Silent => "silent",
        State::Running => "running",
        State::Exited => "exited",
    };
    let other = if finding.role == Role::Store { "follower" } else { "standby" };
    let details = [
        (finding.executable != finding.role.executable()).then(|| finding.executable.into()),
        finding.leader.map(|leads| if leads { "leader" } else { other }.into()),
        finding.revision.map(|revision| format!("revision {revision}")),
        finding.lag.map(|lag| format!("{lag} behind")),
        finding.note.clone(),
    ];
    let pid = finding.pid.map_or("-".into(), |pid| pid.to_string());
    let address = finding.address.map_or("-".into(), |address| address.to_string());
    [finding.name.clone(), pid, state.into(), address, Vec::from_iter(details.into_iter().flatten()).join(", ")]
}
