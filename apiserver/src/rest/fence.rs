//! Refuses the writes of a leader whose term has ended.

use keelson_api::coordination::Lease;
use keelson_api::fence::{REFUSED, Term};
use keelson_proto_etcd::mvccpb::KeyValue;

use crate::cache::Entry;
use crate::server::Server;
use crate::status::{Error, Result};
use crate::storage::{Guard, Then};

/// A term, and a version of its Lease that shows it.
pub struct Fence<'a> {
    server: &'a Server,
    term: &'a Term,
    pub guard: Guard,
}

impl<'a> Fence<'a> {
    /// The cache may be behind either way. The store is asked before a refusal, and the swap proves a pass.
    pub async fn check(server: &'a Server, term: &'a Term) -> Result<Self> {
        let (leases, Term { namespace, name, .. }) = (server.cache.of::<Lease>(), term);
        let revision = match revision_in(term, leases.get(namespace, name).as_deref()) {
            Some(revision) => revision,
            None => judge(server, term, server.read(leases, namespace, name).await?.as_deref())?,
        };
        Ok(Self { server, term, guard: Guard { key: leases.key(namespace, name), revision, then: Then::Keep } })
    }

    /// Follows the Lease, if it has at most been renewed.
    pub fn follow(&mut self, stored: Option<KeyValue>) -> Result<()> {
        let lease = stored.map(|stored| self.server.entry_of(self.server.cache.of::<Lease>(), &stored)).transpose()?;
        self.guard.revision = judge(self.server, self.term, lease.as_deref())?;
        Ok(())
    }
}

fn revision_in(term: &Term, lease: Option<&Entry>) -> Option<i64> {
    lease.filter(|lease| Term::of(lease.shared()) == *term).map(|lease| lease.revision)
}

/// Not a conflict, which a client would answer by reading and writing again. The writer may have no right to read the
/// Lease, so the refusal tells nothing of it.
fn judge(server: &Server, term: &Term, lease: Option<&Entry>) -> Result<i64> {
    revision_in(term, lease).ok_or_else(|| {
        server.fenced_writes.inc();
        let message = format!("the writer's term as holder of the Lease {}/{} has ended", term.namespace, term.name);
        Error::new(412, REFUSED, message)
    })
}
