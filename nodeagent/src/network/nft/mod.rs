//! An nftables table of our own, kept as it is wanted.

mod script;

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, NetlinkAddr, SockFlag, bind, recv};
use serde_json::Value;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, timeout_at};

pub use self::script::{Entries, Item, Wanted};
use super::{REPAIR_PERIOD, netlink, tool};

/// The group in which the kernel announces each change to nftables, as a mask.
const ANNOUNCEMENTS: u32 = 1 << 6;
/// In each of those but the last of a change.
const TABLE_ATTRIBUTE: u16 = 1;

pub struct Table<O> {
    family: &'static str,
    name: &'static str,
    /// A chain that has a rule whenever the table exists.
    witness: &'static str,
    pub wanted: Wanted<O>,
    /// What we know of the kernel's: that it has the table, as of the last script, or that it has none.
    exists: Option<bool>,
    announcements: Option<AsyncFd<OwnedFd>>,
    next_check: Instant,
}

impl<O: Clone + Ord> Table<O> {
    pub fn new(family: &'static str, name: &'static str, witness: &'static str) -> Self {
        let next_check = Instant::now() + REPAIR_PERIOD;
        Self { family, name, witness, wanted: Wanted::default(), exists: None, announcements: None, next_check }
    }

    /// A table in which nothing is wanted is removed.
    pub async fn write(&mut self) -> Result<()> {
        let (table, is_wanted) = (format!("{} {}", self.family, self.name), !self.wanted.is_empty());
        if is_wanted && self.announcements.is_none() {
            self.announcements = Some(subscribe().context("follow changes to nftables")?);
        }
        let script = match (self.exists.take(), is_wanted) {
            (Some(false), false) => String::new(),
            (_, false) => format!("add table {table}\ndelete table {table}\n"),
            (Some(true), true) => self.wanted.changes(&table),
            (_, true) => {
                let present = self.present().await?;
                self.wanted.everything(&table, present)
            }
        };
        if !script.is_empty() {
            tool("nft", &["-f", "-"], &script).await?;
            self.announcements.iter().for_each(|socket| _ = tells_of(socket, self.name));
        }
        self.exists = Some(is_wanted);
        Ok(())
    }

    /// Returns when someone else has changed the table, as a firewall's reload does. The next write mends it.
    pub async fn disturbed(&mut self) {
        let Some(socket) = self.announcements.as_ref().filter(|_| self.exists == Some(true)) else {
            return std::future::pending().await;
        };
        loop {
            if let Ok(Ok(mut ready)) = timeout_at(self.next_check, socket.readable()).await {
                ready.clear_ready();
                if tells_of(socket, self.name) {
                    break;
                }
                continue;
            }
            // An announcement is lost if it comes among our own, or among too many.
            self.next_check = Instant::now() + REPAIR_PERIOD;
            let listing = tool("nft", &["--json", "list", "chain", self.family, self.name, self.witness], "").await;
            if !listing.is_ok_and(|listing| listed(&listing, "rule").next().is_some()) {
                break;
            }
        }
        self.exists = None;
    }

    async fn present(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for kind in ["set", "map", "chain"] {
            let listing = tool("nft", &["--json", "--terse", "list", &format!("{kind}s"), self.family], "").await?;
            let ours = listed(&listing, kind).filter(|it| it["table"] == self.name);
            let names = ours.filter_map(|it| it["name"].as_str().map(String::from));
            items.extend(names.map(|name| if kind == "chain" { Item::Chain(name) } else { Item::Lookup(kind, name) }));
        }
        Ok(items)
    }
}

fn listed(listing: &[u8], kind: &'static str) -> impl Iterator<Item = Value> + use<> {
    let mut listing: Value = serde_json::from_slice(listing).unwrap_or_default();
    let entries = listing["nftables"].as_array_mut().map(std::mem::take).unwrap_or_default();
    entries.into_iter().filter_map(move |mut entry| entry.get_mut(kind).map(Value::take))
}

#[allow(deprecated, reason = "it is unsound only for a descriptor that is not owned, and its successor is unsafe")]
fn subscribe() -> Result<AsyncFd<OwnedFd>> {
    let socket = netlink::open(SockFlag::SOCK_NONBLOCK)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, ANNOUNCEMENTS))?;
    Ok(AsyncFd::new(socket)?)
}

/// Reads all announcements that wait, and says whether one was about the table.
fn tells_of(socket: &AsyncFd<OwnedFd>, table: &str) -> bool {
    let (mut buffer, mut found) = (vec![0; netlink::MAX_DATAGRAM_BYTES], false);
    loop {
        let mut rest = match recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
            Ok(received) => &buffer[..received],
            Err(Errno::ENOBUFS) => continue,
            Err(_) => return found,
        };
        while let Some((_, body)) = netlink::next_message(&mut rest) {
            let name = body.get(4..).and_then(|attributes| netlink::attribute(attributes, TABLE_ATTRIBUTE));
            found |= name.and_then(|name| name.strip_suffix(&[0])) == Some(table.as_bytes());
        }
    }
}
