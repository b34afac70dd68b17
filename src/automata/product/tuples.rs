//! The states of a product: tuples of the operands' states, packed into words and numbered as they are found.
//!
//! Each operand gets as many bits as its number of states needs, and no field straddles two words. For operands with 5,
//! 2 and 200 states, a tuple is one word:
//!
//! ```text
//!  63            12 11         4   3   2     0
//! +----------------+------------+-----+-------+
//! |     unused     |  operand 2 |  1  |   0   |
//! +----------------+------------+-----+-------+
//! ```

use super::State;

const EMPTY: State = State::MAX;
const FIRST_SLOTS: usize = 16;
/// A hash table with more slots than this is assumed not to fit in the processor's cache.
const CACHED_SLOTS: usize = 1 << 16;

/// The bit field that holds one automaton's state within a product state, which is packed into 64-bit words.
#[derive(Clone, Copy)]
pub(super) struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Field {
    pub fn get(self, tuple: &[u64]) -> State {
        (tuple[self.word] >> self.shift & self.mask) as State
    }

    pub fn set(self, tuple: &mut [u64], state: State) {
        tuple[self.word] = tuple[self.word] & !(self.mask << self.shift) | u64::from(state) << self.shift;
    }
}

pub struct Tuples {
    pub(super) fields: Vec<Field>,
    /// The number of 64-bit words that one packed tuple of states takes.
    pub(super) width: usize,
    words: Vec<u64>,
    count: usize,
    /// A hash table of tuple numbers, with linear probing. It is at most half full.
    slots: Vec<State>,
}

impl Tuples {
    /// A set of product states that holds only the initial one, in which every component automaton is in state 0.
    /// `sizes` gives each component's number of states, which decides how many bits it gets.
    pub(super) fn new(sizes: impl Iterator<Item = usize>) -> Self {
        let mut word = 0;
        let mut used = 0;
        let place = |size: usize| {
            let bits = size.next_power_of_two().trailing_zeros();
            if used + bits.max(1) > u64::BITS {
                word += 1;
                used = 0;
            }
            used += bits;
            Field { word, shift: used - bits, mask: (1 << bits) - 1 }
        };
        let fields = sizes.map(place).collect();
        let mut tuples = Self { fields, width: word + 1, words: Vec::new(), count: 0, slots: vec![EMPTY; FIRST_SLOTS] };
        tuples.insert(&vec![0; word + 1]);
        tuples
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Unpacks the product state numbered `state` into the state of each component automaton.
    pub fn get(&self, state: State) -> impl Iterator<Item = State> {
        let tuple = self.packed(state);
        self.fields.iter().map(move |field| field.get(tuple))
    }

    /// The memory in use, counting the hash table at its emptiest: four slots for each tuple, as just after it has
    /// grown.
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.words[..]) + 4 * size_of::<State>() * self.count
    }

    pub(super) fn packed(&self, state: State) -> &[u64] {
        &self.words[state as usize * self.width..][..self.width]
    }

    /// Interns the product states in `tuples`, which lie packed one after another, and yields the number of each. A
    /// state that is new gets the next free number.
    pub(super) fn insert_all(&mut self, tuples: &[u64]) -> impl Iterator<Item = State> {
        // Prefetch what `insert` will read. No branch depends on these loads, so their cache misses overlap.
        if self.slots.len() > CACHED_SLOTS {
            let first_word = |tuple| {
                let state = self.slots[hash(tuple) & (self.slots.len() - 1)];
                self.words[(state as usize).min(self.count - 1) * self.width]
            };
            std::hint::black_box(tuples.chunks_exact(self.width).map(first_word).fold(0, u64::wrapping_add));
        }
        tuples.chunks_exact(self.width).map(|tuple| self.insert(tuple))
    }

    fn insert(&mut self, tuple: &[u64]) -> State {
        let slot = self.probe(tuple, |state| self.packed(state).iter().eq(tuple));
        if self.slots[slot] != EMPTY {
            return self.slots[slot];
        }
        self.slots[slot] = self.count as State;
        self.words.extend_from_slice(tuple);
        self.count += 1;
        if 2 * self.count > self.slots.len() {
            let size = 2 * self.slots.len();
            self.slots.clear();
            self.slots.resize(size, EMPTY);
            for state in 0..self.count as State {
                let slot = self.probe(self.packed(state), |_| false);
                self.slots[slot] = state;
            }
        }
        self.count as State - 1
    }

    /// The first slot on `tuple`'s probe sequence that is empty, or that holds a state which `matches` accepts.
    fn probe(&self, tuple: &[u64], matches: impl Fn(State) -> bool) -> usize {
        let mut slot = hash(tuple);
        loop {
            slot &= self.slots.len() - 1;
            if self.slots[slot] == EMPTY || matches(self.slots[slot]) {
                return slot;
            }
            slot += 1;
        }
    }
}

fn hash(tuple: &[u64]) -> usize {
    let mix = |hash: u64, word: &u64| {
        let wide = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        wide as u64 ^ (wide >> 64) as u64
    };
    mix(tuple.iter().fold(0, mix), &0) as usize
}
