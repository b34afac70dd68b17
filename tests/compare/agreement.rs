//! Compares the compiled code, the solver and enumeration with the naive evaluator, undefined values included.

use std::sync::Arc;
use std::time::Duration;

use propmon::internals::analysis::compare::{Bounds, Method, SpecPair, Verdict};
use propmon::internals::analysis::lint;
use propmon::internals::analysis::solver::{Bit, Budget, Integer, Sequence, Solver, Translator, Value, World};
use propmon::internals::base::interval::Interval;
use propmon::internals::check::bind::compile_spec;
use propmon::internals::engine::SpecArgument;
use propmon::internals::lang::ir::Spec;
use propmon::internals::lang::{Contents, parse_specs};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::naive::{Generator, Term};

const SMALL: [Interval; 4] = [Interval::new(-2, 2), Interval::new(0, 3), Interval::new(-4, -1), Interval::new(-1, 1)];
const ALL: Interval = Interval::SIGNED;

/// A seeded generator for each run of a test: `usual` of them, or as many as `PROPTEST_CASES` asks for.
fn seeds(usual: u64) -> impl Iterator<Item = TestRng> {
    let count = std::env::var("PROPTEST_CASES").map_or(usual, |count| count.parse().unwrap());
    (0..count).map(|seed| TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
}

fn spec(term: &Term) -> Arc<Spec> {
    let text = format!("spec answer(xs: seq int, n: int) {{ return {term} }}");
    parse_specs("random.prop", &text).unwrap_or_else(|error| panic!("{error}")).remove(0)
}

fn budget() -> Budget {
    Budget::new(Duration::MAX, usize::MAX)
}

struct Nothing;

impl World for Nothing {
    const UNROLLING: u128 = u128::MAX;
}

/// Builds the circuit of a random spec for all inputs of one length. Checks that it and the compiled spec agree with
/// the naive evaluator on some inputs made of `interesting` values.
fn check_values(generator: &mut Generator, range: Interval, interesting: &[i128]) {
    let term = generator.term(3, 0);
    let length = generator.rng.random_range(0..4);
    let spec = spec(&term);
    let mut solver = Solver::new(budget());
    let (unknowns, within): (Vec<_>, Vec<_>) = (0..=length).map(|_| solver.unknown(range)).unzip();
    let is_input = solver.circuit.all(within);
    let elements = unknowns[1..].into();
    let sequence = Value::Sequence(Sequence { length: Integer::constant(length), elements });
    let mut translator = Translator::new(solver, Nothing);
    let result = translator.apply(&spec, vec![sequence, Value::Scalar(unknowns[0].clone())], is_input).unwrap();
    let is_defined = translator.finish().is_defined;
    let solver = &mut translator.solver;
    let mut compiled = compile_spec(&spec).unwrap();
    for _ in 0..6 {
        let values: Vec<i64> = unknowns.iter().map(|_| generator.pick(interesting) as i64).collect();
        let n = values[0];
        let xs = &values[1..];
        let expected = term.value(xs, n, &[]);
        let called = compiled.call(&[SpecArgument::Seq(xs), SpecArgument::Int(n.into())]);
        assert_eq!(called.ok(), expected, "the compiled {term} for {xs:?}, {n}");

        let mut is_this_input = Bit::TRUE;
        for (unknown, &value) in unknowns.iter().zip(&values) {
            let is_equal = solver.equal(unknown, &Integer::constant(value.into()));
            is_this_input = solver.circuit.and(is_this_input, is_equal);
        }
        let is_expected = solver.equal(&result, &Integer::constant(expected.unwrap_or(0)));
        let model = solver.satisfy(is_this_input).unwrap().unwrap();
        let solved = model.holds(is_defined).then(|| solver.value(&result, &model));
        assert_eq!(solved, expected, "the circuit of {term} for {xs:?}, {n}");
        assert!(expected.is_none() || model.holds(is_expected), "the gates of {term} for {xs:?}, {n}");
    }
}

#[test]
fn values_agree_on_small_integers() {
    for mut rng in seeds(90) {
        let mut generator = Generator { rng: &mut rng, has_small_scalar: true };
        let range = generator.pick(&SMALL);
        check_values(&mut generator, range, &Vec::from_iter(range.low..=range.high));
    }
}

#[test]
fn values_agree_at_the_ends_of_the_integers() {
    let interesting = [ALL.low, ALL.low + 1, -(1 << 32), -2, -1, 0, 1, 2, 63, 64, 1 << 31, 1 << 32, 1 << 62, ALL.high];
    for mut rng in seeds(30) {
        check_values(&mut Generator { rng: &mut rng, has_small_scalar: false }, ALL, &interesting);
    }
}

fn inputs(bounds: Bounds) -> Vec<(Vec<i64>, i64)> {
    let values = || bounds.range.low as i64..=bounds.range.high as i64;
    let mut sequences = vec![Vec::new()];
    let mut next = 0;
    while let Some(shorter) = sequences.get(next).filter(|shorter| shorter.len() < bounds.max_len).cloned() {
        sequences.extend(values().map(|last| [&shorter[..], &[last]].concat()));
        next += 1;
    }
    sequences.iter().flat_map(|xs| values().map(|n| (xs.clone(), n))).collect()
}

#[test]
fn verdicts_agree() {
    let mut seen = std::collections::BTreeSet::new();
    for mut rng in seeds(40) {
        let has_small_scalar = rng.random_ratio(4, 5);
        let mut generator = Generator { rng: &mut rng, has_small_scalar };
        let extreme = [Interval::new(ALL.low, ALL.low + 2), Interval::new(ALL.high - 2, ALL.high)];
        let bounds = Bounds { max_len: 2, range: generator.pick(if has_small_scalar { &SMALL } else { &extreme }) };
        let reference = generator.term(3, 0);
        let candidate = generator.mutated(&reference, 0);
        let outcome = |xs: &[i64], n| (reference.value(xs, n, &[]), candidate.value(xs, n, &[]));
        let outcomes: Vec<_> =
            inputs(bounds).iter().map(|(xs, n)| outcome(xs, *n)).filter(|(reference, _)| reference.is_some()).collect();
        let expected = match () {
            _ if outcomes.is_empty() => "vacuous",
            _ if outcomes.iter().any(|(_, candidate)| candidate.is_none()) => "undefined",
            _ if outcomes.iter().any(|(reference, candidate)| reference != candidate) => "different",
            _ => "equivalent",
        };
        seen.insert(expected);
        let pair = SpecPair::new(spec(&reference), spec(&candidate)).unwrap();
        for method in [Method::Enumerate, Method::Solve] {
            let (verdict, witness) = match pair.compare(bounds, method, budget()).unwrap() {
                Verdict::Equivalent { is_vacuous } => (if is_vacuous { "vacuous" } else { "equivalent" }, None),
                Verdict::Different(witness) => ("different", Some(witness)),
                Verdict::Undefined(witness) => ("undefined", Some(witness)),
                Verdict::Unknown(_) => ("unknown", None),
            };
            assert_eq!(verdict, expected, "{method:?} in {:?}: {reference} against {candidate}", bounds.range);
            if let Some(witness) = witness {
                let (n, xs) = witness.input.values.split_last().unwrap();
                assert!(inputs(bounds).contains(&(xs.to_vec(), *n)));
                assert_eq!((witness.reference.value.ok(), witness.candidate.value.ok()), outcome(xs, *n));
            }
        }
    }
    assert_eq!(seen.len(), 4, "only {seen:?} came up");
}

/// Each input that `lint` gives for an undefined term really makes it undefined, and `lint` finds one whenever a small
/// input does.
#[test]
fn lint_agrees_on_what_can_be_undefined() {
    for mut rng in seeds(40) {
        let term = Generator { rng: &mut rng, has_small_scalar: false }.term(2, 0);
        let contents = Contents { properties: Vec::new(), specs: vec![spec(&term)] };
        let findings = lint::check(&contents, None, Duration::MAX).unwrap();
        for witness in findings.iter().map(|finding| finding.witness.clone().unwrap()) {
            let xs: Vec<i64> = serde_json::from_value(witness[0].1.clone()).unwrap();
            assert_eq!(term.value(&xs, witness[1].1.as_i64().unwrap(), &[]), None, "{term} for {witness:?}");
        }
        let small = inputs(Bounds { max_len: 2, range: SMALL[0] });
        assert!(!findings.is_empty() || small.iter().all(|(xs, n)| term.value(xs, *n, &[]).is_some()), "{term}");
    }
}
