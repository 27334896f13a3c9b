//! What the API server and the controllers must read alike in a Job.

use std::fmt;
use std::ops::Range;

use crate::batch::{Job, JobCondition, JobSpec};

impl JobSpec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode.as_deref() == Some("Indexed")
    }
}

impl Job {
    /// The condition of this type, if it is true.
    pub fn holding(&self, name: &str) -> Option<&JobCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == name && condition.status == "True")
    }

    pub fn holds(&self, name: &str) -> bool {
        self.holding(name).is_some()
    }

    /// `Complete` or `Failed`.
    pub fn ending(&self) -> Option<&JobCondition> {
        self.holding("Complete").or_else(|| self.holding("Failed"))
    }
}

/// A set of completion indexes, written as `1,3-5`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexes(Vec<Range<i32>>);

impl Indexes {
    /// The indexes must rise, and stay below `completions`.
    pub fn read(text: &str, completions: i32) -> Result<Self, String> {
        let index = |word: &str| {
            let index = word.parse().ok().filter(|index| (0..completions).contains(index));
            index.ok_or_else(|| format!("{word:?} is not an index below {completions}"))
        };
        let mut ranges: Vec<Range<i32>> = Vec::new();
        for item in text.split(',').filter(|_| !text.is_empty()) {
            let ends = item.split_once('-');
            let (first, last) = ends.unwrap_or((item, item));
            let (first, last): (i32, i32) = (index(first)?, index(last)?);
            match ranges.last_mut() {
                before if (ends.is_some() && first >= last) || before.as_ref().is_some_and(|it| first < it.end) => {
                    return Err(format!("the indexes must rise, and {item:?} does not"));
                }
                Some(before) if before.end == first => before.end = last + 1,
                _ => ranges.push(first..last + 1),
            }
        }
        Ok(Self(ranges))
    }

    pub fn below(mut self, limit: i32) -> Self {
        self.0.retain_mut(|range| {
            range.end = range.end.min(limit);
            range.start < limit
        });
        self
    }

    pub fn count(&self) -> i32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// How many are in both.
    pub fn shared(&self, other: &Self) -> i32 {
        let within = |range: &Range<i32>| {
            let near = other.0[other.place(range.start)..].iter().take_while(|near| near.start < range.end);
            near.map(|near| near.end.min(range.end) - near.start.max(range.start)).sum::<i32>()
        };
        self.0.iter().map(within).sum()
    }

    pub fn contains(&self, index: i32) -> bool {
        self.0.get(self.place(index)).is_some_and(|range| range.contains(&index))
    }

    pub fn insert(&mut self, index: i32) {
        if self.contains(index) {
            return;
        }
        let at = self.place(index);
        let next = (self.0.get(at).is_some_and(|next| next.start == index + 1)).then(|| self.0.remove(at));
        let end = next.map_or(index + 1, |next| next.end);
        match self.0[..at].last_mut() {
            Some(before) if before.end == index => before.end = end,
            _ => self.0.insert(at, index..end),
        }
    }

    /// The indexes below `completions` that are not in the set, rising.
    pub fn missing(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([completions]);
        starts.zip(ends).flat_map(move |(start, end)| start..end.min(completions))
    }

    /// The first range that reaches beyond the indexes before this one.
    fn place(&self, index: i32) -> usize {
        self.0.partition_point(|range| range.end <= index)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |&Range { start, end }: &Range<i32>| match end - start {
            1 => start.to_string(),
            2 => format!("{start},{}", end - 1),
            _ => format!("{start}-{}", end - 1),
        };
        out.write_str(&self.0.iter().map(item).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn indexes_rise_and_stay_in_range() {
        assert_eq!(Indexes::read("0,2-4,5,7-8", 9).unwrap().to_string(), "0,2-5,7,8");
        for text in ["6", "1,1", "3-1", "2-2", "1-2-3", "-1", "1,", "a"] {
            assert!(Indexes::read(text, 6).is_err(), "{text}");
        }
    }

    #[test]
    fn it_behaves_as_a_plain_set() {
        let mut random = StdRng::seed_from_u64(1);
        let mut draw = || {
            let plain = Vec::from_iter((0..random.random_range(0..30)).map(|_| random.random_range(0..20)));
            let mut indexes = Indexes::default();
            plain.iter().for_each(|index| indexes.insert(*index));
            (indexes, BTreeSet::from_iter(plain))
        };
        for _ in 0..300 {
            let ((one, plain), (other, other_plain)) = (draw(), draw());
            assert_eq!(Indexes::read(&one.to_string(), 20).as_ref(), Ok(&one));
            assert!(one.missing(15).eq((0..15).filter(|index| !plain.contains(index))));
            assert_eq!(one.shared(&other) as usize, plain.intersection(&other_plain).count());
            assert_eq!(one.below(9).count() as usize, plain.range(..9).count());
        }
    }
}
