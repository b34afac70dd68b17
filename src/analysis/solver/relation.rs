//! From integers to conditions and back, in forms that do not depend on how they were written.

use std::collections::BTreeMap;

use super::circuit::Bit;
use super::polynomial::{Integer, Monomial, ONE, Solver};
use super::word::Word;
use crate::base::interval::Interval;

/// A lemma is a small question whose answer may simplify a large one. It is given up after this many conflicts.
const LEMMA_CONFLICTS: u64 = 2000;
/// How many unknowns a lemma may be about.
const LEMMA_UNKNOWNS: u32 = 4;
/// How many earlier conditions on the same unknowns a new one is tried against.
const LEMMA_CANDIDATES: usize = 6;
/// Merging takes time in the square of this.
const MAX_MERGED_GROUPS: usize = 256;

impl Solver {
    /// `left >= right`.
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

    fn is_natural(&mut self, integer: &Integer) -> Bit {
        if integer.bounds.low >= 0 || integer.bounds.high < 0 {
            return Bit::from(integer.bounds.low >= 0);
        }
        let (terms, constant, divisor) = reduced(integer);
        let constant = constant.div_euclid(divisor);
        let is_strict = constant == -1;
        if let (&[(monomial, 1)], -1 | 0) = (&terms[..], constant)
            && let factors @ [_, _, ..] = &self.factors(monomial)[..]
        {
            let (is_zero, is_flipped) = self.sign_of_product(factors);
            return self.circuit.choice(is_zero, Bit::from(!is_strict), !is_flipped);
        }
        let (added, subtracted) = self.sides(&terms, if is_strict { 0 } else { constant });
        self.circuit.greater(&added, &subtracted, !is_strict)
    }

    /// Whether a factor is zero, and whether an odd number of them are negative. That takes no multiplier.
    fn sign_of_product(&mut self, factors: &[Integer]) -> (Bit, Bit) {
        factors.iter().fold((Bit::FALSE, Bit::FALSE), |(has_zero, is_flipped), factor| {
            let (is_zero, is_negative) = (self.is_zero_as_it_stands(factor), !self.is_natural(factor));
            (self.circuit.or(has_zero, is_zero), self.circuit.xor(is_flipped, is_negative))
        })
    }

    pub fn is_zero(&mut self, integer: &Integer) -> Bit {
        // The addends are out of the table meanwhile, since one of them may have the same terms as their sum.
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

    fn is_zero_as_it_stands(&mut self, integer: &Integer) -> Bit {
        if !integer.bounds.contains(0) || integer.bounds.size() == 1 {
            return Bit::from(integer.bounds.contains(0));
        }
        let (terms, constant, divisor) = reduced(&integer.scaled(if integer.has_negative_lead() { -1 } else { 1 }));
        if constant % divisor != 0 {
            return Bit::FALSE;
        }
        if let (&[(monomial, _)], 0) = (&terms[..], constant) {
            let factors: Vec<_> = self.factors(monomial).iter().map(|factor| self.word(factor)).collect();
            let zeros: Vec<_> = factors.iter().map(|factor| self.circuit.equal(factor, &Word::constant(0))).collect();
            return self.circuit.any(zeros);
        }
        let (added, subtracted) = self.sides(&terms, constant / divisor);
        self.circuit.equal(&added, &subtracted)
    }

    /// The terms that are added and those that are subtracted. Comparing them takes no subtractor.
    fn sides(&mut self, terms: &[(Monomial, i128)], constant: i128) -> (Word, Word) {
        let [added, subtracted] = [1, -1].map(|sign| {
            let terms = terms.iter().chain([&(ONE, constant)]).map(|term| (term.0, term.1 * sign)).collect::<Vec<_>>();
            self.word(&self.collect(terms.into_iter().filter(|term| term.1 > 0), Interval::UNBOUNDED))
        });
        (added, subtracted)
    }

    /// Two sums often agree element by element, for a reason that is not algebra. So the terms are grouped by the
    /// unknowns in them, and a group that can be shown to be constant is replaced by its value. With `merges`, a group
    /// joins another that has all its unknowns, if there is just one.
    fn without_constant_parts(&mut self, integer: &Integer, merges: bool) -> Integer {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &term in integer.terms.iter().filter(|term| term.0 != ONE) {
            groups.entry(self.support(term.0)).or_default().push(term);
        }
        let count = groups.len();
        for support in Vec::from_iter(groups.keys().copied().filter(|_| merges && count <= MAX_MERGED_GROUPS)) {
            let mut wider = groups.keys().copied().filter(|&other| other != support && other & support == support);
            if let (Some(only), None) = (wider.next(), wider.next()) {
                let terms = groups.remove(&support).unwrap_or_default();
                groups.entry(only).or_default().extend(terms);
            }
        }
        if groups.len() < 2 || merges && groups.len() == count {
            return integer.clone();
        }
        let mut kept = Vec::from_iter(integer.terms.iter().copied().filter(|term| term.0 == ONE));
        for (support, terms) in groups {
            let is_worth_trying = terms.len() > 1 && support.count_ones() <= LEMMA_UNKNOWNS;
            match is_worth_trying
                .then(|| self.proven_constant(&self.collect(terms.clone(), Interval::UNBOUNDED)))
                .flatten()
            {
                Some(value) => kept.push((ONE, value)),
                None => kept.extend(terms),
            }
        }
        self.collect(kept, integer.bounds)
    }

    fn proven_constant(&mut self, integer: &Integer) -> Option<i128> {
        let word = self.word(integer);
        let guess = word.value(&self.circuit.at_zero(word.bits()));
        let is_guess = self.is_zero_as_it_stands(&self.minus(integer, &Integer::constant(guess)));
        self.is_lemma(is_guess).then_some(guess)
    }

    /// Whether a claim is quickly shown to hold for all inputs.
    pub fn is_lemma(&mut self, claim: Bit) -> bool {
        matches!(self.circuit.solve(!claim, LEMMA_CONFLICTS), Ok(None))
    }

    /// Whether inputs that meet a goal are quickly found.
    pub fn is_easily_met(&mut self, goal: Bit) -> bool {
        matches!(self.circuit.solve(goal, LEMMA_CONFLICTS), Ok(Some(_)))
    }

    /// One where the condition holds, and else zero. Conditions that mean the same get the same atom, if that is
    /// quickly shown, so that their terms can cancel.
    pub fn indicator(&mut self, condition: Bit) -> Integer {
        let condition = self.standard(condition);
        let plain = self.atom(&Word::new([condition.plain(), Bit::FALSE]), Interval::TRUTH);
        if condition.is_negated() { self.minus(&Integer::constant(1), &plain) } else { plain }
    }

    /// The condition that one value of a quantifier decides it.
    pub(super) fn case(&mut self, condition: Bit) -> Bit {
        if self.matches_cases { self.standard(condition) } else { condition }
    }

    /// The first condition that is quickly shown to mean the same as this one.
    fn standard(&mut self, condition: Bit) -> Bit {
        self.representative(condition.plain()).negated_if(condition.is_negated())
    }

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

/// The terms but for the constant, divided by their greatest common divisor; the constant as it was; and that divisor.
fn reduced(integer: &Integer) -> (Vec<(Monomial, i128)>, i128, i128) {
    let (constant, terms): (Vec<(Monomial, i128)>, Vec<_>) = integer.terms.iter().partition(|term| term.0 == ONE);
    let divisor = terms.iter().fold(0, |divisor, term| greatest_common_divisor(divisor, term.1)).max(1);
    let terms = terms.into_iter().map(|(monomial, coefficient)| (monomial, coefficient / divisor));
    (terms.collect(), constant.first().map_or(0, |term| term.1), divisor)
}

fn greatest_common_divisor(left: i128, right: i128) -> i128 {
    if right == 0 { left.abs() } else { greatest_common_divisor(right, left % right) }
}
