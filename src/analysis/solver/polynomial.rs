//! Integers as polynomials over words.
//!
//! A SAT solver takes very long to see that two adders sum the same terms in different orders. Sums and products are
//! therefore kept in a normal form, in which such terms cancel, and become gates only when they are compared.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::budget::{Budget, Exhausted};
use super::circuit::{Bit, Circuit, Support};
use super::extremum::Extremum;
use super::sat::Model;
use super::word::Word;
use crate::base::interval::Interval;

/// A product with more terms than this is not multiplied out.
const MAX_EXPANDED_TERMS: usize = 1024;
/// The weight of an operand, and that of a product, which keep all coefficients and partial sums within `i128`.
const MAX_WEIGHT: i128 = 1 << 100;
const MAX_PRODUCT_WEIGHT: i128 = 1 << 120;
/// What an entry of a hash table takes besides its contents.
const ENTRY_BYTES: usize = 160;

/// An index into [`Solver::monomials`].
pub(super) type Monomial = usize;
pub(super) const ONE: Monomial = 0;

/// Monomials in order, with coefficients other than zero.
pub(super) type Terms = Rc<[(Monomial, i128)]>;

/// An integer that depends on the unknowns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    pub(super) terms: Terms,
    pub bounds: Interval,
}

impl Integer {
    pub fn constant(value: i128) -> Integer {
        Integer { terms: (value != 0).then_some((ONE, value)).into_iter().collect(), bounds: Interval::point(value) }
    }

    pub fn as_constant(&self) -> Option<i128> {
        (self.bounds.size() == 1).then_some(self.bounds.low)
    }

    /// The factor is small, so that no coefficient overflows.
    pub fn scaled(&self, factor: i128) -> Integer {
        let terms = self.terms.iter().map(|&(monomial, coefficient)| (monomial, coefficient * factor));
        Integer {
            terms: terms.filter(|term| term.1 != 0).collect(),
            bounds: self.bounds.times(Interval::point(factor)),
        }
    }

    pub(super) fn has_negative_lead(&self) -> bool {
        self.terms.iter().find(|term| term.0 != ONE).is_some_and(|term| term.1 < 0)
    }
}

/// Builds integers and conditions, and finds values of the unknowns that meet a condition.
pub struct Solver {
    pub circuit: Circuit,
    /// Whether the cases of quantifiers are first proved equal on their own. That pays where they multiply.
    pub matches_cases: bool,
    /// The variables of the polynomials: unknowns, and the results of all operations but `+`, `-` and `*`.
    atoms: IndexSet<(Word, Interval), FxBuildHasher>,
    /// Sorted lists of atoms.
    monomials: IndexSet<Vec<usize>, FxBuildHasher>,
    words: FxHashMap<Terms, Word>,
    unknowns: usize,
    /// The conditions that have been used as numbers.
    pub(super) indicators: FxHashMap<Support, Vec<Bit>>,
    pub(super) representatives: FxHashMap<Bit, Bit>,
    pub(super) extrema: FxHashMap<Monomial, Rc<Extremum>>,
    /// Sums whose addends are never negative, which their terms no longer show.
    pub(super) natural_sums: FxHashMap<Terms, Vec<Integer>>,
}

impl Solver {
    pub fn new(budget: Budget) -> Solver {
        let (atoms, words, unknowns, indicators, representatives, extrema, natural_sums) = Default::default();
        let monomials = IndexSet::from_iter([Vec::new()]);
        Solver {
            circuit: Circuit::new(budget),
            matches_cases: false,
            atoms,
            monomials,
            words,
            unknowns,
            indicators,
            representatives,
            extrema,
            natural_sums,
        }
    }

    /// A new unknown, and the condition that it is within `bounds`, without which nothing that uses it has a meaning.
    pub fn unknown(&mut self, bounds: Interval) -> (Integer, Bit) {
        self.unknowns += 1;
        let word = Word::new((0..bounds.width()).map(|_| self.circuit.input(self.unknowns))).within(bounds);
        let is_within = if bounds.size() == 1 { Bit::TRUE } else { self.word_is_within(&word, bounds) };
        (self.atom(&word, bounds), is_within)
    }

    /// Values of the unknowns for which `goal` holds, or `None` if there are none.
    pub fn satisfy(&mut self, goal: Bit) -> Result<Option<Model>, Exhausted> {
        Ok(self.circuit.solve(goal, u64::MAX)?.map(|model| self.circuit.evaluate(0..self.circuit.gates.len(), model)))
    }

    pub fn can_hold(&mut self, goal: Bit) -> Result<bool, Exhausted> {
        Ok(self.circuit.solve(goal, u64::MAX)?.is_some())
    }

    /// The value of an integer that was built before the model was found.
    pub fn value(&self, integer: &Integer, model: &Model) -> i128 {
        let atom = |&atom: &usize| self.atoms[atom].1.nearest(self.atoms[atom].0.value(model));
        let product = |monomial: Monomial| self.monomials[monomial].iter().map(atom).product::<i128>();
        integer.terms.iter().map(|&(monomial, coefficient)| coefficient * product(monomial)).sum()
    }

    pub(super) fn word_is_within(&mut self, word: &Word, bounds: Interval) -> Bit {
        let is_above = self.circuit.greater(word, &Word::constant(bounds.low), true);
        let is_below = self.circuit.greater(&Word::constant(bounds.high), word, true);
        self.circuit.and(is_above, is_below)
    }

    /// The integer that a word holds. The caller vouches for the bounds wherever the value matters.
    pub(super) fn atom(&mut self, word: &Word, bounds: Interval) -> Integer {
        let word = word.within(bounds);
        if bounds.size() == 1 || word.is_constant() {
            return Integer::constant(bounds.nearest(word.value(&Model::default())));
        }
        let bytes = ENTRY_BYTES + size_of_val(word.bits());
        let (atom, is_new) = self.atoms.insert_full((word, bounds));
        self.circuit.charge(usize::from(is_new) * bytes);
        Integer { terms: Rc::new([(self.monomial(vec![atom]), 1)]), bounds }
    }

    pub(super) fn atom_count(&self) -> usize {
        self.atoms.len()
    }

    fn monomial(&mut self, mut atoms: Vec<usize>) -> Monomial {
        atoms.sort_unstable();
        atoms.dedup_by(|next, last| next == last && self.atoms[*last].1 == Interval::TRUTH);
        let bytes = ENTRY_BYTES + size_of_val(&atoms[..]);
        let (monomial, is_new) = self.monomials.insert_full(atoms);
        self.circuit.charge(usize::from(is_new) * bytes);
        monomial
    }

    pub(super) fn factors(&mut self, monomial: Monomial) -> Vec<Integer> {
        let atoms: Vec<_> = self.monomials[monomial].iter().map(|&atom| self.atoms[atom].clone()).collect();
        atoms.iter().map(|(word, bounds)| self.atom(word, *bounds)).collect()
    }

    pub(super) fn support(&self, monomial: Monomial) -> Support {
        let supports = self.monomials[monomial].iter().map(|&atom| self.circuit.support(self.atoms[atom].0.bits()));
        supports.fold(0, |all, support| all | support)
    }

    /// Whether the two seem to depend on a common unknown.
    pub fn are_related(&self, left: &Integer, right: &Integer) -> bool {
        let support = |integer: &Integer| integer.terms.iter().fold(0, |all, term| all | self.support(term.0));
        support(left) & support(right) != 0
    }

    fn term_bounds(&self, (monomial, coefficient): (Monomial, i128)) -> Interval {
        let factors = self.monomials[monomial].iter().map(|&atom| self.atoms[atom].1);
        factors.fold(Interval::point(coefficient), Interval::times)
    }

    /// No partial sum of the terms is further from zero than this.
    fn weight(&self, integer: &Integer) -> i128 {
        integer.terms.iter().fold(0, |sum, &term| self.term_bounds(term).magnitude().saturating_add(sum))
    }

    /// The sum of some terms, which is known to be within `known`.
    pub(super) fn collect(&self, terms: impl IntoIterator<Item = (Monomial, i128)>, known: Interval) -> Integer {
        let mut sums = BTreeMap::new();
        terms.into_iter().for_each(|(monomial, coefficient)| *sums.entry(monomial).or_default() += coefficient);
        let terms: Terms = sums.into_iter().filter(|term| term.1 != 0).collect();
        let bounds = terms.iter().map(|&term| self.term_bounds(term)).fold(Interval::point(0), Interval::plus);
        match known.clamped(bounds) {
            bounds if bounds.size() == 1 => Integer::constant(bounds.low),
            bounds => Integer { terms, bounds },
        }
    }

    /// The exact sum, which may be beyond the language's integers.
    pub fn plus(&self, left: &Integer, right: &Integer) -> Integer {
        self.collect(left.terms.iter().chain(&*right.terms).copied(), left.bounds.plus(right.bounds))
    }

    pub fn minus(&self, left: &Integer, right: &Integer) -> Integer {
        self.plus(left, &right.scaled(-1))
    }

    /// The exact sum of a constant and multiples of integers, unless it could be too large to work with.
    pub fn linear(&self, constant: i128, multiples: &[(i128, Integer)]) -> Option<Integer> {
        let weights =
            multiples.iter().map(|(factor, integer)| self.weight(integer).saturating_mul(factor.saturating_abs()));
        (weights.fold(constant.saturating_abs(), i128::saturating_add) <= MAX_PRODUCT_WEIGHT).then(|| {
            let multiples = multiples.iter().map(|(factor, integer)| integer.scaled(*factor));
            multiples.fold(Integer::constant(constant), |sum, multiple| self.plus(&sum, &multiple))
        })
    }

    /// The product of two integers of the language, and whether it is one too.
    pub fn times(&mut self, left: &Integer, right: &Integer) -> (Integer, Bit) {
        let mut bounds = left.bounds.times(right.bounds);
        bounds.low = if left.terms == right.terms { bounds.low.max(0) } else { bounds.low };
        let is_light = |solver: &Solver, left: &Integer, right: &Integer| {
            solver.weight(left).saturating_mul(solver.weight(right)) <= MAX_PRODUCT_WEIGHT
        };
        let counts = (left.terms.len(), right.terms.len());
        let is_short = counts.0.min(counts.1) <= 1 || counts.0 * counts.1 <= MAX_EXPANDED_TERMS;
        let (left, right) = match is_short && is_light(self, left, right) {
            true => (left.clone(), right.clone()),
            false => (self.sealed(left), self.sealed(right)),
        };
        if !is_light(self, &left, &right) {
            let (left, right) = (self.word(&left), self.word(&right));
            let product = self.circuit.multiply(&left, &right);
            return self.checked_word(&product, bounds);
        }
        let mut terms = Vec::new();
        for &(one, first) in &*left.terms {
            for &(other, second) in &*right.terms {
                let atoms = [&self.monomials[one][..], &self.monomials[other]].concat();
                terms.push((self.monomial(atoms), first * second));
            }
        }
        self.checked(self.collect(terms, bounds))
    }

    /// The integer as an operand of further operations, and whether it is one of the language's.
    pub fn checked(&mut self, integer: Integer) -> (Integer, Bit) {
        let fits = self.is_within(&integer, Interval::INTEGERS);
        (if self.weight(&integer) > MAX_WEIGHT { self.sealed(&integer) } else { integer }, fits)
    }

    pub(super) fn checked_word(&mut self, word: &Word, bounds: Interval) -> (Integer, Bit) {
        let kept = bounds.clamped(Interval::INTEGERS);
        let fits = if kept == bounds { Bit::TRUE } else { self.word_is_within(word, Interval::INTEGERS) };
        (self.atom(word, kept), fits)
    }

    /// An integer of the language as a single atom.
    pub(super) fn sealed(&mut self, integer: &Integer) -> Integer {
        let word = self.word(integer);
        self.atom(&word, integer.bounds.clamped(Interval::INTEGERS))
    }

    pub(super) fn word(&mut self, integer: &Integer) -> Word {
        if let Some(word) = self.words.get(&integer.terms) {
            return word.clone();
        }
        let (mut sum, mut bounds) = (Word::constant(0), Interval::point(0));
        for &(monomial, coefficient) in &*integer.terms {
            let product = self.monomial_word(monomial);
            let term = self.circuit.multiply(&product, &Word::constant(coefficient.abs()));
            bounds = bounds.plus(self.term_bounds((monomial, coefficient)));
            sum = self.circuit.add(&sum, &term, Bit::from(coefficient < 0)).within(bounds);
        }
        let sum = sum.within(integer.bounds);
        self.circuit.charge(ENTRY_BYTES + size_of_val(sum.bits()) + size_of_val(&*integer.terms));
        self.words.insert(integer.terms.clone(), sum.clone());
        sum
    }

    fn monomial_word(&mut self, monomial: Monomial) -> Word {
        let (mut product, mut bounds) = (Word::constant(1), Interval::point(1));
        for &atom in &self.monomials[monomial] {
            bounds = bounds.times(self.atoms[atom].1);
            product = self.circuit.multiply(&product, &self.atoms[atom].0).within(bounds);
        }
        product
    }
}
