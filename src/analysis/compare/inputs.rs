//! The inputs of a spec, simplest first.

use crate::base::interval::Interval;

/// A value for each parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// For each parameter, its length if it is a sequence.
    pub lengths: Vec<Option<usize>>,
    /// The scalars and the elements, in the order of the parameters.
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

/// All inputs whose sequences have certain lengths.
#[derive(Clone, Debug)]
pub struct Shape {
    pub lengths: Vec<Option<usize>>,
    /// For each of [`Input::values`].
    pub ranges: Vec<Interval>,
}

impl Shape {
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

/// The member of a range at a place in the order 0, 1, -1, 2, -2 and so on.
fn value_at(range: Interval, rank: u128) -> i64 {
    let (centre, rank) = (range.nearest(0), rank as i128);
    let paired = (range.high - centre).min(centre - range.low);
    let offset = match rank {
        _ if rank <= 2 * paired => [-rank / 2, (rank + 1) / 2][rank as usize % 2],
        _ if range.high - centre > paired => rank - paired,
        _ => paired - rank,
    };
    (centre + offset) as i64
}

/// Counts through all tuples of values from some ranges. No tuple comes before one whose values are all simpler than
/// its own least simple value.
pub struct Odometer {
    ranges: Vec<Interval>,
    ranks: Vec<u128>,
    values: Vec<i64>,
    /// The highest of the ranks.
    shell: u128,
    has_started: bool,
}

impl Odometer {
    pub fn new(ranges: &[Interval]) -> Odometer {
        let values = ranges.iter().map(|&range| value_at(range, 0)).collect();
        Odometer { ranges: ranges.to_vec(), ranks: vec![0; ranges.len()], values, shell: 0, has_started: false }
    }

    pub fn advance(&mut self) -> Option<&[i64]> {
        let has_next = !std::mem::replace(&mut self.has_started, true) || self.turn();
        has_next.then_some(&self.values)
    }

    fn turn(&mut self) -> bool {
        let limit = |place: usize| self.shell.min(self.ranges[place].size() - 1);
        let turned = (0..self.ranks.len()).rfind(|&place| self.ranks[place] < limit(place));
        match turned {
            Some(place) => self.set(place, self.ranks[place] + 1),
            None if self.ranges.iter().all(|range| range.size() <= self.shell + 1) => return false,
            None => self.shell += 1,
        }
        (turned.map_or(0, |place| place + 1)..self.ranks.len()).for_each(|place| self.set(place, 0));
        // What is not on the shell has been visited. The next tuple on it differs in the last place that can be.
        if !self.ranks.contains(&self.shell)
            && let Some(place) = self.ranges.iter().rposition(|range| range.size() > self.shell)
        {
            self.set(place, self.shell);
            (place + 1..self.ranks.len()).for_each(|place| self.set(place, 0));
        }
        true
    }

    fn set(&mut self, place: usize, rank: u128) {
        (self.ranks[place], self.values[place]) = (rank, value_at(self.ranges[place], rank));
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
            let (mut odometer, mut seen) = (Odometer::new(&ranges), HashSet::new());
            while let Some(values) = odometer.advance() {
                assert!(values.iter().zip(ranges).all(|(&value, range)| range.contains(value.into())));
                assert!(seen.insert(values.to_vec()));
            }
            assert_eq!(seen.len() as u128, ranges.iter().map(|range| range.size()).product());
        }
    }
}
