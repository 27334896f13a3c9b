//! Runs `testdata/*.txt`. A line that starts with `>` is a command, and those below it are its output. Run with
//! `UPDATE_EXPECT=1` to write the output anew, and read the diff.
//!
//! A key is shown as `KEY=VALUE (CREATED MODIFIED VERSION)`.

use std::path::Path;

use bytes::Bytes;
use keelson_proto_etcd::etcdserverpb::response_op::Response;
use keelson_proto_etcd::etcdserverpb::watch_request::RequestUnion;
use keelson_proto_etcd::etcdserverpb::{
    AlarmMember, AlarmType, TxnRequest, TxnResponse, WatchCancelRequest, WatchProgressRequest, WatchResponse,
};
use keelson_proto_etcd::mvccpb::KeyValue;
use keelson_proto_peer::Lease;
use keelson_proto_peer::command::Kind;
use keelson_store_core::{Error, MemoryDisk, Store, Watches, check_txn, is_read_only};

use crate::parse::Words;

struct Session {
    store: Store<MemoryDisk>,
    watches: Watches,
}

impl Session {
    fn open(disk: MemoryDisk) -> Self {
        Self { store: Store::open(disk).unwrap(), watches: Watches::default() }
    }

    fn run(&mut self, line: &str) -> Result<Vec<String>, Error> {
        let mut words = Words::new(line);
        let output = match words.word() {
            "compact" => self.apply(&Kind::Compact(words.number()))?,
            "grant" => self.apply(&Kind::Grant(Lease { id: words.number(), ttl: words.number() }))?,
            "revoke" => self.apply(&Kind::Revoke(words.number()))?,
            "raise" => self.apply(&Kind::Raise(alarm(words.word())))?,
            "clear" => self.apply(&Kind::Clear(alarm(words.word())))?,
            "watch" => self.ask(RequestUnion::CreateRequest(words.watch())),
            "cancel" => self.ask(RequestUnion::CancelRequest(WatchCancelRequest { watch_id: words.number() })),
            "progress" => self.ask(RequestUnion::ProgressRequest(WatchProgressRequest {})),
            "notices" => show_watch(self.watches.progress_notices(self.store.revision())),
            "poll" => {
                let mut responses = self.watches.poll(&self.store)?;
                while self.watches.is_behind(self.store.revision()) {
                    responses.extend(self.watches.poll(&self.store)?);
                }
                show_watch(responses)
            }
            "sweep" => {
                while self.store.needs_sweep() {
                    self.store.sweep()?;
                }
                vec![format!("{} versions on disk", self.store.disk().0.keys().filter(|key| key[0] == b'h').count())]
            }
            "skip" => {
                self.store.skip_revisions(words.number());
                self.store.save(Bytes::new())?;
                vec![format!("revision {}", self.store.revision())]
            }
            "restart" => {
                *self = Self::open(self.store.disk().clone());
                vec![format!("revision {}", self.store.revision())]
            }
            verb => {
                let txn = TxnRequest { success: vec![words.operation(verb)], ..TxnRequest::default() };
                check_txn(&txn)?;
                if is_read_only(&txn) { show_txn(&self.store.read_txn(&txn)?) } else { self.apply(&Kind::Txn(txn))? }
            }
        };
        words.finish();
        Ok(output)
    }

    fn apply(&mut self, command: &Kind) -> Result<Vec<String>, Error> {
        let outcome = self.store.apply(command);
        self.store.save(Bytes::new())?;
        let response = outcome?;
        Ok([show_txn(&response), vec![format!("revision {}", response.header.unwrap().revision)]].concat())
    }

    fn ask(&mut self, request: RequestUnion) -> Vec<String> {
        show_watch(self.watches.request(request, &self.store))
    }
}

fn alarm(kind: &str) -> AlarmMember {
    AlarmMember { member_id: 1, alarm: AlarmType::from_str_name(&kind.to_uppercase()).unwrap().into() }
}

fn show(kv: &KeyValue) -> String {
    let (key, value) = (kv.key.escape_ascii(), kv.value.escape_ascii());
    let lease = if kv.lease == 0 { String::new() } else { format!(" lease {}", kv.lease) };
    format!("{key}={value} ({} {} {}){lease}", kv.create_revision, kv.mod_revision, kv.version)
}

fn show_txn(txn: &TxnResponse) -> Vec<String> {
    let mut lines = Vec::new();
    let was = |kv| format!("was {}", show(kv));
    for response in txn.responses.iter().flat_map(|response| &response.response) {
        match response {
            Response::ResponseRange(range) => {
                lines.extend(range.kvs.iter().map(show));
                lines.push(format!("count {}{}", range.count, if range.more { ", more" } else { "" }));
            }
            Response::ResponsePut(put) => lines.extend(put.prev_kv.iter().map(was)),
            Response::ResponseDeleteRange(delete) => {
                lines.push(format!("deleted {}", delete.deleted));
                lines.extend(delete.prev_kvs.iter().map(was));
            }
            Response::ResponseTxn(nested) => {
                lines.push(if nested.succeeded { "then" } else { "else" }.into());
                lines.extend(show_txn(nested).iter().map(|line| format!("  {line}")));
            }
        }
    }
    lines
}

fn show_watch(responses: Vec<WatchResponse>) -> Vec<String> {
    let mut lines = Vec::new();
    for response in responses {
        let what = match &response {
            WatchResponse { compact_revision: oldest @ 1.., .. } => format!("compacted, oldest revision is {oldest}"),
            WatchResponse { canceled: true, created: true, cancel_reason, .. } => format!("refused: {cancel_reason}"),
            WatchResponse { canceled: true, .. } => "canceled".into(),
            WatchResponse { created: true, .. } => "created".into(),
            WatchResponse { header, .. } => format!("through {}", header.unwrap().revision),
        };
        lines.push(format!("watch {}: {what}", response.watch_id));
        lines.extend(response.events.iter().map(|event| {
            let was = event.prev_kv.iter().map(|kv| format!(", was {}", show(kv))).collect::<String>();
            format!("  {} {}{was}", event.r#type().as_str_name(), show(event.kv.as_ref().unwrap()))
        }));
    }
    lines
}

fn check(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("testdata/{name}.txt"));
    let expected = std::fs::read_to_string(&path).unwrap();
    let mut session = Session::open(MemoryDisk::default());
    let mut actual = Vec::new();
    for line in expected.lines().filter(|line| line.is_empty() || line.starts_with(['#', '>'])) {
        actual.push(line.to_owned());
        if let Some(command) = line.strip_prefix('>') {
            actual.extend(session.run(command).unwrap_or_else(|error| vec![format!("error: {error}")]));
        }
    }
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        return std::fs::write(path, actual.join("\n") + "\n").unwrap();
    }
    for (number, (actual, expected)) in (1..).zip(actual.iter().zip(expected.lines())) {
        assert_eq!(actual, expected, "{}:{number}", path.display());
    }
    assert_eq!(actual.len(), expected.lines().count(), "the last lines of {}", path.display());
}

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

scripts!(alarms, compaction, leases, ranges, transactions, watches);
