//! Which nodes have changed, so that what was worked out for the others can be kept.

use std::collections::VecDeque;

/// The journal is as long as there are nodes, since beyond that it is cheaper to begin again, but at least this long.
const MIN_LENGTH: usize = 64;

#[derive(Debug, Default)]
pub struct Journal {
    forgotten: usize,
    positions: VecDeque<usize>,
}

impl Journal {
    pub fn version(&self) -> usize {
        self.forgotten + self.positions.len()
    }

    pub fn note(&mut self, position: usize, nodes: usize) {
        self.positions.push_back(position);
        if self.positions.len() > nodes.max(MIN_LENGTH) {
            self.positions.pop_front();
            self.forgotten += 1;
        }
    }

    /// `None` if that is too long ago. A position past the end is that of a node that has gone.
    pub fn since(&self, version: usize) -> Option<Vec<usize>> {
        let mut positions = Vec::from_iter(self.positions.range(version.checked_sub(self.forgotten)?..).copied());
        positions.sort_unstable();
        positions.dedup();
        Some(positions)
    }
}
