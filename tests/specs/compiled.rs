//! Specs that are compiled and run in this process.

use propmon::internals::check::bind::compile_spec;
use propmon::internals::engine::{CompiledSpec, SpecArgument};
use propmon::internals::lang::parse_specs;
use proptest::prelude::*;

struct Answer {
    text: String,
    compiled: CompiledSpec,
}

impl Answer {
    /// Compiles a spec with this body, which can use `xs` and `n`, and call `even` and `total`.
    fn new(body: &str) -> Answer {
        let text = format!(
            "spec answer(xs: seq int, n: int) {{ return {body} }}
             spec total(ys: seq int) {{ return (∑ i : 0 <= i < #ys : ys[i]) }}
             spec even(x: int) {{ return x % 2 == 0 }}"
        );
        let specs = parse_specs("p.prop", &text).unwrap_or_else(|error| panic!("{error}"));
        let answer = specs.iter().find(|spec| spec.name.text == "answer").unwrap();
        Answer { compiled: compile_spec(answer).unwrap_or_else(|error| panic!("{error}")), text }
    }

    fn call(&mut self, xs: &[i64], n: i128) -> Result<i128, String> {
        let result = self.compiled.call(&[SpecArgument::Seq(xs), SpecArgument::Int(n)]);
        result.map_err(|undefined| {
            format!("{}: {}", &self.text[undefined.term.start..undefined.term.end], undefined.reason())
        })
    }

    fn shown(&self) -> String {
        self.compiled.values().iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn the_seven_quantifiers() {
    for (body, full, empty) in [
        ("(forall i : 0 <= i < #xs : xs[i] > 0)", 0, 1),
        ("(∃ i : 0 <= i < #xs : even(xs[i]))", 1, 0),
        ("total(xs) * n", 18, 0),
        ("(∏ i : 0 <= i < #xs : xs[i])", -60, 1),
        ("(count p, q : 0 <= p < q < #xs : xs[p] < xs[q])", 1, 0),
        ("(sum p, q : 0 <= p and 0 <= q and p + q == n : p * q)", 4, 4),
        ("(∀ i : 0 <= i < #xs : (exists j : 0 <= j < #xs : xs[j] < xs[i]))", 0, 1),
    ] {
        let mut answer = Answer::new(body);
        assert_eq!((answer.call(&[5, -3, 4], 3), answer.call(&[], 3)), (Ok(full), Ok(empty)), "{body}");
    }
    for (quantifier, extreme) in [("max", 5), ("min", -3)] {
        let body = format!("({quantifier} i : 0 <= i < #xs : xs[i])");
        let mut answer = Answer::new(&body);
        assert_eq!(answer.call(&[5, -3, 4], 0), Ok(extreme));
        assert_eq!(answer.call(&[], 0), Err(format!("{body}: the range is empty")));
    }
}

#[test]
fn only_the_whole_of_a_sum_or_a_product_must_fit() {
    let mut sum = Answer::new("total(xs)");
    let mut product = Answer::new("(product i : 0 <= i < #xs : xs[i])");
    assert_eq!(sum.call(&[i64::MIN, i64::MIN, i64::MAX, i64::MAX], 0), Ok(-2));
    assert_eq!(sum.call(&[i64::MAX, i64::MAX], 0), Ok(u64::MAX as i128 - 1));
    assert!(sum.call(&[i64::MIN, -1], 0).unwrap_err().ends_with("does not fit in 64 bits"));
    assert_eq!(product.call(&[i64::MAX, i64::MAX, 0], 0), Ok(0));
    assert_eq!(product.call(&[i64::MIN, -1, -1], 0), Ok(i64::MIN.into()));
    assert!(product.call(&[1 << 32, 1 << 32, 3], 0).is_err());
}

#[test]
fn a_failing_forall_shows_its_first_counterexample() {
    let mut sorted = Answer::new("(forall p, q : 0 <= p < q < #xs : xs[p] <= xs[q])");
    let mut xs: Vec<i64> = (0..3000).collect();
    assert_eq!((sorted.call(&xs, 0), sorted.shown().as_str()), (Ok(1), "#xs=3000"));
    (xs[2500], xs[2700]) = (7, 8);
    assert_eq!((sorted.call(&xs, 0), sorted.shown().as_str()), (Ok(0), "#xs=3000 p=8 q=2500 xs[p]=8 xs[q]=7"));
}

#[test]
fn an_undefined_term_counts_even_after_the_result_is_settled() {
    let mut answer = Answer::new("(exists i : 0 <= i < #xs : n / xs[i] > 0)");
    let mut xs = vec![1; 5000];
    xs[4321] = 0;
    assert_eq!(answer.call(&xs, 9), Err("n / xs[i]: division by zero".into()));
    assert_eq!(answer.shown(), "#xs=5000 i=4321 n=9 xs[i]=0");
}

#[test]
fn loops_reach_the_ends_of_the_integers_and_stop_at_a_limit() {
    let mut answer = Answer::new("(count i : n - 40 < i <= n : i + 1 > i)");
    assert_eq!(answer.call(&[], i64::MAX.into()), Ok(40));
    assert!(answer.call(&[], u64::MAX.into()).is_err());
    assert_eq!(Answer::new("(count i : 0 <= i < n : 1)").call(&[], i64::MIN.into()), Ok(0));
    let mut endless = Answer::new("(forall i : 0 <= i < n : 1)").compiled;
    assert!(endless.call(&[SpecArgument::Seq(&[]), SpecArgument::Int(1 << 62)]).unwrap_err().is_too_long());
}

/// The comparison `p * first + q * second OPERATOR n * third + constant`, as its four numbers and an index into
/// `OPERATORS`.
type Comparison = ([i64; 4], usize);
const OPERATORS: [&str; 6] = ["<", "<=", "==", "!=", ">=", ">"];

fn holds(([first, second, third, constant], operator): Comparison, p: i64, q: i64, n: i64) -> bool {
    let left = p * first + q * second;
    let right = n * third + constant;
    [left < right, left <= right, left == right, left != right, left >= right, left > right][operator]
}

fn written(([first, second, third, constant], operator): Comparison) -> String {
    format!("p * {first} + {second} * q {} n * {third} + {constant}", OPERATORS[operator])
}

type Term = (&'static str, fn(&[i64], usize, i64) -> Option<i64>);
const TERMS: [Term; 5] = [
    ("xs[i] - xs[i + 1]", |xs, i, _| Some(xs.get(i)? - xs.get(i + 1)?)),
    ("xs[#xs - 1 - i] * n", |xs, i, n| Some(xs.get(xs.len().checked_sub(1 + i)?)? * n)),
    ("i == 0 or xs[i - 1] <= xs[i]", |xs, i, _| Some((i == 0 || xs.get(i - 1)? <= xs.get(i)?).into())),
    ("even(xs[2 * i] + i) + i / 3", |xs, i, _| Some(i64::from((xs.get(2 * i)? + i as i64) % 2 == 0) + i as i64 / 3)),
    ("1000 % xs[xs[i] & 7]", |xs, i, _| 1000_i64.checked_rem(*xs.get(*xs.get(i)? as usize & 7)?)),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_range_has_the_values_that_a_search_of_a_box_finds(
        frame in prop::sample::select(vec![
            "-9 <= p <= 9 and -9 <= q <= 9",
            "-9 <= p + q <= 9 and -9 <= p - q <= 9",
            "-9 <= q < p <= 9",
            "(p == -9 or 3 < p < 9) and not (q < p or 3 * q > 25)",
        ]),
        conditions in prop::collection::vec(prop::collection::vec((prop::array::uniform4(-3_i64..4), 0..6_usize), 1..3), 0..4),
        split in 0..4_usize,
    ) {
        let is_framed = |p: i64, q: i64| match &frame[..9] {
            "-9 <= p <" => p.abs() <= 9 && q.abs() <= 9,
            "-9 <= p +" => p.abs() + q.abs() <= 9,
            "-9 <= q <" => -9 <= q && q < p && p <= 9,
            _ => (p == -9 || 3 < p && p < 9) && p <= q && q <= 8,
        };
        let either = |any: &Vec<Comparison>| format!("({})", any.iter().copied().map(written).collect::<Vec<_>>().join(" or "));
        let mut parts: Vec<_> = conditions.iter().map(either).collect();
        parts.insert(split.min(parts.len()), frame.to_owned());
        let mut answer = Answer::new(&format!("(sum p, q : {} : 100000 + p * 100 + q)", parts.join(" and ")));
        for n in -6..7 {
            let pairs = (-9..=9).flat_map(|p| (-9..=9).map(move |q| (p, q))).filter(|&(p, q)| is_framed(p, q));
            let pairs = pairs.filter(|&(p, q)| conditions.iter().all(|any| any.iter().any(|&one| holds(one, p, q, n))));
            let expected: i64 = pairs.map(|(p, q)| 100_000 + p * 100 + q).sum();
            prop_assert_eq!(answer.call(&[], n.into()), Ok(expected.into()), "{} with n = {}", &answer.text, n);
        }
    }

    #[test]
    fn long_loops_agree_with_naive_ones(
        quantifier in prop::sample::select(vec!["forall", "exists", "sum", "count", "max", "min"]),
        term in 0..TERMS.len(),
        inputs in prop::collection::vec((prop::collection::vec(-2_i64..900, 0..2500), 0..2600_usize, any::<bool>()), 12),
    ) {
        let (text, naive) = TERMS[term];
        let mut answer = Answer::new(&format!("({quantifier} i : 0 <= i < n and i != 77 : {text})"));
        for (mut xs, n, is_sorted) in inputs {
            if is_sorted {
                xs.sort();
            }
            let n = n % (xs.len() + 3);
            let terms: Option<Vec<i64>> = (0..n).filter(|&i| i != 77).map(|i| naive(&xs, i, n as i64)).collect();
            let expected = terms.and_then(|terms| match quantifier {
                "forall" => Some(terms.iter().all(|&term| term != 0).into()),
                "exists" => Some(terms.iter().any(|&term| term != 0).into()),
                "sum" => Some(terms.iter().sum()),
                "count" => Some(terms.iter().filter(|&&term| term != 0).count() as i64),
                "max" => terms.into_iter().max(),
                _ => terms.into_iter().min(),
            });
            prop_assert_eq!(answer.call(&xs, n as i128).ok(), expected.map(i128::from), "{}", &answer.text);
        }
    }
}
