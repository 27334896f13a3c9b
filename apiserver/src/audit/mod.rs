//! The audit log: who asked for what, and what came of it.

mod log;
mod policy;
mod trail;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use keelson_api::Message;
use keelson_api::audit::Event;
use keelson_process::Process;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use self::log::{Limits, Log};
use self::policy::Policy;
pub use self::trail::{Trail, follow};

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Audit")]
pub struct AuditFlags {
    /// The Policy that says which requests are written, and how much of them
    #[arg(long, value_name = "FILE", requires = "audit_log_path")]
    audit_policy_file: Option<PathBuf>,
    /// Where they are written; `-` is standard output
    #[arg(long, value_name = "FILE", requires = "audit_policy_file")]
    audit_log_path: Option<PathBuf>,
    /// The size at which the file is set aside; 0 is 100
    #[arg(long, value_name = "MIB", default_value_t = 100)]
    audit_log_maxsize: u32,
    /// How many such files are kept; 0 keeps all
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    audit_log_maxbackup: usize,
    /// For how long they are kept; 0 is for ever
    #[arg(long, value_name = "DAYS", default_value_t = 0)]
    audit_log_maxage: u32,
}

pub struct Auditor {
    policy: Policy,
    log: Mutex<Log>,
    failures: Counter,
}

impl Auditor {
    pub fn new(flags: &AuditFlags, process: &Process) -> anyhow::Result<Option<Arc<Self>>> {
        let (Some(policy), Some(path)) = (&flags.audit_policy_file, &flags.audit_log_path) else { return Ok(None) };
        let limits = Limits {
            bytes: Some(flags.audit_log_maxsize).filter(|size| *size > 0).map_or(100, u64::from) << 20,
            backups: Some(flags.audit_log_maxbackup).filter(|count| *count > 0),
            age: Some(Duration::from_hours(24) * flags.audit_log_maxage).filter(|age| !age.is_zero()),
        };
        let read = || Policy::parse(&std::fs::read(policy)?);
        Ok(Some(Arc::new(Self {
            policy: read().with_context(|| format!("--audit-policy-file {}", policy.display()))?,
            log: Log::open(path, limits).with_context(|| format!("--audit-log-path {}", path.display()))?.into(),
            failures: process.register(
                "apiserver_audit_error",
                "Audit events that were not written",
                Counter::default(),
            ),
        })))
    }

    /// The request waits for it, so that no load makes an event go missing.
    fn write(&self, event: &Event) {
        let line = [event.to_json(), b"\n".into()].concat();
        if let Err(error) = self.log.lock().write(&line, Timestamp::now())
            && (self.failures.inc() + 1).is_power_of_two()
        {
            tracing::error!(%error, "cannot write the audit log");
        }
    }
}
