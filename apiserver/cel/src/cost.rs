//! What operations cost, in upstream's units, and the meter that stops an evaluation.

use std::cell::Cell;

use crate::error::{EvalError, Outcome};

/// The most that one evaluation may cost.
const MOST_COST: u64 = 1_000_000;
/// So an evaluation can allocate about 64 MB.
const WORK_PER_UNIT: u64 = 64;
/// The work of putting a value in a list or a map.
pub const VALUE_WORK: usize = 48;
/// The work of looking at a value.
pub const VISIT_WORK: usize = 16;

pub const LIST_COST: u64 = 10;
pub const MAP_COST: u64 = 30;

/// How the cost of a call grows with the sizes of its first two arguments. A receiver is the first.
#[derive(Clone, Copy, PartialEq)]
pub enum Price {
    Unit,
    /// Reads the text in this place.
    Scan(usize),
    /// Reads a text, and writes about as much.
    Rewrite,
    /// Reads both arguments until the shorter ends.
    Compare,
    /// Like [`Self::Compare`], but never free.
    Order,
    Concatenate,
    /// Looks for one text in another.
    Search,
    /// Runs a regular expression on a text.
    Match,
    /// Checks the second argument against a named format.
    Validate,
    /// Visits each item of the list in this place.
    Each(usize),
    /// Compares each item of one list with each of another, so many times.
    Pairs(u64),
}

impl Price {
    pub fn of(self, sizes: [u64; 2]) -> u64 {
        let [first, second] = sizes;
        let scan = |size: u64| size.div_ceil(10);
        match self {
            Self::Unit => 1,
            Self::Scan(place) => scan(sizes[place]),
            Self::Rewrite => scan(first.saturating_mul(2)),
            Self::Compare => scan(first.min(second)),
            Self::Order => scan(first.min(second)).max(1),
            Self::Concatenate => scan(first.saturating_add(second)),
            Self::Search => scan(first).saturating_mul(scan(second)),
            Self::Match => scan(first.saturating_add(1)).saturating_mul(second.div_ceil(4)),
            Self::Validate => scan(second).saturating_mul(8),
            Self::Each(place) => sizes[place],
            Self::Pairs(times) => first.saturating_mul(second).saturating_mul(times).saturating_add(1),
        }
    }
}

/// Counts an evaluation in two ways, and charges the higher.
///
/// *Cost* follows upstream's prices. These overlook much: joining two lists costs 1, however long they are. So *work*
/// counts the bytes that are really allocated, and the reading that takes as long.
pub struct Meter {
    budget: u64,
    cost: Cell<u64>,
    work: Cell<u64>,
}

impl Meter {
    pub fn new(budget: u64) -> Self {
        Self { budget, cost: Cell::new(0), work: Cell::new(0) }
    }

    pub fn spent(&self) -> u64 {
        self.cost.get().max(self.work.get() / WORK_PER_UNIT).min(MOST_COST + 1)
    }

    pub fn charge(&self, cost: u64) -> Outcome<()> {
        self.cost.set(self.cost.get().saturating_add(cost));
        self.verdict()
    }

    pub fn work(&self, bytes: usize) -> Outcome<()> {
        self.work.set(self.work.get().saturating_add(bytes as u64));
        self.verdict()
    }

    /// The work of reading so many bytes.
    pub fn scan(&self, bytes: usize) -> Outcome<()> {
        self.work(bytes / 4)
    }

    fn verdict(&self) -> Outcome<()> {
        match self.spent() {
            spent if spent > MOST_COST => Err(EvalError::TooCostly),
            spent if spent > self.budget => Err(EvalError::OutOfBudget),
            _ => Ok(()),
        }
    }
}
