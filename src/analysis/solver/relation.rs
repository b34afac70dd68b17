//! Turns comparisons of integers into conditions, and conditions into integers.
//!
//! A comparison is normalised first, so that `a < b` and `2 * b > 2 * a` give the same gate. Conditions that are still
//! built differently are merged if a short SAT query proves them equivalent, which is known as *SAT sweeping* or
//! fraiging. Such a side query is called a *lemma* here.

use std::collections::BTreeMap;

use super::circuit::Bit;
use super::polynomial::{Integer, ONE, Solver, Term};
use super::word::Word;
use crate::base::interval::Interval;

/// The number of conflicts after which the SAT solver gives up on a lemma, a short side query that tries to simplify
/// the main one.
const LEMMA_CONFLICTS: u64 = 2000;
/// The most unknowns that a condition or a sum may depend on for a short side query to the SAT solver to try to
/// simplify it.
const LEMMA_UNKNOWNS: u32 = 4;
/// The most earlier conditions on the same unknowns that a new condition is tested against for equivalence.
const LEMMA_CANDIDATES: usize = 6;
/// [`Solver::without_constant_parts`] groups a polynomial's terms by the unknowns in them. Merging those groups takes
/// quadratic time, so it is skipped if there are more than this.
const MAX_MERGED_GROUPS: usize = 256;

impl Solver {
    /// The condition `left >= right`.
    pub fn at_least(&mut self, left: &Integer, right: &Integer) -> Bit {
        if left.bounds.low >= right.bounds.high || left.bounds.high < right.bounds.low {
            return Bit::from(left.bounds.low >= right.bounds.high);
        }
        let difference = self.minus(left, right);
        if self.has_cases(&difference)
            && let Some(holds) = self.is_natural_by_cases(&difference)
        {
            return holds;
        }
        if difference.has_negative_lead() {
            return !self.is_natural(&self.minus(&Integer::constant(-1), &difference));
        }
        self.is_natural(&difference)
    }

    pub fn is_within(&mut self, integer: &Integer, bounds: Interval) -> Bit {
        let is_above = self.at_least(integer, &Integer::constant(bounds.low));
        let is_below = self.at_least(&Integer::constant(bounds.high), integer);
        self.circuit.and(is_above, is_below)
    }

    pub fn equal(&mut self, left: &Integer, right: &Integer) -> Bit {
        let difference = self.minus(left, right);
        self.is_zero(&difference)
    }

    /// The condition `integer >= 0`.
    fn is_natural(&mut self, integer: &Integer) -> Bit {
        if integer.bounds.low >= 0 || integer.bounds.high < 0 {
            return Bit::from(integer.bounds.low >= 0);
        }
        let Reduced { terms, constant, divisor } = reduced(integer);
        let constant = constant.div_euclid(divisor);
        let is_strict = constant == -1;
        if let (&[Term { monomial, coefficient: 1 }], -1 | 0) = (&terms[..], constant)
            && let factors @ [_, _, ..] = &self.factors(monomial)[..]
        {
            let (is_zero, is_flipped) = self.sign_of_product(factors);
            return self.circuit.choice(is_zero, Bit::from(!is_strict), !is_flipped);
        }
        let (added, subtracted) = self.sides(&terms, if is_strict { 0 } else { constant });
        self.circuit.greater(&added, &subtracted, !is_strict)
    }

    /// The conditions that one of `factors` is zero, and that an odd number of them are negative. These give the sign
    /// of the product without a multiplier.
    fn sign_of_product(&mut self, factors: &[Integer]) -> (Bit, Bit) {
        let mut has_zero = Bit::FALSE;
        let mut is_flipped = Bit::FALSE;
        for factor in factors {
            let is_zero = self.is_zero_as_it_stands(factor);
            let is_negative = !self.is_natural(factor);
            has_zero = self.circuit.or(has_zero, is_zero);
            is_flipped = self.circuit.xor(is_flipped, is_negative);
        }
        (has_zero, is_flipped)
    }

    pub fn is_zero(&mut self, integer: &Integer) -> Bit {
        // A sum of non-negative addends is zero only if each addend is. The sum is taken out of `natural_sums` while
        // they are tested, or an addend with the same polynomial as the sum would recurse for ever.
        if let Some(addends) = self.natural_sums.remove(&integer.terms) {
            let zeros: Vec<_> = addends.iter().map(|addend| self.is_zero(addend)).collect();
            self.natural_sums.insert(integer.terms.clone(), addends);
            return self.circuit.all(zeros);
        }
        let integer = self.without_constant_parts(integer, false);
        let integer = self.without_constant_parts(&integer, true);
        if self.has_cases(&integer) {
            return self.is_within(&integer, Interval::point(0));
        }
        self.is_zero_as_it_stands(&integer)
    }

    /// The condition `integer == 0`, encoded directly: without side queries to the SAT solver, and without case splits
    /// on maxima and minima.
    fn is_zero_as_it_stands(&mut self, integer: &Integer) -> Bit {
        if !integer.bounds.contains(0) || integer.bounds.size() == 1 {
            return Bit::from(integer.bounds.contains(0));
        }
        let sign = if integer.has_negative_lead() { -1 } else { 1 };
        let Reduced { terms, constant, divisor } = reduced(&integer.scaled(sign));
        if constant % divisor != 0 {
            return Bit::FALSE;
        }
        if let (&[Term { monomial, .. }], 0) = (&terms[..], constant) {
            let factors: Vec<_> = self.factors(monomial).iter().map(|factor| self.word(factor)).collect();
            let zeros: Vec<_> = factors.iter().map(|factor| self.circuit.equal(factor, &Word::constant(0))).collect();
            return self.circuit.any(zeros);
        }
        let (added, subtracted) = self.sides(&terms, constant / divisor);
        self.circuit.equal(&added, &subtracted)
    }

    /// Splits a polynomial into two circuit words: the sum of its positive terms, and the negated sum of its negative
    /// ones. Comparing these two needs no subtractor, as comparing the polynomial with zero would.
    fn sides(&mut self, terms: &[Term], constant: i128) -> (Word, Word) {
        let [added, subtracted] = [1, -1].map(|sign| {
            let terms = terms.iter().copied().chain([Term::constant(constant)]).map(|term| term.scaled(sign));
            self.word(&self.collect(terms.filter(|term| term.coefficient > 0), Interval::UNBOUNDED))
        });
        (added, subtracted)
    }

    /// Simplifies the polynomial `integer` by grouping its terms by the unknowns that they depend on, and replacing
    /// each group that a short SAT query proves constant by its value.
    ///
    /// This helps with the difference of two sums that agree element by element, for a reason that algebra alone does
    /// not show. If `merges` is set, a group is first merged into another whose unknowns include its own, where there
    /// is exactly one such group.
    fn without_constant_parts(&mut self, integer: &Integer, merges: bool) -> Integer {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &term in integer.terms.iter().filter(|term| term.monomial != ONE) {
            groups.entry(self.support(term.monomial)).or_default().push(term);
        }
        let count = groups.len();
        let may_merge = merges && count <= MAX_MERGED_GROUPS;
        let supports: Vec<_> = if may_merge { groups.keys().copied().collect() } else { Vec::new() };
        for support in supports {
            let mut wider = groups.keys().copied().filter(|&other| other != support && other & support == support);
            if let (Some(only), None) = (wider.next(), wider.next()) {
                let terms = groups.remove(&support).unwrap_or_default();
                groups.entry(only).or_default().extend(terms);
            }
        }
        if groups.len() < 2 || merges && groups.len() == count {
            return integer.clone();
        }
        let mut kept = Vec::from_iter(integer.terms.iter().copied().filter(|term| term.monomial == ONE));
        for (support, terms) in groups {
            let is_worth_trying = terms.len() > 1 && support.count_ones() <= LEMMA_UNKNOWNS;
            if is_worth_trying
                && let Some(value) = self.proven_constant(&self.collect(terms.clone(), Interval::UNBOUNDED))
            {
                kept.push(Term::constant(value));
            } else {
                kept.extend(terms);
            }
        }
        self.collect(kept, integer.bounds)
    }

    /// The value of `integer`, if it is provably constant. The value with all the circuit's inputs at zero is taken as
    /// a guess, and a short SAT query tries to prove that it never differs.
    fn proven_constant(&mut self, integer: &Integer) -> Option<i128> {
        let word = self.word(integer);
        let guess = word.value(&self.circuit.at_zero(word.bits()));
        let is_guess = self.is_zero_as_it_stands(&self.minus(integer, &Integer::constant(guess)));
        self.is_lemma(is_guess).then_some(guess)
    }

    /// Whether a short search proves that `claim` holds for all inputs. `false` may only mean that the search gave up.
    pub fn is_lemma(&mut self, claim: Bit) -> bool {
        matches!(self.circuit.solve(!claim, LEMMA_CONFLICTS), Ok(None))
    }

    /// Whether a short search finds inputs for which `goal` holds. `false` may only mean that the search gave up.
    pub fn is_easily_met(&mut self, goal: Bit) -> bool {
        matches!(self.circuit.solve(goal, LEMMA_CONFLICTS), Ok(Some(_)))
    }

    /// The integer that is 1 where `condition` holds, and 0 elsewhere. Conditions that a short SAT query proves
    /// equivalent get the same polynomial variable, so that their terms can cancel.
    pub fn indicator(&mut self, condition: Bit) -> Integer {
        let condition = self.canonical(condition);
        let plain = self.atom(&Word::new([condition.plain(), Bit::FALSE]), Interval::TRUTH);
        if condition.is_negated() { self.minus(&Integer::constant(1), &plain) } else { plain }
    }

    /// If [`Solver::merges_cases`] is set, replaces `condition` by an earlier one that is provably equivalent, where
    /// there is one. It is called for each iteration of an unrolled quantifier, and each case of a maximum or a
    /// minimum.
    pub(super) fn case(&mut self, condition: Bit) -> Bit {
        if self.merges_cases { self.canonical(condition) } else { condition }
    }

    /// The earliest condition that a short SAT query proves equivalent to `condition`, or else `condition` itself.
    fn canonical(&mut self, condition: Bit) -> Bit {
        self.representative(condition.plain()).negated_if(condition.is_negated())
    }

    /// Returns an earlier condition that a short SAT query proves equivalent to `condition`, or else `condition`
    /// itself, as in SAT sweeping. `condition` must not be negated, a case that [`Solver::canonical`] handles.
    fn representative(&mut self, condition: Bit) -> Bit {
        let support = self.circuit.support(&[condition]);
        if !(1..=LEMMA_UNKNOWNS).contains(&support.count_ones()) {
            return condition;
        }
        if let Some(&known) = self.representatives.get(&condition) {
            return known;
        }
        let earlier = self.indicators.entry(support).or_default().clone();
        let at_zero = self.circuit.at_zero(&[&earlier[..], &[condition]].concat());
        let mut candidates = [Bit::FALSE].into_iter().chain(earlier.iter().copied());
        let same = candidates.find_map(|other| {
            // `condition` might be equivalent to `other` or to its negation. Their values with all circuit inputs at
            // zero rule out one of the two, which saves a SAT query.
            let other = other.negated_if(at_zero.holds(other) != at_zero.holds(condition));
            let differ = self.circuit.xor(other, condition);
            self.is_lemma(!differ).then_some(other)
        });
        if same.is_none() && earlier.len() < LEMMA_CANDIDATES {
            self.indicators.entry(support).or_default().push(condition);
        }
        *self.representatives.entry(condition).or_insert(same.unwrap_or(condition))
    }
}

/// A polynomial in the form `divisor * terms + constant`.
struct Reduced {
    /// The polynomial's non-constant terms, with their common factor `divisor` divided out: `2*x + 3*y` for `4*x + 6*y
    /// + 1`.
    terms: Vec<Term>,
    constant: i128,
    /// The greatest common divisor of the coefficients of the polynomial's non-constant terms, and at least 1. It is 2
    /// for `4*x + 6*y + 1`.
    divisor: i128,
}

fn reduced(integer: &Integer) -> Reduced {
    let (constant, terms): (Vec<Term>, Vec<Term>) = integer.terms.iter().partition(|term| term.monomial == ONE);
    let divisor = terms.iter().fold(0, |divisor, term| greatest_common_divisor(divisor, term.coefficient)).max(1);
    Reduced {
        terms: terms.into_iter().map(|term| term.divided(divisor)).collect(),
        constant: constant.first().map_or(0, |term| term.coefficient),
        divisor,
    }
}

fn greatest_common_divisor(left: i128, right: i128) -> i128 {
    if right == 0 { left.abs() } else { greatest_common_divisor(right, left % right) }
}
