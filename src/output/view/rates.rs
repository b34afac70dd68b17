//! How fast the counts rise.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::model::Board;

const WINDOW: Duration = Duration::from_secs(1);

/// The events of each property, followed by the counts of its edges.
type Counts = Vec<Vec<u64>>;

/// The samples of the last second, and the one before them.
#[derive(Default)]
pub struct Rates(VecDeque<(Instant, Counts)>);

impl Rates {
    pub fn add(&mut self, now: Instant, boards: &[Board]) {
        let counts = |board: &Board| [board.events].into_iter().chain(board.edges.iter().map(|it| it.count)).collect();
        self.0.push_back((now, boards.iter().map(counts).collect()));
        while self.0.get(1).is_some_and(|(then, _)| now - *then >= WINDOW) {
            self.0.pop_front();
        }
    }

    pub fn of_events(&self, property: usize) -> f64 {
        self.per_second(0, property, 0)
    }

    pub fn of_edge(&self, property: usize, edge: usize) -> f64 {
        self.per_second(0, property, 1 + edge)
    }

    /// Whether the edge was taken between the last two samples.
    pub fn has_just_fired(&self, property: usize, edge: usize) -> bool {
        self.per_second(self.0.len().saturating_sub(2), property, 1 + edge) > 0.
    }

    fn per_second(&self, since: usize, property: usize, index: usize) -> f64 {
        let Some(((then, old), (now, new))) = self.0.get(since).zip(self.0.back()) else { return 0. };
        let count = |counts: &Counts| counts.get(property).and_then(|counts| counts.get(index).copied()).unwrap_or(0);
        count(new).saturating_sub(count(old)) as f64 / (*now - *then).as_secs_f64().max(f64::EPSILON)
    }
}
