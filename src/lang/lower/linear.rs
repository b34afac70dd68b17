//! Linear inequalities over the integers, and Fourier-Motzkin elimination.

use crate::lang::ir::Side;
use std::collections::BTreeMap;

/// The limits on a coefficient and on the constant of a linear inequality. They keep the sum that computes a loop bound
/// within 128 bits.
const MAX_FACTOR: i128 = 1 << 31;
const MAX_CONSTANT: i128 = 1 << 100;
/// The most inequalities that the Fourier-Motzkin elimination of one variable derives, as it could square their number.
/// Leaving some out only loosens the resulting bounds.
const MAX_DERIVED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    /// A quantified variable, such as the `i` of `(sum i : 0 <= i < n : xs[i])`, by its index among the local variables
    /// in scope.
    Variable(usize),
    /// A subexpression that is not linear in the quantifier's variables, such as `xs[i]`, and is treated as an opaque
    /// unknown. The number is its index in `Planner::atoms`.
    Atom(usize),
}

/// A linear sum, which stands for the inequality `sum >= 0`. No factor in `terms` is zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inequality {
    pub constant: i128,
    pub terms: BTreeMap<Unknown, i128>,
}

impl Inequality {
    pub fn constant(constant: i128) -> Self {
        Inequality { constant, terms: BTreeMap::new() }
    }

    pub fn unknown(unknown: Unknown) -> Self {
        Inequality { constant: 0, terms: BTreeMap::from([(unknown, 1)]) }
    }

    pub fn factor(&self, unknown: Unknown) -> i128 {
        self.terms.get(&unknown).copied().unwrap_or(0)
    }

    /// The side from which the inequality bounds `variable`, or `None` if it does not mention the variable.
    pub fn side(&self, variable: usize) -> Option<Side> {
        self.terms.get(&Unknown::Variable(variable)).map(|&factor| if factor > 0 { Side::Lower } else { Side::Upper })
    }

    /// `self + times * other`, or `None` if a factor or the constant would be too large.
    pub fn plus(mut self, times: i128, other: &Self) -> Option<Self> {
        let add = |sum: i128, part: i128, limit: i128| {
            sum.checked_add(part.checked_mul(times)?).filter(|result| (-limit..=limit).contains(result))
        };
        self.constant = add(self.constant, other.constant, MAX_CONSTANT)?;
        for (&unknown, &factor) in &other.terms {
            match add(self.factor(unknown), factor, MAX_FACTOR)? {
                0 => self.terms.remove(&unknown),
                sum => self.terms.insert(unknown, sum),
            };
        }
        Some(self)
    }
}

/// Fourier-Motzkin elimination: inequalities that follow from `inequalities`, and do not mention `variables`.
pub fn project(mut inequalities: Vec<Inequality>, variables: &[usize]) -> Vec<Inequality> {
    for &variable in variables {
        let on = |side| inequalities.iter().filter(move |each| each.side(variable) == side);
        let factor = |inequality: &Inequality| inequality.factor(Unknown::Variable(variable)).abs();
        let pairs = on(Some(Side::Lower)).flat_map(|lower| on(Some(Side::Upper)).map(move |upper| (lower, upper)));
        let mut kept: Vec<_> = on(None).cloned().collect();
        for (lower, upper) in pairs.take(MAX_DERIVED) {
            let sum = Inequality::constant(0).plus(factor(upper), lower).and_then(|sum| sum.plus(factor(lower), upper));
            if let Some(sum) = sum
                && !kept.contains(&sum)
            {
                kept.push(sum);
            }
        }
        inequalities = kept;
    }
    inequalities
}
