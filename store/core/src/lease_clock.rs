//! When each lease runs out. Only the leader's clock counts, and it acts by proposing to revoke.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::LeaseChange;

#[derive(Default)]
pub struct LeaseClock {
    /// Each lease's time to live in seconds, and its end.
    leases: HashMap<i64, (i64, Instant)>,
    by_end: BTreeSet<(Instant, i64)>,
}

impl LeaseClock {
    /// Gives each lease its full time, as a new leader must: it cannot know of the last renewals.
    pub fn new(leases: impl Iterator<Item = (i64, i64)>, now: Instant) -> Self {
        let mut clock = Self::default();
        leases.for_each(|(id, ttl)| clock.start(id, ttl, now));
        clock
    }

    pub fn note(&mut self, change: LeaseChange, now: Instant) {
        match change {
            LeaseChange::Granted { id, ttl } => self.start(id, ttl, now),
            LeaseChange::Revoked { id } => self.stop(id),
        }
    }

    /// A lease that has run out stays so, because its revocation may be under way.
    pub fn renew(&mut self, id: i64, now: Instant) {
        if let Some((ttl, _)) = self.time(id, now) {
            self.start(id, ttl, now);
        }
    }

    /// The seconds granted and the whole seconds left, unless the lease has run out.
    pub fn time(&self, id: i64, now: Instant) -> Option<(i64, i64)> {
        let (ttl, end) = self.leases.get(&id).filter(|(_, end)| *end > now)?;
        Some((*ttl, (*end - now).as_secs() as i64))
    }

    pub fn expired(&self, now: Instant) -> impl Iterator<Item = i64> {
        self.by_end.iter().take_while(move |(end, _)| *end <= now).map(|(_, id)| *id)
    }

    fn start(&mut self, id: i64, ttl: i64, now: Instant) {
        self.stop(id);
        let end = now + Duration::from_secs(ttl.unsigned_abs());
        self.leases.insert(id, (ttl, end));
        self.by_end.insert((end, id));
    }

    fn stop(&mut self, id: i64) {
        if let Some((_, end)) = self.leases.remove(&id) {
            self.by_end.remove(&(end, id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_counts_only_before_the_end() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut clock = LeaseClock::new([(1, 5), (2, 5)].into_iter(), start);
        clock.renew(1, at(4));
        clock.renew(2, at(5));
        assert_eq!((clock.time(1, at(6)), clock.time(2, at(6))), (Some((5, 3)), None));
        assert_eq!(clock.expired(at(6)).collect::<Vec<_>>(), [2]);

        clock.note(LeaseChange::Revoked { id: 2 }, at(6));
        clock.note(LeaseChange::Granted { id: 2, ttl: 60 }, at(6));
        assert_eq!(clock.expired(at(9)).collect::<Vec<_>>(), [1]);
    }
}
