//! What `/metrics` shows.

use keelson_process::Process;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Metrics {
    pub has_leader: Gauge,
    pub is_leader: Gauge,
    pub leader_changes: Counter,
    pub revision: Gauge,
    pub keys: Gauge,
    pub state_bytes: Gauge,
    pub log_entries: Gauge,
    pub watch_streams: Gauge,
    pub batches: Counter,
    pub snapshots_received: Counter,
    pub write_seconds: Histogram,
    pub sync_seconds: Histogram,
}

impl Metrics {
    pub fn register(process: &Process) -> Self {
        let name = |name: &str| format!("keelson_store_{name}");
        let gauge = |short, help| process.register(&name(short), help, Gauge::default());
        let counter = |short, help| process.register(&name(short), help, Counter::default());
        let twin = |short, etcd, help| process.register_twice([&name(short), etcd], help, Gauge::default());
        let seconds = || Histogram::new(exponential_buckets(0.00025, 2.0, 15));
        Self {
            has_leader: twin("has_leader", "etcd_server_has_leader", "1 while this member is in touch with a leader"),
            is_leader: twin("is_leader", "etcd_server_is_leader", "1 while this member leads a quorum"),
            leader_changes: process.register_twice(
                [&name("leader_changes"), "etcd_server_leader_changes_seen"],
                "Leaders that this member has seen",
                Counter::default(),
            ),
            revision: twin("revision", "etcd_debugging_mvcc_current_revision", "The newest revision here"),
            keys: gauge("keys", "Keys that exist"),
            state_bytes: twin("state_bytes", "etcd_mvcc_db_total_size_in_bytes", "Size of the keys with their history"),
            log_entries: gauge("log_entries", "Entries kept in the Raft log"),
            watch_streams: gauge("watch_streams", "Open watch streams"),
            batches: counter("batches", "Log entries that this member has proposed"),
            snapshots_received: counter("snapshots_received", "Snapshots received from a leader"),
            write_seconds: process.register(
                &name("write_seconds"),
                "Time from a write's arrival here to its answer",
                seconds(),
            ),
            sync_seconds: process.register_twice(
                [&name("sync_seconds"), "etcd_disk_wal_fsync_duration_seconds"],
                "Time that a sync of the log takes",
                seconds(),
            ),
        }
    }
}
