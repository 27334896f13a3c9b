//! Sets of completion indexes, written as `1,3-5`.

use std::ops::Range;

/// The ranges, which must rise and stay below `completions`.
pub(super) fn read(text: &str, completions: i32) -> Result<Vec<Range<i32>>, String> {
    let index = |word: &str| {
        let index = word.parse().ok().filter(|index| (0..completions).contains(index));
        index.ok_or_else(|| format!("{word:?} is not an index below {completions}"))
    };
    let mut ranges: Vec<Range<i32>> = Vec::new();
    for item in text.split(',').filter(|_| !text.is_empty()) {
        let ends = item.split_once('-');
        let (first, last) = ends.unwrap_or((item, item));
        let (first, last): (i32, i32) = (index(first)?, index(last)?);
        if (ends.is_some() && first >= last) || ranges.last().is_some_and(|before| first < before.end) {
            return Err(format!("the indexes must rise, and {item:?} does not"));
        }
        ranges.push(first..last + 1);
    }
    Ok(ranges)
}

pub(super) fn overlap(one: &[Range<i32>], other: &[Range<i32>]) -> bool {
    one.iter().any(|range| {
        let next = other.get(other.partition_point(|earlier| earlier.end <= range.start));
        next.is_some_and(|next| next.start < range.end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_rise_and_stay_in_range() {
        assert_eq!(read("0,2-4,5", 6), Ok(vec![0..1, 2..5, 5..6]));
        for text in ["6", "1,1", "3-1", "2-2", "1-2-3", "-1", "1,", "a"] {
            assert!(read(text, 6).is_err(), "{text}");
        }
        for (other, expected) in [("", false), ("0,2,6", false), ("0,5", true), ("2-8", true)] {
            assert_eq!(overlap(&read("1,3-5", 9).unwrap(), &read(other, 9).unwrap()), expected, "{other}");
        }
    }
}
