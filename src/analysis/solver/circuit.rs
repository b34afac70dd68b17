//! Boolean circuits, with constant folding and *structural hashing*: equal gates are shared, so an expression that is
//! built twice gives the same [`Bit`]. Negation is a flag on an edge, as in an and-inverter graph.

use std::ops::Not;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::budget::{Budget, Exhausted};

/// The memory that one gate takes, with its hash table entry, just after the containers have doubled in size.
const GATE_BYTES: usize = 96;
/// The number of new gates after which the budget is checked again.
const GATES_BETWEEN_CHECKS: usize = 1024;

/// A gate's output, or its negation. Gate 0 is the constant false.
///
/// ```text
///  31                 1     0
/// | index of the gate  | negated |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bit(u32);

impl Bit {
    pub const FALSE: Bit = Bit(0);
    pub const TRUE: Bit = Bit(1);

    pub(super) fn gate(self) -> usize {
        (self.0 >> 1) as usize
    }

    pub(super) fn is_negated(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn negated_if(self, condition: bool) -> Bit {
        Bit(self.0 ^ u32::from(condition))
    }

    /// The gate's output without negation.
    pub(super) fn plain(self) -> Bit {
        Bit(self.0 & !1)
    }
}

impl From<bool> for Bit {
    fn from(value: bool) -> Bit {
        Bit(value.into())
    }
}

impl Not for Bit {
    type Output = Bit;

    fn not(self) -> Bit {
        self.negated_if(true)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Gate {
    False,
    /// A free input. The number only keeps structural hashing from merging two inputs.
    Input(usize),
    And([Bit; 2]),
    Xor([Bit; 2]),
    /// True if at least two operands are. This is the carry of a full adder.
    Majority([Bit; 3]),
    /// A multiplexer, whose operands are the condition, the value if it is true, and the value if it is false.
    Choice([Bit; 3]),
}

impl Gate {
    pub(super) fn operands(&self) -> &[Bit] {
        match self {
            Gate::False | Gate::Input(_) => &[],
            Gate::And(operands) | Gate::Xor(operands) => operands,
            Gate::Majority(operands) | Gate::Choice(operands) => operands,
        }
    }
}

/// The set of the solver's integer unknowns that a circuit signal depends on, as a bit mask in which unknown `n` sets
/// bit `n % 64`. Only heuristics use the set, so collisions do no harm.
pub(super) type Support = u64;

pub struct Circuit {
    /// The gates in topological order: each comes after its operands.
    pub(super) gates: IndexSet<Gate, FxBuildHasher>,
    /// For each gate, the set of the solver's integer unknowns that it depends on, which is called its support.
    supports: Vec<Support>,
    pub(super) budget: Budget,
    /// The memory of the solver's other tables, which counts against the same budget.
    other_bytes: usize,
    /// The resource that has run out, if any. From then on new bits are meaningless, and no question is answered.
    exhausted: Option<Exhausted>,
}

impl Circuit {
    pub fn new(budget: Budget) -> Circuit {
        let gates = IndexSet::from_iter([Gate::False]);
        Circuit { gates, supports: vec![0], budget, other_bytes: 0, exhausted: None }
    }

    pub(super) fn bytes(&self) -> usize {
        self.gates.len() * GATE_BYTES + self.other_bytes
    }

    /// Counts `bytes` that are held outside the circuit against the budget.
    pub(super) fn charge(&mut self, bytes: usize) {
        self.other_bytes += bytes;
    }

    /// Fails if the budget is used up, or ever was.
    pub fn check(&mut self) -> Result<(), Exhausted> {
        if self.exhausted.is_none() {
            self.exhausted = self.budget.check(self.bytes()).err();
        }
        self.exhausted.map_or(Ok(()), Err)
    }

    pub(super) fn support(&self, bits: &[Bit]) -> Support {
        bits.iter().fold(0, |support, bit| support | self.supports[bit.gate()])
    }

    fn gate(&mut self, gate: Gate, support: Support) -> Bit {
        if self.exhausted.is_some() || self.gates.len().is_multiple_of(GATES_BETWEEN_CHECKS) && self.check().is_err() {
            return Bit::FALSE;
        }
        let (index, is_new) = self.gates.insert_full(gate);
        if is_new {
            self.supports.push(support | self.support(gate.operands()));
        }
        Bit(2 * index as u32)
    }

    /// A new input, which is one bit of the unknown with the number `unknown`.
    pub(super) fn input(&mut self, unknown: usize) -> Bit {
        self.gate(Gate::Input(self.gates.len()), 1 << (unknown % 64))
    }

    pub fn and(&mut self, left: Bit, right: Bit) -> Bit {
        match (left.min(right), left.max(right)) {
            (Bit::FALSE, _) => Bit::FALSE,
            (Bit::TRUE, other) => other,
            (low, high) if low == high => low,
            (low, high) if low == !high => Bit::FALSE,
            (low, high) => self.gate(Gate::And([low, high]), 0),
        }
    }

    pub fn or(&mut self, left: Bit, right: Bit) -> Bit {
        !self.and(!left, !right)
    }

    /// The conjunction of `bits`. They are sorted first, so that their order does not change the resulting gate.
    pub fn all(&mut self, bits: impl IntoIterator<Item = Bit>) -> Bit {
        let mut bits = Vec::from_iter(bits);
        bits.sort_unstable();
        bits.dedup();
        if bits.windows(2).any(|pair| pair[0] == !pair[1]) {
            return Bit::FALSE;
        }
        bits.into_iter().fold(Bit::TRUE, |all, bit| self.and(all, bit))
    }

    pub fn any(&mut self, bits: impl IntoIterator<Item = Bit>) -> Bit {
        !self.all(bits.into_iter().map(Bit::not))
    }

    pub fn xor(&mut self, left: Bit, right: Bit) -> Bit {
        let plain = match (left.min(right).plain(), left.max(right).plain()) {
            (Bit::FALSE, other) => other,
            (low, high) if low == high => Bit::FALSE,
            (low, high) => self.gate(Gate::Xor([low, high]), 0),
        };
        plain.negated_if(left.is_negated() != right.is_negated())
    }

    pub(super) fn majority(&mut self, mut bits: [Bit; 3]) -> Bit {
        bits.sort_unstable();
        let is_negated = bits[0].is_negated();
        let plain = match bits.map(|bit| bit.negated_if(is_negated)) {
            [Bit::FALSE, second, third] => self.and(second, third),
            [first, second, third] if first == second || second == third => second,
            [first, second, third] if first == !second => third,
            [first, second, third] if second == !third => first,
            bits => self.gate(Gate::Majority(bits), 0),
        };
        plain.negated_if(is_negated)
    }

    /// If-then-else on single bits.
    pub fn choice(&mut self, condition: Bit, then: Bit, otherwise: Bit) -> Bit {
        match (condition, then, otherwise) {
            _ if condition.is_negated() => self.choice(!condition, otherwise, then),
            _ if condition == Bit::FALSE || then == otherwise => otherwise,
            _ if then.is_negated() => !self.choice(condition, !then, !otherwise),
            _ if then == !otherwise => self.xor(condition, otherwise),
            (_, Bit::FALSE, _) => self.and(!condition, otherwise),
            (_, _, Bit::FALSE) => self.and(condition, then),
            (_, _, Bit::TRUE) => self.or(!condition, then),
            _ => self.gate(Gate::Choice([condition, then, otherwise]), 0),
        }
    }
}
