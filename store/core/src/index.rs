//! Every key with its versions, in memory and without values.
//!
//! Keys lie in sorted blocks that know how many of them exist. Each page of a list asks for the count of all that
//! remains, and gets it without visiting those keys.

use crate::disk::Position;
use crate::span::Span;

/// A block that grows past this is split.
const BLOCK_KEYS: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Version {
    pub modified: i64,
    pub ordinal: u32,
    pub created: i64,
    /// 0 marks a delete.
    pub number: i64,
    pub lease: i64,
}

impl Version {
    pub fn position(&self) -> Position {
        Position { revision: self.modified, ordinal: self.ordinal }
    }

    fn exists(&self) -> bool {
        self.number > 0
    }
}

struct Key {
    name: Box<[u8]>,
    /// Oldest first.
    versions: Vec<Version>,
}

impl Key {
    fn at(&self, revision: i64) -> Option<&Version> {
        let end = self.versions.partition_point(|version| version.modified <= revision);
        self.versions[..end].last().filter(|version| version.exists())
    }
}

struct Block {
    /// Sorted, and never empty.
    keys: Vec<Key>,
    /// How many of the keys exist at `changed` and later.
    existing: usize,
    changed: i64,
}

impl Block {
    fn new(keys: Vec<Key>) -> Self {
        let existing = keys.iter().filter_map(|key| key.at(i64::MAX)).count();
        let changed = keys.iter().filter_map(|key| key.versions.last()).map(|version| version.modified).max();
        Self { keys, existing, changed: changed.unwrap_or(0) }
    }

    fn find(&self, name: &[u8]) -> Result<usize, usize> {
        self.keys.binary_search_by(|key| (*key.name).cmp(name))
    }

    fn within(&self, span: &Span) -> &[Key] {
        let keys = &self.keys[self.keys.partition_point(|key| *key.name < *span.start)..];
        &keys[..keys.partition_point(|key| span.ends_after(&key.name))]
    }
}

#[derive(Default)]
pub(crate) struct Index {
    blocks: Vec<Block>,
}

impl Index {
    /// Takes versions in the order of the history. Sorting them once is much faster than pushing each.
    pub fn of(mut versions: Vec<(Box<[u8]>, Version)>) -> Self {
        versions.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut versions = versions.into_iter().peekable();
        let mut keys = std::iter::from_fn(|| {
            let (name, first) = versions.next()?;
            let later = std::iter::from_fn(|| Some(versions.next_if(|(other, _)| *other == name)?.1));
            let mut own = vec![first];
            own.extend(later);
            Some(Key { name, versions: own })
        });
        let block = || Some(Vec::from_iter(keys.by_ref().take(BLOCK_KEYS / 2))).filter(|keys| !keys.is_empty());
        Self { blocks: std::iter::from_fn(block).map(Block::new).collect() }
    }

    fn block_of(&self, name: &[u8]) -> usize {
        self.blocks.partition_point(|block| *block.keys[0].name <= *name).saturating_sub(1)
    }

    /// Each block that may hold keys of the span, with those keys.
    fn blocks_in(&self, span: &Span) -> impl DoubleEndedIterator<Item = (&Block, &[Key])> {
        let blocks = &self.blocks[self.block_of(&span.start)..];
        let blocks = &blocks[..blocks.partition_point(|block| span.ends_after(&block.keys[0].name))];
        blocks.iter().enumerate().map(move |(place, block)| {
            let at_edge = place == 0 || place + 1 == blocks.len();
            (block, if at_edge { block.within(span) } else { &block.keys[..] })
        })
    }

    pub fn get(&self, name: &[u8], revision: i64) -> Option<Version> {
        let block = self.blocks.get(self.block_of(name))?;
        block.keys[block.find(name).ok()?].at(revision).copied()
    }

    /// The keys that exist at a revision, in order.
    pub fn range(&self, span: &Span, revision: i64) -> impl DoubleEndedIterator<Item = (&[u8], Version)> {
        self.blocks_in(span).flat_map(|(_, keys)| keys).filter_map(move |key| Some((&*key.name, *key.at(revision)?)))
    }

    pub fn count(&self, span: &Span, revision: i64) -> usize {
        let count = |(block, keys): (&Block, &[Key])| {
            if keys.len() == block.keys.len() && block.changed <= revision {
                block.existing
            } else {
                keys.iter().filter_map(|key| key.at(revision)).count()
            }
        };
        self.blocks_in(span).map(count).sum()
    }

    /// Adds a version that is no older than any in the index.
    pub fn push(&mut self, name: &[u8], version: Version) {
        let new_key = || Key { name: name.into(), versions: vec![version] };
        let place = self.block_of(name);
        let Some(block) = self.blocks.get_mut(place) else {
            return self.blocks.push(Block::new(vec![new_key()]));
        };
        match block.find(name) {
            Ok(found) => {
                block.existing -= usize::from(block.keys[found].at(i64::MAX).is_some());
                block.keys[found].versions.push(version);
            }
            Err(gap) => block.keys.insert(gap, new_key()),
        }
        block.existing += usize::from(version.exists());
        block.changed = version.modified;
        if block.keys.len() > BLOCK_KEYS {
            let upper = block.keys.split_off(BLOCK_KEYS / 2);
            block.keys.shrink_to_fit();
            *block = Block::new(std::mem::take(&mut block.keys));
            self.blocks.insert(place + 1, Block::new(upper));
        }
    }

    /// In the block that holds `from`, drops the versions that no read at `revision` or later can see. Returns a key of
    /// the next block, if there is one.
    pub fn prune_block(&mut self, from: &[u8], revision: i64, mut dropped: impl FnMut(Position)) -> Option<Box<[u8]>> {
        let place = self.block_of(from);
        let next = self.blocks.get(place + 1).map(|block| block.keys[0].name.clone());
        let keys = &mut self.blocks.get_mut(place)?.keys;
        keys.retain_mut(|key| {
            let old = key.versions.partition_point(|version| version.modified <= revision);
            let visible = usize::from(key.at(revision).is_some());
            key.versions.drain(..old - visible).for_each(|version| dropped(version.position()));
            key.versions.shrink_to_fit();
            !key.versions.is_empty()
        });
        keys.shrink_to_fit();
        if keys.is_empty() {
            self.blocks.remove(place);
        }
        next
    }
}
