//! Who is at work, who waits, and who is next. It does no I/O and reads no clock.
//!
//! Upstream deals each flow a hand of shared queues, to come close to a queue for each. Here each flow has its own, as
//! long as that hand.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub seats: usize,
    /// How many of them others may use while they are idle.
    pub lends: usize,
    pub borrows: usize,
    pub waiting: usize,
    pub waiting_per_flow: usize,
}

/// One request's place.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub level: String,
    pub flow: String,
    pub number: u64,
}

#[derive(Debug, PartialEq)]
pub enum Welcome {
    Seated,
    Waiting,
    Refused,
}

/// `W` wakes a request that waits.
pub struct Seating<W> {
    levels: HashMap<String, Level<W>>,
}

struct Level<W> {
    limits: Limits,
    working: usize,
    waiting: usize,
    flows: HashMap<String, Flow<W>>,
}

struct Flow<W> {
    working: usize,
    /// The number of the last request that it had seated.
    served: u64,
    waiting: BTreeMap<u64, W>,
}

impl<W> Default for Seating<W> {
    fn default() -> Self {
        Self { levels: HashMap::new() }
    }
}

impl<W> Seating<W> {
    /// A level that is no longer named keeps its limits until its requests are through. Returns those who now have seats.
    pub fn configure(&mut self, limits: HashMap<String, Limits>) -> Vec<W> {
        self.levels.retain(|name, level| limits.contains_key(name) || !level.flows.is_empty());
        for (name, limits) in limits {
            let new = || Level { limits, working: 0, waiting: 0, flows: HashMap::new() };
            self.levels.entry(name).or_insert_with(new).limits = limits;
        }
        self.call_up()
    }

    pub fn arrive(&mut self, ticket: &Ticket, waker: W) -> Welcome {
        let spare = self.spare();
        let Some(level) = self.levels.get_mut(&ticket.level) else { return Welcome::Refused };
        let (has_room, limits) = (level.has_room(spare), level.limits);
        let (working, waiting) =
            level.flows.get(&ticket.flow).map_or((0, 0), |flow| (flow.working, flow.waiting.len()));
        let sits = has_room && working < limits.seats.max(1);
        if !sits && (level.waiting >= limits.waiting || waiting >= limits.waiting_per_flow) {
            return Welcome::Refused;
        }
        let new = || Flow { working: 0, served: 0, waiting: BTreeMap::new() };
        let flow = level.flows.entry(ticket.flow.clone()).or_insert_with(new);
        if sits {
            (level.working, flow.working, flow.served) = (level.working + 1, working + 1, ticket.number);
            return Welcome::Seated;
        }
        level.waiting += 1;
        flow.waiting.insert(ticket.number, waker);
        Welcome::Waiting
    }

    /// For a request that was not refused. Returns those who now have seats.
    pub fn leave(&mut self, ticket: &Ticket) -> Vec<W> {
        if let Some(level) = self.levels.get_mut(&ticket.level)
            && let Some(flow) = level.flows.get_mut(&ticket.flow)
        {
            match flow.waiting.remove(&ticket.number) {
                Some(_) => level.waiting -= 1,
                None => (level.working, flow.working) = (level.working - 1, flow.working - 1),
            }
            if flow.working == 0 && flow.waiting.is_empty() {
                level.flows.remove(&ticket.flow);
            }
        }
        self.call_up()
    }

    fn call_up(&mut self) -> Vec<W> {
        let next = || {
            let spare = self.spare();
            let open = self.levels.values_mut().filter(|level| level.waiting > 0 && level.has_room(spare));
            open.into_iter().find_map(Level::seat_next)
        };
        std::iter::from_fn(next).collect()
    }

    /// The idle seats that can be lent, less those that are.
    fn spare(&self) -> usize {
        let idle = |level: &Level<W>| level.limits.lends.min(level.limits.seats.saturating_sub(level.working));
        let borrowed = |level: &Level<W>| level.working.saturating_sub(level.limits.seats);
        self.levels.values().map(idle).sum::<usize>().saturating_sub(self.levels.values().map(borrowed).sum())
    }
}

impl<W> Level<W> {
    /// A level gets its own seats at once, even those that it has lent.
    fn has_room(&self, spare: usize) -> bool {
        let Limits { seats, borrows, .. } = self.limits;
        self.working < seats || (spare > 0 && self.working - seats < borrows)
    }

    /// The flow with the fewest at work goes first. One flow alone never borrows: more of a flood would only be slower.
    fn seat_next(&mut self) -> Option<W> {
        let most = self.limits.seats.max(1);
        let ready = self.flows.values_mut().filter(|flow| !flow.waiting.is_empty() && flow.working < most);
        let flow = ready.min_by_key(|flow| (flow.working, flow.served, flow.waiting.keys().next().copied()))?;
        let (number, waker) = flow.waiting.pop_first()?;
        (flow.working, flow.served) = (flow.working + 1, number);
        (self.working, self.waiting) = (self.working + 1, self.waiting - 1);
        Some(waker)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::Welcome::{Refused, Seated, Waiting};
    use super::*;

    const PLAIN: Limits = Limits { seats: 2, lends: 0, borrows: usize::MAX, waiting: 3, waiting_per_flow: 2 };

    fn ticket(level: &str, flow: &str, number: u64) -> Ticket {
        Ticket { level: level.to_owned(), flow: flow.to_owned(), number }
    }

    fn seating(lends: usize) -> Seating<u64> {
        let mut seating = Seating::default();
        seating.configure([("low".into(), PLAIN), ("high".into(), Limits { lends, ..PLAIN })].into());
        seating
    }

    #[test]
    fn a_flood_waits_and_is_refused_while_others_go_first() {
        let mut seating = seating(0);
        let flood = [1, 2, 3, 4, 5].map(|number| seating.arrive(&ticket("low", "flood", number), number));
        assert_eq!(flood, [Seated, Seated, Waiting, Waiting, Refused]);
        assert_eq!(seating.arrive(&ticket("low", "ada", 6), 6), Waiting);
        assert_eq!(seating.arrive(&ticket("high", "node", 7), 7), Seated);
        assert_eq!([1, 2].map(|number| seating.leave(&ticket("low", "flood", number))), [[6], [3]]);
    }

    #[test]
    fn idle_seats_are_lent_to_others_than_the_flood_and_taken_back() {
        let mut seating = seating(1);
        let flows = [("flood", 1), ("flood", 2), ("flood", 3), ("ada", 4), ("bob", 5)];
        let welcomes = flows.map(|(flow, number)| seating.arrive(&ticket("low", flow, number), number));
        assert_eq!(welcomes, [Seated, Seated, Waiting, Seated, Waiting]);
        assert_eq!([6, 7].map(|number| seating.arrive(&ticket("high", "node", number), number)), [Seated, Seated]);
    }

    #[test]
    fn whatever_the_order_nobody_waits_beside_a_free_seat_and_nothing_is_left() {
        for seed in 0..50 {
            let (mut random, mut seating, mut present) = (StdRng::seed_from_u64(seed), seating(1), Vec::new());
            for number in 0..300 {
                let new =
                    ticket(["low", "high"][random.random_range(0..2)], &random.random_range(0..3).to_string(), number);
                present.extend((seating.arrive(&new, number) != Refused).then_some(new));
                while !present.is_empty() && (number == 299 || random.random_bool(0.45)) {
                    seating.leave(&present.swap_remove(random.random_range(0..present.len())));
                }
                let is_sound = |level: &Level<_>| level.working <= 3 && (level.waiting == 0 || level.working >= 2);
                assert!(seating.levels.values().all(is_sound), "seed {seed}");
            }
            assert!(seating.levels.values().all(|level| level.flows.is_empty() && level.working + level.waiting == 0));
        }
    }
}
