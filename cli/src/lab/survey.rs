//! How each of a lab's programs is doing.

use std::net::SocketAddr;

use anyhow::Result;
use serde::Serialize;

use crate::lab::inspect::{Inspector, node_obstacle};
use crate::lab::programs::{Program, Role};
use crate::remote::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Ready,
    NotReady,
    /// It runs, and does not answer.
    Silent,
    /// It runs, and has no probe.
    Running,
    Exited,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(skip)]
    pub program: Program,
    pub name: String,
    pub role: Role,
    pub host: String,
    pub executable: &'static str,
    pub pid: Option<u32>,
    pub address: Option<SocketAddr>,
    pub state: State,
    /// For the roles that are elected.
    pub leader: Option<bool>,
    /// A store member's newest.
    pub revision: Option<i64>,
    /// How many committed entries a store member has yet to apply.
    pub lag: Option<u64>,
    /// What keeps it from working, or what else is worth knowing.
    pub note: Option<String>,
    /// A store member's committed and applied entries.
    #[serde(skip)]
    entries: Option<(u64, u64)>,
}

impl Inspector<'_> {
    /// Asks all at once, so that silent programs cost one timeout between them.
    pub fn survey(&self, programs: impl IntoIterator<Item = Program>) -> Result<Vec<Finding>> {
        let mut findings = std::thread::scope(|scope| {
            let examine = |program| scope.spawn(move || self.examine(program));
            let questions: Vec<_> = programs.into_iter().map(examine).collect();
            questions.into_iter().map(|asked| asked.join().expect("asking does not panic")).collect::<Result<Vec<_>>>()
        })?;
        let newest = findings.iter().filter_map(|finding| Some(finding.entries?.0)).max().unwrap_or(0);
        for finding in &mut findings {
            finding.lag = finding.entries.map(|(_, applied)| newest.saturating_sub(applied));
        }
        Ok(findings)
    }

    fn examine(&self, program: Program) -> Result<Finding> {
        let pid = self.lab.engine().pid(program)?;
        Ok(match pid {
            Some(_) => Finding { pid, ..self.probe(program) },
            None => self.blank(program, State::Exited),
        })
    }

    /// Goes by the program's answers alone, and takes it to be running.
    pub fn probe(&self, program: Program) -> Finding {
        let mut finding = self.blank(program, State::Running);
        if program.role.port().is_none() {
            return finding;
        }
        finding.state = match self.ask_if_ready(program) {
            Ok(()) => State::Ready,
            Err(error) if error.is::<Refusal>() => State::NotReady,
            Err(error) => return Finding { state: State::Silent, note: Some(error.to_string()), ..finding },
        };
        if let Err(error) = self.add_details(&mut finding) {
            finding.note = Some(format!("{error:#}"));
            // A node's details come from the API server.
            if program.role != Role::NodeAgent {
                finding.state = State::Silent;
            }
        }
        finding
    }

    fn blank(&self, program: Program, state: State) -> Finding {
        let lab = self.lab;
        Finding {
            program,
            name: program.name(),
            role: program.role,
            host: program.host.to_string(),
            executable: program.executable(&lab.layout.shape),
            pid: None,
            address: if program == Program::BALANCER { Some(lab.layout.front()) } else { program.socket(lab) },
            state,
            leader: None,
            revision: None,
            lag: None,
            note: None,
            entries: None,
        }
    }

    fn add_details(&self, finding: &mut Finding) -> Result<()> {
        let program = finding.program;
        match program.role {
            Role::Store => {
                let status = self.store_status(program.host)?;
                let header = status.header.unwrap_or_default();
                (finding.leader, finding.revision) = (Some(status.leader == header.member_id), Some(header.revision));
                finding.entries = Some((status.raft_index, status.raft_applied_index));
                finding.note = Some(status.errors.join(", ")).filter(|errors| !errors.is_empty());
            }
            Role::Scheduler | Role::ControllerManager => finding.leader = Some(leads(&self.ask(program, "/metrics")?)),
            Role::NodeAgent => {
                if let Some(obstacle) = node_obstacle(&self.object(&format!("/api/v1/nodes/{}", program.host))?) {
                    (finding.state, finding.note) = (State::NotReady, Some(obstacle));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn leads(metrics: &str) -> bool {
    metrics.lines().any(|line| line.starts_with("leader_election_master_status") && line.ends_with(" 1"))
}
