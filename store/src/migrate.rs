//! Moving in from etcd and out again, by way of a backup file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::TryStreamExt;
use keelson_pki::{KeyPair, Pem, Protocol, client_config};
use keelson_process::Connector;
use keelson_proto_etcd::etcdserverpb::kv_client::KvClient;
use keelson_proto_etcd::etcdserverpb::lease_client::LeaseClient;
use keelson_proto_etcd::etcdserverpb::request_op::Request;
use keelson_proto_etcd::etcdserverpb::{
    LeaseGrantRequest, LeaseTimeToLiveRequest, PutRequest, RangeRequest, RequestOp, TxnRequest,
};
use keelson_proto_peer::{Chunk, Lease};
use keelson_store_core::{MAX_OPERATIONS, MemoryDisk, Store, adopt};
use prost::Message;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::args::Etcd;
use crate::status::explain;
use crate::storage::{read_backup, write_backup};
use crate::url::Url;

const CALL_LIMIT: Duration = Duration::from_secs(30);
const PAGE_KEYS: i64 = 256;
/// Keys share a transaction up to this size, which is well within what etcd accepts.
const TXN_BYTES: usize = 1 << 20;

fn all_keys() -> RangeRequest {
    RangeRequest { key: vec![0].into(), range_end: vec![0].into(), ..RangeRequest::default() }
}

fn explained(status: Status) -> anyhow::Error {
    anyhow!(explain(&status))
}

fn connect(etcd: &Etcd) -> anyhow::Result<Channel> {
    let limited = |endpoint: Endpoint| endpoint.connect_timeout(CALL_LIMIT).timeout(CALL_LIMIT);
    if etcd.endpoint.starts_with("http://") {
        ensure!(etcd.trusted_ca_file.is_none(), "certificates need an https:// endpoint");
        return Ok(limited(etcd.endpoint.parse().context("invalid --endpoint")?).connect_lazy());
    }
    let url: Url = etcd.endpoint.parse().map_err(anyhow::Error::msg)?;
    let authority = etcd.trusted_ca_file.as_ref().context("an https:// endpoint needs --trusted-ca-file")?;
    let credential = etcd.cert_file.as_ref().zip(etcd.key_file.as_ref()).map(|(cert, key)| KeyPair::files(cert, key));
    let connector = Connector::new(client_config(Pem::file(authority), credential, Protocol::Http2)?);
    Ok(limited(url.for_connector().into()).connect_with_connector_lazy(connector))
}

/// Returns a report for the operator.
pub async fn import(etcd: &Etcd, path: &Path) -> anyhow::Result<String> {
    let (channel, (sender, chunks)) = (connect(etcd)?, mpsc::channel(1));
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path).with_context(cannot_write)?;
    let read = async { read_all(channel, sender).await.with_context(|| format!("cannot read {}", etcd.endpoint)) };
    let write = async {
        let mut pieces = pin!(write_backup(chunks));
        while let Some(piece) = pieces.try_next().await? {
            file.write_all(&piece).with_context(cannot_write)?;
        }
        file.sync_all().with_context(cannot_write)
    };
    let ((keys, revision), ()) = tokio::try_join!(read, write).inspect_err(|_| drop(fs::remove_file(path)))?;
    let path = path.display();
    Ok(format!("Saved {keys} keys of revision {revision} to {path}. Give that file to `keelson-store restore`."))
}

/// Returns how many keys there were, and at which revision.
async fn read_all(channel: Channel, chunks: mpsc::Sender<io::Result<Chunk>>) -> anyhow::Result<(u32, i64)> {
    let mut source = KvClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
    let (mut request, mut keys, mut leases) = (RangeRequest { limit: PAGE_KEYS, ..all_keys() }, 0, BTreeSet::new());
    loop {
        let page = source.range(request.clone()).await.map_err(explained)?.into_inner();
        let mut records = Vec::new();
        if request.revision == 0 {
            request.revision = page.header.unwrap_or_default().revision;
            records.push(adopt::revision(request.revision));
        }
        for kv in &page.kvs {
            if kv.lease != 0 && leases.insert(kv.lease) {
                let ask = LeaseTimeToLiveRequest { id: kv.lease, keys: false };
                let time = LeaseClient::new(channel.clone()).lease_time_to_live(ask).await.map_err(explained)?;
                // One that has just run out does so again, and takes its keys along.
                records.push(adopt::lease(Lease { id: kv.lease, ttl: time.into_inner().granted_ttl.max(1) }));
            }
            records.push(adopt::key(kv, keys));
            keys += 1;
        }
        chunks.send(Ok(Chunk { records, last: !page.more })).await?;
        match page.kvs.last() {
            Some(last) if page.more => request.key = [&last.key[..], &[0]].concat().into(),
            _ => return Ok((keys, request.revision)),
        }
    }
}

/// Returns a report for the operator.
pub async fn export(path: &Path, etcd: &Etcd) -> anyhow::Result<String> {
    let (channel, mut disk) = (connect(etcd)?, MemoryDisk::default());
    read_backup(path)?.load_into(&mut disk)?;
    let (store, endpoint) = (Store::open(disk)?, &etcd.endpoint);
    let count = KvClient::new(channel.clone()).range(RangeRequest { count_only: true, ..all_keys() }).await;
    let count = count.map_err(explained).with_context(|| format!("cannot read {endpoint}"))?.into_inner().count;
    ensure!(count == 0, "{endpoint} holds {count} keys already; export needs an empty etcd");
    write_all(channel, &store).await.with_context(|| format!("{endpoint} has only a part of the keys"))?;
    let keys = store.key_count();
    Ok(format!("Copied {keys} keys to {endpoint}. Their revisions are new, so restart every client."))
}

async fn write_all(channel: Channel, store: &Store<MemoryDisk>) -> anyhow::Result<()> {
    for (id, ttl) in store.leases() {
        LeaseClient::new(channel.clone()).lease_grant(LeaseGrantRequest { id, ttl }).await.map_err(explained)?;
    }
    let puts = store.range(&all_keys())?.kvs.into_iter().map(|kv| {
        let put = PutRequest { key: kv.key, value: kv.value, lease: kv.lease, ..PutRequest::default() };
        RequestOp { request: Some(Request::RequestPut(put)) }
    });
    let mut puts = puts.peekable();
    while let Some(first) = puts.next() {
        let mut txn = TxnRequest { success: vec![first], ..TxnRequest::default() };
        while txn.success.len() < MAX_OPERATIONS
            && let Some(put) = puts.next_if(|put| txn.encoded_len() + put.encoded_len() <= TXN_BYTES)
        {
            txn.success.push(put);
        }
        KvClient::new(channel.clone()).txn(txn).await.map_err(explained)?;
    }
    Ok(())
}
