//! What probes and hooks do to a container: run a command in it, or reach one of its ports.

mod grpc;
mod http;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelson_api::IntOrString;
use keelson_api::core::{Container, LifecycleHandler, Probe};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::config::env::{Env, expand};
use crate::runtime::{Runtime, explain};

/// How much of a command's output goes into an Event.
const MAX_OUTPUT_BYTES: usize = 512;
/// How much longer than a command's own limit the runtime may take to end it.
const EXEC_SLACK: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed(String),
    /// It could not be tried.
    Unknown(String),
}

pub struct Target {
    pub runtime: Runtime,
    pub container: Container,
    pub id: String,
    pub address: Option<String>,
}

impl Target {
    pub async fn probe(&self, probe: &Probe, limit: Duration) -> Outcome {
        if let Some(exec) = &probe.exec {
            let literal = self.container.env.iter().filter(|variable| variable.value_from.is_none());
            let env: Env = literal.map(|variable| (variable.name.clone(), variable.value.clone())).collect();
            let command = exec.command.iter().map(|word| expand(word, &env)).collect();
            let outcome = timeout(limit + EXEC_SLACK, self.exec(command, limit)).await;
            return outcome.unwrap_or_else(|_| Outcome::Unknown("the container runtime does not answer".to_owned()));
        }
        match timeout(limit, self.probe_port(probe)).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => Outcome::Unknown(format!("{error:#}")),
            Err(_) => Outcome::Failed(format!("no answer within {limit:?}")),
        }
    }

    /// An error means that the probe could not be tried.
    async fn probe_port(&self, probe: &Probe) -> Result<Outcome> {
        let answer = if let Some(get) = &probe.http_get {
            let (host, port) = self.place(&get.host, &get.port)?;
            http::check(host, port, get).await
        } else if let Some(tcp) = &probe.tcp_socket {
            let (host, port) = self.place(&tcp.host, &tcp.port)?;
            TcpStream::connect((host, port)).await.map(drop).with_context(|| format!("connect to {host} port {port}"))
        } else {
            let grpc = probe.grpc.as_ref().context("the probe has no action")?;
            let (host, port) = self.place("", &IntOrString::Int(grpc.port))?;
            grpc::check(host, port, grpc.service.clone().unwrap_or_default()).await
        };
        Ok(answer.map_or_else(|error| Outcome::Failed(format!("{error:#}")), |()| Outcome::Passed))
    }

    /// It has no limit of its own.
    pub async fn run_hook(&self, hook: &LifecycleHandler) -> Result<()> {
        if let Some(exec) = &hook.exec {
            if let Outcome::Failed(why) | Outcome::Unknown(why) = self.exec(exec.command.clone(), Duration::ZERO).await
            {
                bail!(why);
            }
        } else if let Some(get) = &hook.http_get {
            let (host, port) = self.place(&get.host, &get.port)?;
            // A hook has done its work once it is delivered, whatever the answer.
            http::get(host, port, get).await?;
        } else {
            let pause = hook.sleep.as_ref().context("a hook must be exec, httpGet or sleep")?;
            sleep(Duration::from_secs(pause.seconds.unsigned_abs())).await;
        }
        Ok(())
    }

    /// A limit of zero is none.
    async fn exec(&self, command: Vec<String>, limit: Duration) -> Outcome {
        match self.runtime.exec(&self.id, command, limit.as_secs().cast_signed()).await {
            Ok(done) if done.exit_code == 0 => Outcome::Passed,
            Ok(done) => {
                let output: Vec<u8> = done.stdout.into_iter().chain(done.stderr).take(MAX_OUTPUT_BYTES).collect();
                Outcome::Failed(match String::from_utf8_lossy(&output).trim() {
                    "" => format!("exit code {}", done.exit_code),
                    said => format!("exit code {}: {said}", done.exit_code),
                })
            }
            Err(status) if status.code() == Code::DeadlineExceeded => {
                Outcome::Failed(format!("command timed out after {limit:?}"))
            }
            Err(status) => Outcome::Unknown(explain(&status)),
        }
    }

    fn place<'a>(&'a self, host: &'a str, port: &IntOrString) -> Result<(&'a str, u16)> {
        let host = if host.is_empty() { self.address.as_deref().context("the pod has no address")? } else { host };
        let number = match port {
            IntOrString::Int(number) => Some(*number),
            IntOrString::String(name) => {
                self.container.ports.iter().find(|it| it.name == *name).map(|it| it.container_port)
            }
        };
        let number = number.and_then(|number| number.try_into().ok());
        Ok((host, number.with_context(|| format!("the container has no port {port}"))?))
    }
}

#[cfg(test)]
mod tests;
