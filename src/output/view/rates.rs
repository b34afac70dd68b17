//! The rates at which events happen and transitions are taken.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::model::PropertySample;

const WINDOW: Duration = Duration::from_secs(1);

/// The running totals at one moment. For each property there is its number of events, followed by the number of times
/// that each transition of its automaton has been taken.
type Counts = Vec<Vec<u64>>;

/// Works out how many events and transitions happen per second. It keeps the running totals that were sampled in the
/// last second, and the one sample before those.
#[derive(Default)]
pub struct Rates {
    samples: VecDeque<(Instant, Counts)>,
}

impl Rates {
    pub fn add(&mut self, now: Instant, boards: &[PropertySample]) {
        let counts = |board: &PropertySample| {
            [board.events].into_iter().chain(board.edges.iter().map(|edge| edge.count)).collect()
        };
        self.samples.push_back((now, boards.iter().map(counts).collect()));
        while self.samples.get(1).is_some_and(|(then, _)| now - *then >= WINDOW) {
            self.samples.pop_front();
        }
    }

    pub fn of_events(&self, property: usize) -> f64 {
        self.per_second(0, property, 0)
    }

    pub fn of_edge(&self, property: usize, edge: usize) -> f64 {
        self.per_second(0, property, 1 + edge)
    }

    /// Whether the transition number `edge` of the automaton of `property` was taken between the last two samples of
    /// the counters.
    pub fn has_just_fired(&self, property: usize, edge: usize) -> bool {
        self.per_second(self.samples.len().saturating_sub(2), property, 1 + edge) > 0.
    }

    /// How fast one counter of `property` has grown, from the sample at the index `since` to the latest. `index` is 0
    /// for the number of events, and `1 + n` for transition `n`.
    fn per_second(&self, since: usize, property: usize, index: usize) -> f64 {
        let Some(((then, old), (now, new))) = self.samples.get(since).zip(self.samples.back()) else { return 0. };
        let count = |counts: &Counts| counts.get(property).and_then(|counts| counts.get(index).copied()).unwrap_or(0);
        count(new).saturating_sub(count(old)) as f64 / (*now - *then).as_secs_f64().max(f64::EPSILON)
    }
}
