//! Sets of small numbers (array tasks, CPUs, GPUs), kept and written as ranges: `0-3,7`.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::words::digits;

/// The highest index that text may name: the most that `MaxArraySize` allows.
pub const MAX_INDEX: u32 = 4_000_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct IndexSet {
    /// Inclusive, ascending, and neither overlapping nor adjacent.
    ranges: Vec<(u32, u32)>,
}

impl IndexSet {
    /// The numbers below `end`.
    pub fn below(end: u32) -> Self {
        Self { ranges: end.checked_sub(1).map(|last| (0, last)).into_iter().collect() }
    }

    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self { ranges }
    }

    /// The set of these inclusive ranges, if each runs forwards and stays within [`MAX_INDEX`].
    pub fn from_bounds(ranges: Vec<(u32, u32)>) -> Option<Self> {
        ranges
            .iter()
            .all(|&(first, last)| first <= last && last <= MAX_INDEX)
            .then(|| Self::from_ranges(ranges))
    }

    pub fn bounds(&self) -> &[(u32, u32)] {
        &self.ranges
    }

    pub fn len(&self) -> u32 {
        self.ranges.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.ranges.first().map(|range| range.0)
    }

    pub fn last(&self) -> Option<u32> {
        self.ranges.last().map(|range| range.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn contains(&self, index: u32) -> bool {
        let at = self.ranges.partition_point(|range| range.1 < index);
        self.ranges.get(at).is_some_and(|range| range.0 <= index)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges([self.ranges.as_slice(), &other.ranges].concat())
    }

    pub fn difference(&self, other: &Self) -> Self {
        let mut ranges = Vec::new();
        for &(first, last) in &self.ranges {
            let mut from = Some(first);
            let overlapping = other.ranges.partition_point(|hole| hole.1 < first);
            for hole in other.ranges[overlapping..].iter().take_while(|hole| hole.0 <= last) {
                ranges.extend(from.filter(|from| *from < hole.0).map(|from| (from, hole.0 - 1)));
                from = hole.1.checked_add(1);
            }
            ranges.extend(from.filter(|from| *from <= last).map(|from| (from, last)));
        }
        Self { ranges }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&self.difference(other))
    }

    /// The distance between neighbours, if there are several and it is the same throughout.
    pub fn stride(&self) -> Option<u32> {
        let mut gaps = self.iter().zip(self.iter().skip(1)).map(|(low, high)| high - low);
        let first = gaps.next()?;
        gaps.all(|gap| gap == first).then_some(first)
    }
}

impl From<u32> for IndexSet {
    fn from(index: u32) -> Self {
        Self { ranges: vec![(index, index)] }
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        Self::from_ranges(indexes.into_iter().map(|index| (index, index)).collect())
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &(first, last)) in self.ranges.iter().enumerate() {
            write!(f, "{}{first}", if position == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

/// Reads a non-empty list of numbers, ranges and stepped ranges: `1,4-6,10-20:5`.
impl FromStr for IndexSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: &str| ParseError::new("index list", text, why);
        let number = |part: &str| match digits::<u128>(part) {
            Some(number) if number <= MAX_INDEX.into() => Ok(number as u32),
            Some(_) => Err(invalid(&format!("the highest index allowed is {MAX_INDEX}"))),
            None => Err(invalid("expected a form like 1,4-6,10-20:5")),
        };
        let mut ranges = Vec::new();
        for item in text.split(',').map(str::trim) {
            let (span, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            match step {
                _ if first > last => return Err(invalid("a range runs backwards")),
                0 => return Err(invalid("a step is zero")),
                1 => ranges.push((first, last)),
                _ => ranges.extend((first..=last).step_by(step as usize).map(|index| (index, index))),
            }
            if ranges.len() > MAX_INDEX as usize {
                return Err(invalid(&format!("it names more than {MAX_INDEX} indexes")));
            }
        }
        Ok(Self::from_ranges(ranges))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> IndexSet {
        text.parse().unwrap()
    }

    #[test]
    fn text_is_sorted_and_merged() {
        assert_eq!(set("7,2,4,3,10-14:2").to_string(), "2-4,7,10,12,14");
        assert_eq!(set("1-9:3").stride(), Some(3));
        assert_eq!(set("1,2,4").stride(), None);
        for bad in ["", "3-1", "a-b", "1-4:0", "1,,2", "0-99999999999"] {
            assert!(bad.parse::<IndexSet>().is_err(), "{bad}");
        }
    }

    #[test]
    fn set_operations_agree_with_bit_masks() {
        let from_mask = |mask: u32| (0..6).filter(|bit| mask >> bit & 1 == 1).collect::<IndexSet>();
        for (left, right) in (0..64).flat_map(|left| (0..64).map(move |right| (left, right))) {
            let (a, b) = (from_mask(left), from_mask(right));
            assert_eq!(a.union(&b), from_mask(left | right));
            assert_eq!(a.difference(&b), from_mask(left & !right));
            assert_eq!(a.intersection(&b), from_mask(left & right));
            assert_eq!(a.contains(3), left & 8 != 0);
        }
    }
}
