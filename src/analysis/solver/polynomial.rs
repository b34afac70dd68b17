//! Symbolic integers as multivariate polynomials.
//!
//! A SAT solver takes very long to see that two adders sum the same terms in different orders. Sums and products are
//! therefore kept in a normal form, in which such terms cancel, and become gates only when they are compared. SMT
//! solvers call this word-level rewriting.
//!
//! The variables of the polynomials are *atoms*: words of the circuit, each with bounds on its value. A *monomial* is a
//! product of atoms. The *weight* of a polynomial is the sum of the greatest magnitudes of its terms.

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
/// A polynomial whose weight, the sum of the greatest absolute values that its terms can have, exceeds this is replaced
/// by a single variable. With `MAX_PRODUCT_WEIGHT`, that keeps all coefficients and partial sums within `i128`.
const MAX_WEIGHT: i128 = 1 << 100;
/// A product of two polynomials is multiplied out only if its weight, the sum of the greatest magnitudes of its terms,
/// stays within this limit.
const MAX_PRODUCT_WEIGHT: i128 = 1 << 120;
/// The memory that an entry of a hash table takes besides its contents.
const ENTRY_BYTES: usize = 160;

/// A product of variables, such as `x*y`, represented by its index in the interning table [`Solver::monomials`].
pub(super) type Monomial = usize;
/// The empty product, which is the monomial of a polynomial's constant term.
pub(super) const ONE: Monomial = 0;

/// One term of a polynomial: a coefficient times a product of variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub monomial: Monomial,
    pub coefficient: i128,
}

impl Term {
    pub fn constant(value: i128) -> Term {
        Term { monomial: ONE, coefficient: value }
    }

    pub fn scaled(self, factor: i128) -> Term {
        Term { coefficient: self.coefficient * factor, ..self }
    }

    pub fn divided(self, divisor: i128) -> Term {
        Term { coefficient: self.coefficient / divisor, ..self }
    }
}

/// A polynomial in normal form: its terms are sorted by monomial, and no coefficient is zero.
pub(super) type Terms = Rc<[Term]>;

/// A variable of the polynomials: an unknown, or the result of any operation but `+`, `-` and `*`.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Atom {
    word: Word,
    bounds: Interval,
}

/// A symbolic integer: a polynomial over the unknowns, with bounds on its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    pub(super) terms: Terms,
    pub bounds: Interval,
}

impl Integer {
    pub fn constant(value: i128) -> Integer {
        let terms: Terms = if value == 0 { Rc::new([]) } else { Rc::new([Term::constant(value)]) };
        Integer { terms, bounds: Interval::point(value) }
    }

    pub fn as_constant(&self) -> Option<i128> {
        (self.bounds.size() == 1).then_some(self.bounds.low)
    }

    /// The integer times `factor`, which must be small enough that no coefficient overflows.
    pub fn scaled(&self, factor: i128) -> Integer {
        let terms = self.terms.iter().map(|term| term.scaled(factor));
        Integer {
            terms: terms.filter(|term| term.coefficient != 0).collect(),
            bounds: self.bounds.times(Interval::point(factor)),
        }
    }

    /// Whether the first term that is not constant has a negative coefficient. This test picks one of `p` and `-p` as
    /// the normal form of both.
    pub(super) fn has_negative_lead(&self) -> bool {
        self.terms.iter().find(|term| term.monomial != ONE).is_some_and(|term| term.coefficient < 0)
    }
}

/// Builds integers and conditions, and finds values of the unknowns that meet a condition.
pub struct Solver {
    pub circuit: Circuit,
    /// Whether the conditions from unrolled quantifiers are merged where a short SAT query proves them equivalent,
    /// before the main query is solved. That pays where the expressions multiply or divide unknowns.
    pub merges_cases: bool,
    atoms: IndexSet<Atom, FxBuildHasher>,
    /// The monomials, each as a sorted list of indices into `atoms`, the variables of the polynomials.
    monomials: IndexSet<Vec<usize>, FxBuildHasher>,
    /// A cache of the polynomials that have been bit-blasted, each with the circuit bits that hold its value.
    words: FxHashMap<Terms, Word>,
    /// The number of symbolic integer unknowns that have been created so far, which also numbers the next one.
    unknowns: usize,
    /// Earlier conditions, grouped by the set of unknowns that they depend on. A new condition is tested for
    /// equivalence against those in its group, so that equivalent ones can be merged.
    pub(super) indicators: FxHashMap<Support, Vec<Bit>>,
    /// For each condition that has been tested, the first condition that was proved equivalent to it, or else itself.
    pub(super) representatives: FxHashMap<Bit, Bit>,
    /// The operands of each `max(...)` or `min(...)` that the polynomials treat as a single variable, keyed by that
    /// variable. They let a comparison with it be split into cases.
    pub(super) extrema: FxHashMap<Monomial, Rc<Extremum>>,
    /// Maps the polynomial of a sum to its original addends, if none of them can be negative. The test `sum == 0` then
    /// becomes a test that each addend is zero, which could not be recovered once like terms have been collected.
    pub(super) natural_sums: FxHashMap<Terms, Vec<Integer>>,
}

impl Solver {
    pub fn new(budget: Budget) -> Solver {
        Solver {
            circuit: Circuit::new(budget),
            merges_cases: false,
            atoms: IndexSet::default(),
            monomials: IndexSet::from_iter([Vec::new()]),
            words: FxHashMap::default(),
            unknowns: 0,
            indicators: FxHashMap::default(),
            representatives: FxHashMap::default(),
            extrema: FxHashMap::default(),
            natural_sums: FxHashMap::default(),
        }
    }

    /// A new unknown, and the condition that it is within `bounds`. Every question about the unknown must assume that
    /// condition, because the simplifications do.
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

    /// Whether any values of the unknowns make `goal` hold.
    pub fn can_hold(&mut self, goal: Bit) -> Result<bool, Exhausted> {
        Ok(self.circuit.solve(goal, u64::MAX)?.is_some())
    }

    /// The value of `integer` in `model`. The integer must have been built before the model was found.
    pub fn value(&self, integer: &Integer, model: &Model) -> i128 {
        let atom = |&atom: &usize| self.atoms[atom].bounds.nearest(self.atoms[atom].word.value(model));
        let product = |monomial: Monomial| self.monomials[monomial].iter().map(atom).product::<i128>();
        integer.terms.iter().map(|term| term.coefficient * product(term.monomial)).sum()
    }

    pub(super) fn word_is_within(&mut self, word: &Word, bounds: Interval) -> Bit {
        let is_above = self.circuit.greater(word, &Word::constant(bounds.low), true);
        let is_below = self.circuit.greater(&Word::constant(bounds.high), word, true);
        self.circuit.and(is_above, is_below)
    }

    /// Wraps the circuit bits `word` as a symbolic integer that is a single, opaque variable in polynomials. The caller
    /// guarantees that it is within `bounds` wherever its value matters.
    pub(super) fn atom(&mut self, word: &Word, bounds: Interval) -> Integer {
        let word = word.within(bounds);
        if bounds.size() == 1 || word.is_constant() {
            return Integer::constant(bounds.nearest(word.value(&Model::default())));
        }
        let bytes = ENTRY_BYTES + size_of_val(word.bits());
        let (atom, is_new) = self.atoms.insert_full(Atom { word, bounds });
        if is_new {
            self.circuit.charge(bytes);
        }
        Integer { terms: Rc::new([Term { monomial: self.monomial(vec![atom]), coefficient: 1 }]), bounds }
    }

    pub(super) fn atom_count(&self) -> usize {
        self.atoms.len()
    }

    fn monomial(&mut self, mut atoms: Vec<usize>) -> Monomial {
        atoms.sort_unstable();
        // A variable that can only be 0 or 1 equals its own square, so repetitions of it are dropped from the product.
        atoms.dedup_by(|next, last| next == last && self.atoms[*last].bounds == Interval::TRUTH);
        let bytes = ENTRY_BYTES + size_of_val(&atoms[..]);
        let (monomial, is_new) = self.monomials.insert_full(atoms);
        if is_new {
            self.circuit.charge(bytes);
        }
        monomial
    }

    /// The variables whose product is `monomial`, each as a symbolic integer.
    pub(super) fn factors(&mut self, monomial: Monomial) -> Vec<Integer> {
        let atoms: Vec<_> = self.monomials[monomial].iter().map(|&atom| self.atoms[atom].clone()).collect();
        atoms.iter().map(|atom| self.atom(&atom.word, atom.bounds)).collect()
    }

    pub(super) fn support(&self, monomial: Monomial) -> Support {
        let supports = self.monomials[monomial].iter().map(|&atom| self.circuit.support(self.atoms[atom].word.bits()));
        supports.fold(0, |all, support| all | support)
    }

    /// Whether `left` and `right` seem to depend on a common unknown. The answer can be a false yes.
    pub fn are_related(&self, left: &Integer, right: &Integer) -> bool {
        let support = |integer: &Integer| integer.terms.iter().fold(0, |all, term| all | self.support(term.monomial));
        support(left) & support(right) != 0
    }

    fn term_bounds(&self, Term { monomial, coefficient }: Term) -> Interval {
        let factors = self.monomials[monomial].iter().map(|&atom| self.atoms[atom].bounds);
        factors.fold(Interval::point(coefficient), Interval::times)
    }

    /// The sum of the greatest absolute values that the polynomial's terms can have. No partial sum of the terms is
    /// further from zero, so this bounds intermediate results.
    fn weight(&self, integer: &Integer) -> i128 {
        integer.terms.iter().fold(0, |sum, &term| self.term_bounds(term).magnitude().saturating_add(sum))
    }

    /// The sum of `terms` in normal form, with like terms collected. The caller knows the sum to be within `known`.
    pub(super) fn collect(&self, terms: impl IntoIterator<Item = Term>, known: Interval) -> Integer {
        let mut sums = BTreeMap::new();
        for term in terms {
            *sums.entry(term.monomial).or_default() += term.coefficient;
        }
        let terms = sums.into_iter().map(|(monomial, coefficient)| Term { monomial, coefficient });
        let terms: Terms = terms.filter(|term| term.coefficient != 0).collect();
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
        if weights.fold(constant.saturating_abs(), i128::saturating_add) > MAX_PRODUCT_WEIGHT {
            return None;
        }
        let mut sum = Integer::constant(constant);
        for (factor, integer) in multiples {
            sum = self.plus(&sum, &integer.scaled(*factor));
        }
        Some(sum)
    }

    /// The symbolic product of `left` and `right`, and the condition that it does not overflow the property language's
    /// 64-bit integers.
    pub fn times(&mut self, left: &Integer, right: &Integer) -> (Integer, Bit) {
        let mut bounds = left.bounds.times(right.bounds);
        if left.terms == right.terms {
            // A square is never negative.
            bounds.low = bounds.low.max(0);
        }
        let is_light = |solver: &Solver, left: &Integer, right: &Integer| {
            solver.weight(left).saturating_mul(solver.weight(right)) <= MAX_PRODUCT_WEIGHT
        };
        let shorter = left.terms.len().min(right.terms.len());
        let is_short = shorter <= 1 || left.terms.len() * right.terms.len() <= MAX_EXPANDED_TERMS;
        let (left, right) = if is_short && is_light(self, left, right) {
            (left.clone(), right.clone())
        } else {
            (self.as_atom(left), self.as_atom(right))
        };
        if !is_light(self, &left, &right) {
            let left = self.word(&left);
            let right = self.word(&right);
            let product = self.circuit.multiply(&left, &right);
            return self.checked_word(&product, bounds);
        }
        let mut terms = Vec::new();
        for one in &*left.terms {
            for other in &*right.terms {
                let atoms = [&self.monomials[one.monomial][..], &self.monomials[other.monomial]].concat();
                terms.push(Term { monomial: self.monomial(atoms), coefficient: one.coefficient * other.coefficient });
            }
        }
        self.checked(self.collect(terms, bounds))
    }

    /// Prepares `integer`, the result of an operation, for further use, and returns the condition that it fits 64 bits.
    /// If its terms are so large that more arithmetic could overflow `i128`, it is bit-blasted into a single variable.
    pub fn checked(&mut self, integer: Integer) -> (Integer, Bit) {
        let fits = self.is_within(&integer, Interval::INTEGERS);
        (if self.weight(&integer) > MAX_WEIGHT { self.as_atom(&integer) } else { integer }, fits)
    }

    /// Wraps the circuit bits `word` as a single variable for polynomials, and returns that with the condition that the
    /// value fits the property language's 64-bit integers.
    pub(super) fn checked_word(&mut self, word: &Word, bounds: Interval) -> (Integer, Bit) {
        let kept = bounds.clamped(Interval::INTEGERS);
        let fits = if kept == bounds { Bit::TRUE } else { self.word_is_within(word, Interval::INTEGERS) };
        (self.atom(word, kept), fits)
    }

    /// Bit-blasts `integer`, which must fit the property language's 64-bit integers, and returns the result as a
    /// single, opaque variable for polynomials.
    pub(super) fn as_atom(&mut self, integer: &Integer) -> Integer {
        let word = self.word(integer);
        self.atom(&word, integer.bounds.clamped(Interval::INTEGERS))
    }

    /// Bit-blasts `integer`: builds the adders and multipliers that compute its polynomial.
    pub(super) fn word(&mut self, integer: &Integer) -> Word {
        if let Some(word) = self.words.get(&integer.terms) {
            return word.clone();
        }
        let mut sum = Word::constant(0);
        let mut bounds = Interval::point(0);
        for &Term { monomial, coefficient } in &*integer.terms {
            let product = self.monomial_word(monomial);
            let term = self.circuit.multiply(&product, &Word::constant(coefficient.abs()));
            bounds = bounds.plus(self.term_bounds(Term { monomial, coefficient }));
            sum = self.circuit.add(&sum, &term, Bit::from(coefficient < 0)).within(bounds);
        }
        let sum = sum.within(integer.bounds);
        self.circuit.charge(ENTRY_BYTES + size_of_val(sum.bits()) + size_of_val(&*integer.terms));
        self.words.insert(integer.terms.clone(), sum.clone());
        sum
    }

    fn monomial_word(&mut self, monomial: Monomial) -> Word {
        let mut product = Word::constant(1);
        let mut bounds = Interval::point(1);
        for &atom in &self.monomials[monomial] {
            bounds = bounds.times(self.atoms[atom].bounds);
            product = self.circuit.multiply(&product, &self.atoms[atom].word).within(bounds);
        }
        product
    }
}
