//! Random specs over `xs` and `n`, and the plainest evaluator of them. It shares nothing with the product: a range is
//! found by trying every number in a window.

use std::fmt::{self, Display};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;

const OPERATORS: [&str; 23] = [
    "+", "+", "-", "-", "*", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=", "and", "or",
    "=>", "==",
];
const QUANTIFIERS: [&str; 7] = ["forall", "exists", "sum", "product", "count", "max", "min"];
const LARGE: [i128; 6] = [63, 64, 1 << 32, (1 << 63) - 1, 1 << 63, (1 << 64) - 1];
/// The numbers that the evaluator tries for a quantified variable. Every generated range lies within them.
const WINDOW: std::ops::RangeInclusive<i128> = -14..=14;

#[derive(Clone)]
pub enum Term {
    Number(i128),
    Scalar,
    Length,
    Variable(usize),
    Element(Box<Term>),
    Unary(&'static str, Box<Term>),
    Binary(&'static str, Box<Term>, Box<Term>),
    /// The quantifier, the numbers of its variables, its range and its term.
    Quantified(&'static str, std::ops::Range<usize>, Box<Term>, Box<Term>),
}

use Term::*;

fn binary(operator: &'static str, left: Term, right: Term) -> Term {
    Binary(operator, Box::new(left), Box::new(right))
}

pub struct Generator<'a> {
    pub rng: &'a mut TestRng,
    /// Whether `n` is small enough to bound a range.
    pub has_small_scalar: bool,
}

impl Generator<'_> {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    /// A random term of at most `depth` levels, which may use the first `variables` quantified variables.
    pub fn term(&mut self, depth: usize, variables: usize) -> Term {
        let inner = |generator: &mut Self| Box::new(generator.term(depth - 1, variables));
        match self.rng.random_range(if depth == 0 { 0..7 } else { 5..20 }) {
            0 => Number(self.rng.random_range(0..4)),
            1 if self.rng.random_ratio(1, 3) => Number(self.pick(&LARGE)),
            1 | 2 => Scalar,
            3 => self.position(variables),
            4..=6 if variables > 0 => Element(Box::new(Variable(self.rng.random_range(0..variables)))),
            4..=6 => Element(Box::new(self.position(variables))),
            7 => Element(inner(self)),
            8 => Unary(self.pick(&["-", "~", "!"]), inner(self)),
            9..=13 if variables < 2 => self.quantified(depth, variables),
            _ => Binary(self.pick(&OPERATORS), inner(self), inner(self)),
        }
    }

    fn plain(&mut self, variables: usize) -> Term {
        match self.rng.random_range(0..5) {
            0 if self.has_small_scalar => Scalar,
            1 | 2 if variables > 0 => Variable(self.rng.random_range(0..variables)),
            1 => Length,
            _ => Number(self.rng.random_range(0..2)),
        }
    }

    /// A random term whose value is small, and is never undefined.
    fn position(&mut self, variables: usize) -> Term {
        let plain = self.plain(variables);
        match self.rng.random_range(0..8) {
            0 => binary("-", Length, plain),
            1 => binary(self.pick(&["+", "-"]), plain, Number(1)),
            2 => binary(self.pick(&["/", "%"]), plain, Number(2)),
            _ => plain,
        }
    }

    fn quantified(&mut self, depth: usize, first: usize) -> Term {
        let p = || Variable(first);
        let q = || Variable(first + 1);
        let between =
            |low, middle: Term, high| binary("and", binary("<=", low, middle.clone()), binary("<", middle, high));
        let low = self.position(first);
        let high = self.position(first);
        let (count, mut range) = match self.rng.random_range(0..if first == 0 { 10 } else { 7 }) {
            0..=2 => (1, between(Number(0), p(), Length)),
            3 => (1, between(low, p(), Length)),
            4 => (1, between(low, p(), high)),
            5 => (1, between(low, binary("*", Number(self.pick(&[2, 3])), p()), high)),
            6 => (1, binary("or", between(Number(0), p(), self.plain(first)), between(self.plain(first), p(), Length))),
            7 | 8 => (2, binary("and", between(Number(0), p(), q()), binary("<", q(), Length))),
            _ => {
                let natural = binary("and", binary("<=", Number(0), p()), binary("<=", Number(0), q()));
                (2, binary("and", natural, binary("==", binary("+", p(), q()), high)))
            }
        };
        if self.rng.random_ratio(1, 3) {
            // This condition mentions every variable and is not linear, so that the planner always evaluates it last.
            let last = binary("+", p(), Variable(first + count - 1));
            range =
                binary("and", range, binary("|", self.term(depth - 1, first + count), binary("&", last, Number(0))));
        }
        let term = self.term(depth - 1, first + count);
        Quantified(self.pick(&QUANTIFIERS), first..first + count, Box::new(range), Box::new(term))
    }

    /// The term with one small change, which may well keep its meaning.
    pub fn mutated(&mut self, term: &Term, variables: usize) -> Term {
        let descends = self.rng.random_ratio(2, 3);
        match term.clone() {
            Quantified(quantifier, own, range, body) if descends => {
                Quantified(quantifier, own.clone(), range, Box::new(self.mutated(&body, own.end)))
            }
            Quantified(_, own, range, body) => Quantified(self.pick(&QUANTIFIERS), own, range, body),
            Binary(operator, left, right) if descends => binary(operator, *left, self.mutated(&right, variables)),
            Binary(operator, left, right) if self.rng.random() => Binary(operator, right, left),
            Binary(_, left, right) => Binary(self.pick(&OPERATORS), left, right),
            other if self.rng.random() => {
                let addend = self.term(1, variables);
                binary("-", binary("+", addend.clone(), other), addend)
            }
            _ => self.term(0, variables),
        }
    }
}

impl Display for Term {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Number(value) => write!(formatter, "{value}"),
            Scalar => write!(formatter, "n"),
            Length => write!(formatter, "#xs"),
            Variable(number) => write!(formatter, "v{number}"),
            Element(index) => write!(formatter, "xs[{index}]"),
            Unary(operator, operand) => write!(formatter, "({operator}{operand})"),
            Binary(operator, left, right) => write!(formatter, "({left} {operator} {right})"),
            Quantified(quantifier, own, range, term) => {
                let names: Vec<_> = own.clone().map(|number| format!("v{number}")).collect();
                write!(formatter, "({quantifier} {} : {range} : {term})", names.join(", "))
            }
        }
    }
}

impl Term {
    /// The term's value for the given `xs`, `n` and quantified `variables`, or `None` if it is undefined.
    pub fn value(&self, xs: &[i64], n: i64, variables: &[i128]) -> Option<i128> {
        let of = |term: &Term| term.value(xs, n, variables);
        let exact = match self {
            Number(value) => *value,
            Scalar => n.into(),
            Length => xs.len() as i128,
            Variable(number) => variables[*number],
            Element(index) => (*xs.get(usize::try_from(of(index)?).ok()?)?).into(),
            Unary("-", operand) => -of(operand)?,
            Unary("~", operand) => !of(operand)?,
            Unary(_, operand) => (of(operand)? == 0).into(),
            Binary("and", left, right) => (of(left)? != 0 && of(right)? != 0).into(),
            Binary("or", left, right) => (of(left)? != 0 || of(right)? != 0).into(),
            Binary("=>", left, right) => (of(left)? == 0 || of(right)? != 0).into(),
            Binary(operator, left, right) => apply(operator, of(left)?, of(right)?)?,
            Quantified(quantifier, own, range, term) => {
                let mut tuples = vec![variables.to_vec()];
                for _ in own.clone() {
                    tuples =
                        tuples.iter().flat_map(|tuple| WINDOW.map(|next| [&tuple[..], &[next]].concat())).collect();
                }
                let mut values = Vec::new();
                for tuple in tuples {
                    if range.value(xs, n, &tuple)? != 0 {
                        values.push(term.value(xs, n, &tuple)?);
                    }
                }
                combine(quantifier, &values)?
            }
        };
        (i64::MIN.into()..=u64::MAX.into()).contains(&exact).then_some(exact)
    }
}

fn apply(operator: &str, left: i128, right: i128) -> Option<i128> {
    Some(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left.checked_mul(right)?,
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "<<" | ">>" if right < 0 => return None,
        "<<" => left.checked_mul(1 << right.min(100))?,
        ">>" => left >> right.min(100),
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "<" => (left < right).into(),
        "<=" => (left <= right).into(),
        ">" => (left > right).into(),
        _ => (left >= right).into(),
    })
}

fn combine(quantifier: &str, values: &[i128]) -> Option<i128> {
    let count = values.iter().filter(|&&value| value != 0).count();
    match quantifier {
        "forall" => Some((count == values.len()).into()),
        "exists" => Some((count > 0).into()),
        "count" => Some(count as i128),
        "sum" => Some(values.iter().sum()),
        "product" if count < values.len() => Some(0),
        "product" => values.iter().try_fold(1i128, |product, &value| product.checked_mul(value)),
        "max" => values.iter().copied().max(),
        _ => values.iter().copied().min(),
    }
}
