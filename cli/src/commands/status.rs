//! `keelson status`

use anyhow::Result;

use crate::lab::credentials::OUTER_KUBECONFIG;
use crate::lab::inspect::{Inspector, Refusal, node_obstacle};
use crate::lab::programs::{Program, Role};
use crate::lab::{Choice, LOGS, Lab};

type Row = [String; 5];

pub fn run(choice: &Choice) -> Result<()> {
    let lab = &choice.open()?;
    let inspector = &Inspector::new(lab)?;
    let mut rows = vec![["PROCESS", "PID", "STATE", "ADDRESS", "DETAIL"].map(String::from)];
    // All at once, so that silent processes cost one timeout between them.
    std::thread::scope(|scope| {
        let programs = lab.layout.shape.programs().into_iter();
        let questions: Vec<_> = programs.map(|program| scope.spawn(move || row(lab, inspector, program))).collect();
        questions
            .into_iter()
            .try_for_each(|question| question.join().expect("asking does not panic").map(|row| rows.push(row)))
    })?;
    super::print(&format!(
        "{}\nkubeconfig: {}\nlogs:       {}\n",
        table(&rows),
        lab.path(OUTER_KUBECONFIG),
        lab.path(LOGS)
    ))
}

fn row(lab: &Lab, inspector: &Inspector, program: Program) -> Result<Row> {
    let pid = lab.pid(program)?;
    let (state, detail) = match (pid, program.role.port()) {
        (None, _) => ("exited", String::new()),
        (_, None) => ("running", String::new()),
        _ => match inspector.ask(program, "/readyz") {
            Ok(_) => ("ready", detail(inspector, program).unwrap_or_else(|error| format!("unknown: {error}"))),
            Err(error) if error.is::<Refusal>() => ("not ready", String::new()),
            Err(error) => ("silent", error.to_string()),
        },
    };
    let address = if program.role == Role::Balancer { Some(lab.layout.front()) } else { program.socket(lab) };
    let text = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    let (pid, address) = (text(pid.map(|pid| pid.to_string())), text(address.map(|address| address.to_string())));
    Ok([program.name(), pid, state.into(), address, detail])
}

fn detail(inspector: &Inspector, program: Program) -> Result<String> {
    Ok(match program.role {
        Role::Store => {
            let status = inspector.store_status(program.host)?;
            let header = status.header.unwrap_or_default();
            let part = if status.leader == header.member_id { "leader" } else { "follower" };
            format!("{part}, revision {}", header.revision)
        }
        Role::Scheduler | Role::ControllerManager => {
            if leads(&inspector.ask(program, "/metrics")?) { "leader" } else { "standby" }.into()
        }
        Role::NodeAgent => {
            let node = inspector.object(&format!("/api/v1/nodes/{}", program.host))?;
            node_obstacle(&node)
                .unwrap_or_else(|| format!("pods in {}", node["spec"]["podCIDR"].as_str().unwrap_or("no range")))
        }
        _ => String::new(),
    })
}

fn leads(metrics: &str) -> bool {
    metrics.lines().any(|line| line.starts_with("leader_election_master_status") && line.ends_with(" 1"))
}

fn table(rows: &[Row]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &Row| {
        let cells: String =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
