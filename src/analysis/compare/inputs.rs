//! The inputs of a spec, and their enumeration from the simplest on.

use crate::base::interval::Interval;

/// One input for a spec, which is a named pure function in a property file. It has a value for each parameter, either a
/// scalar or a sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// For each parameter, its length if it is a sequence.
    pub lengths: Vec<Option<usize>>,
    /// The values of all parameters, flattened in their order: one number for a scalar, and one for each element of a
    /// sequence.
    pub values: Vec<i64>,
}

impl Input {
    /// The values of each parameter, and whether it is a sequence.
    pub fn arguments(&self) -> impl Iterator<Item = (&[i64], bool)> {
        let mut rest = &self.values[..];
        self.lengths
            .iter()
            .map(move |length| (rest.split_off(..length.unwrap_or(1)).unwrap_or_default(), length.is_some()))
    }
}

/// A slice of the space of inputs that is searched as a unit: each sequence parameter has one fixed length, and each
/// value lies in a given range.
#[derive(Clone, Debug)]
pub struct Shape {
    pub lengths: Vec<Option<usize>>,
    /// The range of each number in an input, in the order of [`Input::values`]: one for each scalar parameter, and one
    /// for each element of a sequence parameter.
    pub ranges: Vec<Interval>,
}

impl Shape {
    /// The number of distinct inputs in this set, which is the product of the sizes of all values' ranges.
    pub fn size(&self) -> f64 {
        self.ranges.iter().map(|range| range.size() as f64).product()
    }

    pub fn longest(&self) -> usize {
        self.lengths.iter().flatten().copied().max().unwrap_or(0)
    }

    pub fn contains(&self, input: &Input) -> bool {
        self.ranges.iter().zip(&input.values).all(|(range, &value)| range.contains(value.into()))
    }

    pub fn input(&self, values: &[i64]) -> Input {
        Input { lengths: self.lengths.clone(), values: values.to_vec() }
    }
}

/// The member of `range` at position `rank`, when the members are ordered by distance from zero: 0, 1, -1, 2, -2, ...
fn value_at(range: Interval, rank: u128) -> i64 {
    let centre = range.nearest(0);
    let rank = rank as i128;
    // Up to this distance from the centre, the range has members on both sides.
    let paired = (range.high - centre).min(centre - range.low);
    let offset = match rank {
        _ if rank <= 2 * paired && rank % 2 == 0 => -rank / 2,
        _ if rank <= 2 * paired => (rank + 1) / 2,
        _ if range.high - centre > paired => rank - paired,
        _ => paired - rank,
    };
    (centre + offset) as i64
}

/// Enumerates all tuples that take one value from each of some ranges, simplest first.
///
/// The *rank* of a value is its position in the order of [`value_at`], and a *shell* is the set of tuples with the same
/// highest rank. The shells are visited in ascending order, so small values are tried in all positions before a large
/// one is tried in any.
pub struct Odometer {
    ranges: Vec<Interval>,
    ranks: Vec<u128>,
    values: Vec<i64>,
    /// The highest of `ranks`. All tuples with this highest rank are enumerated before it is incremented.
    shell: u128,
    has_started: bool,
}

impl Odometer {
    pub fn new(ranges: &[Interval]) -> Odometer {
        let values = ranges.iter().map(|&range| value_at(range, 0)).collect();
        Odometer { ranges: ranges.to_vec(), ranks: vec![0; ranges.len()], values, shell: 0, has_started: false }
    }

    pub fn advance(&mut self) -> Option<&[i64]> {
        if self.has_started && !self.turn() {
            return None;
        }
        self.has_started = true;
        Some(&self.values)
    }

    /// Moves to the next tuple, and returns whether there is one.
    fn turn(&mut self) -> bool {
        let limit = |place: usize| self.shell.min(self.ranges[place].size() - 1);
        let turned = (0..self.ranks.len()).rfind(|&place| self.ranks[place] < limit(place));
        match turned {
            Some(place) => self.set(place, self.ranks[place] + 1),
            None if self.ranges.iter().all(|range| range.size() <= self.shell + 1) => return false,
            None => self.shell += 1,
        }
        self.reset_from(turned.map_or(0, |place| place + 1));
        // A tuple in which no position has the current highest rank, `shell`, was already enumerated in an earlier
        // round. Skip to the next new tuple, by raising the last position whose range is large enough.
        if !self.ranks.contains(&self.shell)
            && let Some(place) = self.ranges.iter().rposition(|range| range.size() > self.shell)
        {
            self.set(place, self.shell);
            self.reset_from(place + 1);
        }
        true
    }

    fn reset_from(&mut self, first: usize) {
        for place in first..self.ranks.len() {
            self.set(place, 0);
        }
    }

    fn set(&mut self, place: usize, rank: u128) {
        self.ranks[place] = rank;
        self.values[place] = value_at(self.ranges[place], rank);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn every_tuple_comes_once() {
        let kinds = [(0, 1), (-3, 2), (4, 6), (-5, -2), (7, 7), (-1, 4)].map(|(low, high)| Interval::new(low, high));
        for choice in 0..kinds.len().pow(3) {
            let ranges = [choice % 6, choice / 6 % 6, choice / 36].map(|kind| kinds[kind]);
            let mut odometer = Odometer::new(&ranges);
            let mut seen = HashSet::new();
            while let Some(values) = odometer.advance() {
                assert!(values.iter().zip(ranges).all(|(&value, range)| range.contains(value.into())));
                assert!(seen.insert(values.to_vec()));
            }
            assert_eq!(seen.len() as u128, ranges.iter().map(|range| range.size()).product());
        }
    }
}
