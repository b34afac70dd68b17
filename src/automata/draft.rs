//! Builds an automaton whose states and labels are already numbered, with no hashing for each edge.

use super::{Action, Edge, Label, Lts, State};
use crate::base::Interner;

const UNSEEN: State = State::MAX;

/// An automaton under construction, whose states are added in the order of their numbers. An edge that is added gives
/// its label as an index into `names`, a list in which a label may repeat or go unused.
pub(super) struct Draft<'a, L> {
    names: &'a [L],
    /// For each label in `names`, its number in the automaton `lts`. It is `None` until an edge uses the label.
    actions: Vec<Option<Action>>,
    sorted: Vec<Edge>,
    pub lts: Lts<L>,
}

impl<'a, L: Label> Draft<'a, L> {
    pub fn new(names: &'a [L]) -> Self {
        let lts = Lts { labels: Interner::default(), starts: vec![0], edges: Vec::new(), finals: Vec::new() };
        Self { names, actions: vec![None; names.len()], sorted: Vec::new(), lts }
    }

    pub fn add_state(&mut self, edges: &[Edge], is_final: bool) {
        let Self { names, actions, sorted, lts } = self;
        let mut intern = |name: usize| {
            *actions[name].get_or_insert_with(|| Action(lts.labels.insert_full(names[name].clone()).0 as u32))
        };
        sorted.clear();
        sorted.extend(
            edges.iter().map(|&edge| Edge { action: edge.action.index().map_or(edge.action, &mut intern), ..edge }),
        );
        sorted.sort_unstable_by_key(|edge| u64::from(edge.action.0) << 32 | u64::from(edge.to));
        sorted.dedup();
        lts.edges.extend_from_slice(sorted);
        lts.starts.push(lts.edges.len());
        lts.finals.push(is_final);
    }
}

/// Builds the automaton of the states that can be reached from `initial`, and returns it with the old number of each
/// new state. Old numbers are below `state_count`. `expand` adds a state's edges, and returns whether the state is
/// final.
pub(super) fn renumber<L: Label>(
    names: &[L],
    state_count: usize,
    initial: State,
    mut expand: impl FnMut(State, &mut Vec<Edge>) -> bool,
) -> (Lts<L>, Vec<State>) {
    let mut draft = Draft::new(names);
    let mut edges = Vec::new();
    let mut old_numbers = vec![initial];
    let mut new_numbers = vec![UNSEEN; state_count];
    new_numbers[initial as usize] = 0;
    while let Some(&state) = old_numbers.get(draft.lts.state_count()) {
        edges.clear();
        let is_final = expand(state, &mut edges);
        for edge in &mut edges {
            let number = &mut new_numbers[edge.to as usize];
            if *number == UNSEEN {
                *number = old_numbers.len() as State;
                old_numbers.push(edge.to);
            }
            edge.to = *number;
        }
        draft.add_state(&edges, is_final);
    }
    (draft.lts, old_numbers)
}

/// Many lists in one flat array, as in a compressed sparse row matrix. Each list is a bucket, such as the edges of one
/// state, and is looked up by its number.
pub(super) struct Buckets<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

impl<T: Copy> Buckets<T> {
    /// Groups `entries`, which are pairs of a bucket's number and an item, into `count` buckets by counting sort. Items
    /// keep their order within a bucket.
    pub fn new(count: usize, entries: impl Iterator<Item = (State, T)> + Clone) -> Self {
        let mut starts = vec![0; count + 2];
        // `entries` may be a `flat_map`, over which `for_each` compiles to a tighter loop than `for` does.
        entries.clone().for_each(|(bucket, _)| starts[bucket as usize + 2] += 1);
        for index in 2..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut items = entries.clone().next().map_or(Vec::new(), |(_, any)| vec![any; starts[count + 1]]);
        entries.for_each(|(bucket, item)| {
            let next = &mut starts[bucket as usize + 1];
            items[*next] = item;
            *next += 1;
        });
        Self { starts, items }
    }

    pub fn get(&self, bucket: State) -> &[T] {
        &self.items[self.starts[bucket as usize]..self.starts[bucket as usize + 1]]
    }
}
