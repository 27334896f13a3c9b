use bytes::Bytes;

/// The keys from `start` up to, but without, `end`.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub start: Bytes,
    pub end: Option<Bytes>,
}

impl Span {
    /// Reads etcd's notation: no end means one key, and a zero byte means all that follow.
    pub fn new(key: &[u8], range_end: &[u8]) -> Self {
        let end = match range_end {
            [] => Some([key, &[0]].concat().into()),
            [0] => None,
            end => Some(Bytes::copy_from_slice(end)),
        };
        Self { start: Bytes::copy_from_slice(key), end }
    }

    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_none_or(|end| key < end)
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.start <= *key && self.ends_after(key)
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }
}
