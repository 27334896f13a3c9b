//! `keelson store`. Work on data folders is `keelson-store`'s; this does it for each member of a lab, in order.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::commands::down;
use crate::commands::progress::{say, step};
use crate::commands::startup::Startup;
use crate::fault::Ledger;
use crate::flags::{self, Flags};
use crate::lab::arguments::initial_cluster;
use crate::lab::inspect::Inspector;
use crate::lab::keyring::{KEYRING, Keyring};
use crate::lab::layout::Host;
use crate::lab::programs::{Program, Role};
use crate::lab::{AnyChoice, Lab, network};
use crate::system::{self, tools};

/// The leader refuses a change of members until it has heard from the others.
const CHANGE_LIMIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Save all keys to a new file, while the store runs
    Backup { file: PathBuf },
    /// Replace all keys with those of a backup
    Restore { file: PathBuf },
    /// Rebuild the store from one member, after its quorum is gone for good
    Recover { survivor: String },
    /// Give a member an empty disk, and fill it from the others
    Replace { member: String },
    /// Replace all keys with those of a running etcd
    Import(Etcd),
    /// Copy all keys to a running, empty etcd
    Export(Etcd),
}

#[derive(clap::Args)]
struct Etcd {
    /// One member's client URL, as this shell reaches it
    #[arg(long, value_name = "URL")]
    endpoint: String,
    /// etcd's authority
    #[arg(long, value_name = "FILE")]
    cacert: Option<String>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["key", "cacert"])]
    cert: Option<String>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<String>,
}

impl Etcd {
    fn copy(&self, direction: &str, file: &Path) -> Result<String> {
        let files = [("trusted-ca-file", &self.cacert), ("cert-file", &self.cert), ("key-file", &self.key)];
        let files = files.into_iter().filter_map(|(flag, file)| Some(format!("--{flag}={}", file.as_ref()?)));
        let start = [file.display().to_string(), format!("--endpoint={}", self.endpoint)];
        tool(direction, start.into_iter().chain(files))
    }
}

pub fn run(Args { lab, verb }: Args) -> Result<()> {
    let lab = &lab.open()?;
    ensure!(
        !lab.layout.shape.has_etcd() || matches!(verb, Verb::Backup { .. }),
        "this lab's store is etcd, for which only backup is at hand; use etcdctl and etcdutl through `keelson exec`"
    );
    let scratch = || tempfile::tempdir_in(&lab.folder).map(|folder| (folder.path().join("backup"), folder));
    let changing = || {
        ensure!(!lab.is_compose(), "under compose, only backup and export are at hand; see the store's manual");
        lab.lock()
    };
    let report = match verb {
        Verb::Backup { file } => format!("{}\n{}", backup(lab, &file)?, save_keys(lab, &file)?),
        Verb::Restore { file } => changing().and_then(|_lock| {
            take_keys(lab, &file)?;
            restore(lab, &file)
        })?,
        Verb::Recover { survivor } => changing().and_then(|_lock| recover(lab, lab.layout.shape.store(&survivor)?))?,
        Verb::Replace { member } => changing().and_then(|_lock| replace(lab, lab.layout.shape.store(&member)?))?,
        Verb::Import(etcd) => {
            let (_lock, (file, _folder)) = (changing()?, scratch()?);
            step(&format!("Reading {}", etcd.endpoint), || etcd.copy("import", &file).map(drop))?;
            restore(lab, &file)?
        }
        Verb::Export(etcd) => {
            let (file, _folder) = scratch()?;
            let copied = backup(lab, &file).and_then(|_| etcd.copy("export", &file))?;
            format!("{}\nSecrets stay encrypted. An API server opens them with the lab's {KEYRING}.", copied.trim_end())
        }
    };
    super::print(&format!("{}\n", report.trim_end()))
}

fn tool(verb: &str, arguments: impl IntoIterator<Item = String>) -> Result<String> {
    let program = tools::find(Role::Store.executable()).context("keelson-store is not installed")?;
    let arguments: Vec<_> = [verb.to_owned()].into_iter().chain(arguments).collect();
    tools::run(&program.to_string_lossy(), &arguments)
}

/// Makes a member's data folder from a backup. `place` says which member, and where.
pub fn unpack(file: &Path, place: Flags) -> Result<String> {
    tool("restore", flags::words(place).chain([std::path::absolute(file)?.display().to_string()]))
}

/// The members that answer: the leader, and then the most advanced.
fn witnesses(inspector: &Inspector) -> Result<Vec<(Host, bool)>> {
    let mut findings = inspector.survey(inspector.lab.layout.shape.programs_of(Role::Store))?;
    findings.sort_by_key(|finding| std::cmp::Reverse((finding.leader, finding.revision)));
    Ok(findings.iter().filter_map(|finding| Some((finding.program.host, finding.leader?))).collect())
}

fn backup(lab: &Lab, path: &Path) -> Result<String> {
    ensure!(!path.exists(), "{} exists; choose another name", path.display());
    let inspector = Inspector::new(lab)?;
    let &(host, leads) = witnesses(&inspector)?.first().context("no store member answers")?;
    if !leads {
        say(&format!("No leader answers, so this is what {host} has. It may lack the latest writes."));
    }
    let cannot_write = || format!("cannot write {}", path.display());
    let folder = std::path::absolute(path)?.parent().map(PathBuf::from).with_context(cannot_write)?;
    let draft = NamedTempFile::new_in(folder).with_context(cannot_write)?;
    let length = inspector.save_backup(host, draft.as_file())?;
    draft.persist_noclobber(path).with_context(cannot_write)?;
    Ok(format!("Saved {length} bytes from {host} to {}.", path.display()))
}

fn keys_of(backup: &Path) -> PathBuf {
    backup.with_added_extension("keys")
}

/// After the backup, so that they include every key that it was written with.
fn save_keys(lab: &Lab, backup: &Path) -> Result<String> {
    system::write_private(&keys_of(backup), lab.keyring()?.text()?)?;
    Ok(format!("{} opens its Secrets, and another lab needs both. Keep the two apart.", keys_of(backup).display()))
}

fn take_keys(lab: &Lab, backup: &Path) -> Result<()> {
    if backup.exists() && !keys_of(backup).exists() {
        say(&format!(
            "There is no {}. Secrets that another lab has encrypted will not open.",
            keys_of(backup).display()
        ));
    } else if backup.exists() {
        let mut keyring = lab.keyring()?;
        keyring.read_with_all_of(Keyring::open(&keys_of(backup))?);
        lab.save_keyring(&keyring)?;
    }
    Ok(())
}

fn restore(lab: &Lab, file: &Path) -> Result<String> {
    let hosts: Vec<_> = lab.layout.shape.store_hosts().collect();
    let draft = |host| lab.data_folder(host).with_extension("new");
    // Beside the old folders first, so that a bad file changes nothing.
    let mut report = String::new();
    for &host in &hosts {
        system::remove(&draft(host))?;
        let place = vec![
            ("name", host.to_string()),
            ("data-dir", draft(host).display().to_string()),
            ("initial-cluster", initial_cluster(&lab.layout)),
        ];
        report = unpack(file, place)?;
    }
    let was_running = lab.running(Program::SUPERVISOR)?.is_some();
    lab.kill(&members(&hosts))?;
    for &host in &hosts {
        set_aside(lab, host)?;
        std::fs::rename(draft(host), lab.data_folder(host))?;
    }
    if was_running {
        step("Starting the store", || bring_back(lab, &hosts, &[], hosts[0]))?;
    }
    Ok(format!("{report}What the members had before is in {}.", lab.path("hosts/store-*.old")))
}

fn recover(lab: &Lab, survivor: Host) -> Result<String> {
    // Whether one leads says less: they may be in the middle of an election.
    let answering = witnesses(&Inspector::new(lab)?)?.len();
    ensure!(
        2 * answering <= lab.layout.shape.stores.into(),
        "the store has its quorum, for most members answer. To renew one, use `keelson store replace`"
    );
    // A lab that was stopped without its quorum cannot start, so this must do without it.
    if lab.layout.shape.has_namespaces() && !network::exists(lab) {
        down::halt(lab).and_then(|()| network::create(lab))?;
    }
    let hosts: Vec<_> = lab.layout.shape.store_hosts().collect();
    let others: Vec<_> = hosts.iter().copied().filter(|host| *host != survivor).collect();
    lab.kill(&members(&hosts))?;
    let report = tool("recover", [format!("--data-dir={}", lab.data_folder(survivor).display())])?;
    others.iter().try_for_each(|&host| set_aside(lab, host))?;
    step("Rebuilding the store", || bring_back(lab, &hosts, &others, survivor))?;
    if lab.running(Program::SUPERVISOR)?.is_none() {
        say("`keelson start` runs the rest of the lab.");
    }
    Ok(report)
}

fn replace(lab: &Lab, host: Host) -> Result<String> {
    let inspector = Inspector::new(lab)?;
    let witnesses = witnesses(&inspector)?;
    ensure!(witnesses.iter().any(|(_, leads)| *leads), "the store has no quorum; see `keelson store recover --help`");
    let &(via, _) = witnesses.iter().find(|(other, _)| *other != host).context("no other member has the data")?;
    step(&format!("Removing {host}"), || system::retry(CHANGE_LIMIT, || inspector.remove_member(host, via)))?;
    lab.kill(&members(&[host])).and_then(|()| set_aside(lab, host))?;
    step(&format!("Adding {host} anew"), || bring_back(lab, &[host], &[host], via))?;
    Ok(format!("{host} votes again. What it had before is in {}.", lab.path(format!("hosts/{host}.old"))))
}

fn members(hosts: &[Host]) -> Vec<Program> {
    hosts.iter().map(|&host| Role::Store.on(host)).collect()
}

fn set_aside(lab: &Lab, host: Host) -> Result<()> {
    let (folder, old) = (lab.data_folder(host), lab.data_folder(host).with_extension("old"));
    if folder.exists() {
        system::remove(&old)?;
        std::fs::rename(folder, old)?;
    }
    Ok(())
}

/// Ends the faults of `hosts` and starts them. Those that are `empty` are added through `via`, one at a time.
fn bring_back(lab: &Lab, hosts: &[Host], empty: &[Host], via: Host) -> Result<()> {
    Ledger::read(lab)?.heal(|entry| hosts.iter().any(|&host| entry.fault.names(host)))?;
    let startup = Startup::new(lab, system::catch_interrupts()?)?;
    startup.start(members(hosts))?;
    for &host in empty {
        startup.wait(&format!("{host} to be added"), || startup.inspector.add_member(host, via))?;
        let votes = || startup.inspector.member_at(host, via)?.filter(|member| !member.is_learner).context("it lags");
        startup.wait(&format!("{host} to catch up"), votes)?;
    }
    startup.await_ready(members(hosts))
}
