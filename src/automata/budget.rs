//! Limits on the memory of a large automaton.

use std::fmt;

use super::Lts;

/// What a state and an edge take while their automaton is built and minimised, at the worst.
const WORKING_BYTES: (usize, usize) = (160, 40);
/// State numbers keep their top bit free. No state takes fewer than 32 bytes, so this many cannot hold too many.
const MAX_BYTES: usize = 32 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the states outgrow the limit on memory; raise it with --max-memory")
    }
}

impl std::error::Error for OutOfMemory {}

#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub bytes: usize,
    /// Hears, now and then, how many states an exploration has found and how many bytes they take.
    pub on_progress: &'a dyn Fn(usize, usize),
}

impl Budget<'_> {
    #[cfg(feature = "internals")]
    pub fn new(bytes: usize) -> Self {
        Self { bytes, on_progress: &|_, _| {} }
    }

    pub fn afford(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.bytes.min(MAX_BYTES) { Ok(()) } else { Err(OutOfMemory) }
    }

    pub fn less(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_sub(bytes), ..self }
    }

    pub fn at_most(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// The limit to give to [`Lts::minimise`], whose subsets and edges may take this much for each state.
    pub fn subsets(&self) -> usize {
        self.bytes >> 13
    }
}

/// The memory that it takes to build and minimise an automaton of this size.
pub fn working_bytes(states: usize, edges: usize) -> usize {
    states.saturating_mul(WORKING_BYTES.0).saturating_add(edges.saturating_mul(WORKING_BYTES.1))
}

impl<L> Lts<L> {
    /// The memory that its states and edges take.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.starts[..]) + size_of_val(&self.edges[..]) + self.finals.len()
    }
}
