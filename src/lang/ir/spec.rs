//! Specs, which are named expressions, and quantifiers with the loops that evaluate them.

use std::sync::Arc;

use super::{Expr, Name};
use crate::base::source::Source;

/// A named pure function, declared with `spec` in a property file. It cannot be recursive. Any `Name` in its body is a
/// global or a constant of the monitored program.
#[derive(Debug)]
pub struct Spec {
    pub name: Name,
    pub source: Arc<Source>,
    pub parameters: Vec<Local>,
    pub body: Expr,
    /// The height of the body's expression tree, with all calls of other specs inlined.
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
    /// A sequence of integers, written `seq int`.
    Ints,
    /// A sequence of truth values, written `seq bool`.
    Bools,
}

/// A quantified expression `(quantifier variables : range : term)`, such as `(sum i : 0 <= i < n : xs[i])`. The whole
/// is undefined if any bound, test or term that its loops reach is undefined, even after the result is known. A sum or
/// a product is exact, and only its final value must fit 64 bits.
#[derive(Debug)]
pub struct Quantified {
    pub quantifier: Quantifier,
    pub variables: Vec<Name>,
    /// The number that `ExprKind::Local` uses for the quantifier's first variable. Its other variables have the
    /// following numbers.
    pub first: usize,
    /// The condition on the variables as the user wrote it, such as `0 <= i < n`. The loops in `steps` visit exactly
    /// the values that satisfy it.
    pub range: Expr,
    /// The nested loops and `if` tests, outermost first, that enumerate the values which satisfy the quantifier's
    /// condition, such as `0 <= i < n`. Each quantified variable has one loop, and the body `term` is evaluated
    /// innermost.
    pub steps: Vec<LoopLevel>,
    pub term: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantifier {
    Forall,
    Exists,
    Sum,
    Product,
    /// Counts the values of the quantified variables that satisfy the quantifier's condition, and for which its body is
    /// true, that is, not zero.
    Count,
    Max,
    Min,
}

/// A quantifier such as `(sum i : 0 <= i < n : xs[i])` is compiled to nested `for` loops and `if` tests. This is one
/// level of that nest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopLevel<E = Expr> {
    /// An `if`: the inner levels of the loop nest run only if the expression is not zero.
    Test(E),
    /// A `for` loop over the quantified variable `local`. `cases` has a list of bounds for each operand of an `or` in
    /// the quantifier's condition: `0 <= i < 3 or 7 <= i < 9` gives two lists, and a condition without `or` gives one.
    /// A list's bounds must all hold, and include a lower and an upper one. The loop evaluates all bounds, and counts
    /// up from the lowest value that any list allows to the highest, here from 0 to 8. Leaving the signed 64-bit
    /// integers is an overflow.
    Loop { local: usize, cases: Vec<Vec<Bound<E>>> },
}

/// A lower or upper bound on a quantifier's loop variable, such as `2 * i <= n - 1`. In general, `divisor * variable`
/// is compared with the exact sum of `constant` and each `factor * term` in `terms`. The divisor is positive. If it is
/// not 1, a sum outside the signed 64-bit integers is an overflow.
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

impl Quantified {
    /// A copy in which `change` has been applied to each expression.
    pub(super) fn map(&self, change: &dyn Fn(&Expr) -> Expr) -> Quantified {
        let mut steps = self.steps.clone();
        for step in &mut steps {
            match step {
                LoopLevel::Test(test) => *test = change(test),
                LoopLevel::Loop { cases, .. } => {
                    for (_, term) in cases.iter_mut().flatten().flat_map(|bound| &mut bound.terms) {
                        *term = change(term);
                    }
                }
            }
        }
        let (range, term) = (change(&self.range), change(&self.term));
        Quantified {
            quantifier: self.quantifier,
            variables: self.variables.clone(),
            first: self.first,
            range,
            steps,
            term,
        }
    }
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
    /// The expressions that this level of the loop nest evaluates: the condition of a test, or the terms in a loop's
    /// bounds.
    pub fn expressions(&self) -> impl Iterator<Item = &E> {
        let (test, cases) = match self {
            LoopLevel::Test(test) => (Some(test), &[][..]),
            LoopLevel::Loop { cases, .. } => (None, &cases[..]),
        };
        test.into_iter().chain(cases.iter().flatten().flat_map(|bound| &bound.terms).map(|(_, term)| term))
    }
}
