//! Specs, which are named expressions, and quantifiers with the loops that evaluate them.

use std::sync::Arc;

use super::{Expr, Name};
use crate::base::source::Source;

/// A named expression, which does not call itself. A `Name` in its body is a global or a constant of the program.
#[derive(Debug)]
pub struct Spec {
    pub name: Name,
    pub source: Arc<Source>,
    pub parameters: Vec<Local>,
    pub body: Expr,
    /// The height of the body's tree, with the specs that it calls written out.
    pub(in crate::lang) height: usize,
}

#[derive(Clone, Debug)]
pub struct Local {
    pub name: Name,
    pub kind: LocalType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalType {
    Int,
    Bool,
    /// `seq int`.
    Ints,
    /// `seq bool`.
    Bools,
}

/// `(quantifier variables : range : term)`. The whole is undefined if any bound, test or term that `steps` reach is
/// undefined, even after the result is known. A sum or a product is exact, and only its final value must fit 64 bits.
#[derive(Debug)]
pub struct Quantified {
    pub quantifier: Quantifier,
    pub variables: Vec<Name>,
    /// The number of the first variable among the locals.
    pub first: usize,
    /// The range as it is written. `steps` goes through the same values.
    pub range: Expr,
    /// Each step runs inside the one before it, and the term inside the last. Each variable has one loop.
    pub steps: Vec<LoopLevel>,
    pub term: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantifier {
    Forall,
    Exists,
    Sum,
    Product,
    /// The number of values for which the term is not zero.
    Count,
    Max,
    Min,
}

/// One level of the loop nest that visits a quantifier's range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopLevel<E = Expr> {
    /// An `if`: the inner steps run only if the expression is not zero.
    Test(E),
    /// A `for` loop over the variable `local`. It evaluates all bounds, and counts up from the lowest value that any
    /// case allows to the highest. A case allows the values that meet all its bounds, and has bounds on both sides.
    /// Only a range with `or` has several cases. A loop that would leave the signed 64-bit integers is an overflow.
    Loop { local: usize, cases: Vec<Vec<Bound<E>>> },
}

/// A linear bound on a loop's variable: `divisor * variable` is at least, or at most, the exact sum of `constant` and
/// each `factor * term`. The divisor is positive. If it is not 1, a sum outside the signed 64-bit integers is an
/// overflow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound<E = Expr> {
    pub side: Side,
    pub divisor: i128,
    pub constant: i128,
    pub terms: Vec<(i128, E)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Lower,
    Upper,
}

impl LocalType {
    /// Whether the type is `bool`, or a sequence of them.
    pub fn is_truth(self) -> bool {
        matches!(self, LocalType::Bool | LocalType::Bools)
    }

    pub fn is_sequence(self) -> bool {
        matches!(self, LocalType::Ints | LocalType::Bools)
    }
}

impl<E> LoopLevel<E> {
    /// The step's test, or the terms of its bounds.
    pub fn expressions(&self) -> impl Iterator<Item = &E> {
        let (test, cases) = match self {
            LoopLevel::Test(test) => (Some(test), &[][..]),
            LoopLevel::Loop { cases, .. } => (None, &cases[..]),
        };
        test.into_iter().chain(cases.iter().flatten().flat_map(|bound| &bound.terms).map(|(_, term)| term))
    }
}
