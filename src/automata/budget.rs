//! Limits on the memory of a large automaton.

use std::fmt;

/// Upper estimates of the bytes that each state and each edge of an automaton need while it is built and minimised.
const WORKING_BYTES_PER_STATE: usize = 160;
const WORKING_BYTES_PER_EDGE: usize = 40;
/// The cap on any budget. State numbers must stay below 2^31, and a state takes at least 32 bytes, so an automaton that
/// fits here cannot run out of numbers.
const MAX_BYTES: usize = 32 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the states outgrow the limit on memory; raise it with --max-memory")
    }
}

impl std::error::Error for OutOfMemory {}

/// A limit on memory, in bytes, that the exploration of a state space may still use before it fails with `OutOfMemory`.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    pub bytes: usize,
    /// A callback that an exploration calls now and then, with the number of states found and the bytes that they take.
    pub on_progress: &'a dyn Fn(usize, usize),
}

impl Budget<'_> {
    #[cfg(feature = "internals")]
    pub fn new(bytes: usize) -> Self {
        Self { bytes, on_progress: &|_, _| {} }
    }

    /// Fails if `bytes` is more than the budget allows.
    pub fn afford(&self, bytes: usize) -> Result<(), OutOfMemory> {
        if bytes <= self.bytes.min(MAX_BYTES) { Ok(()) } else { Err(OutOfMemory) }
    }

    pub fn less(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_sub(bytes), ..self }
    }

    pub fn at_most(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// The most states that determinisation may make within this budget, at 8 KiB for each state of the subset
    /// construction. It is the limit to give to [`super::Lts::minimise`].
    pub fn subsets(&self) -> usize {
        self.bytes >> 13
    }
}

/// The memory that it takes to build and minimise an automaton of this size.
pub fn working_bytes(states: usize, edges: usize) -> usize {
    states.saturating_mul(WORKING_BYTES_PER_STATE).saturating_add(edges.saturating_mul(WORKING_BYTES_PER_EDGE))
}
