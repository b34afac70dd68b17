//! A model's expressions in Promela, which computes in 32 bits and does not notice what is undefined. Each term
//! therefore carries bounds on its value, and the condition under which it has one.

use super::names::Within;
use super::{Range, System};
use crate::base::diagnostic::Diagnostic;
use crate::check::bind::model::ModelPlace;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, LocalType, Quantified, Quantifier, Side, Step, UnaryOp};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// The combinations of values for which one quantifier is written out.
const MAX_UNROLLED: i128 = 4096;

#[derive(Clone)]
pub struct Term {
    pub text: String,
    low: i128,
    high: i128,
    /// It has a value if all of these hold, each of which relies on those before it.
    pub conditions: Vec<String>,
}

impl Term {
    pub fn new(text: String, range: &Range) -> Self {
        Self { text, low: (*range.start()).into(), high: (*range.end()).into(), conditions: Vec::new() }
    }

    pub fn number(value: impl Into<i128>) -> Self {
        let value = value.into();
        let text = if value < 0 { format!("({value})") } else { value.to_string() };
        Self { text, low: value, high: value, conditions: Vec::new() }
    }

    /// The same, with a value only inside the range.
    pub fn within(mut self, range: &Range) -> Self {
        let (low, high) = (Self::number(*range.start()), Self::number(*range.end()));
        self.conditions.extend((self.low < low.low).then(|| format!("{} >= {}", self.text, low.text)));
        self.conditions.extend((self.high > high.high).then(|| format!("{} <= {}", self.text, high.text)));
        self
    }

    fn magnitude(&self) -> i128 {
        self.low.abs().max(self.high.abs())
    }

    fn size(&self) -> usize {
        self.text.len() + self.conditions.iter().map(String::len).sum::<usize>()
    }

    /// Its conditions, for where it is evaluated only if `skipped` does not hold.
    fn conditions_unless(&self, skipped: &str) -> Option<String> {
        (!self.conditions.is_empty()).then(|| format!("({skipped} || {})", self.conditions.join(" && ")))
    }

    fn truth(self) -> Self {
        Self::combine(BinaryOp::NotEqual, self, Self::number(0))
    }

    fn combine(operator: BinaryOp, left: Self, right: Self) -> Self {
        use BinaryOp::*;
        let (magnitude, is_natural) = (left.magnitude(), left.low >= 0 && right.low >= 0);
        let up_to = |most: i128| (if is_natural { 0 } else { -most - 1 }, most);
        let bits = || up_to((magnitude.max(right.magnitude()) as u128 + 1).next_power_of_two() as i128 - 1);
        let products = [left.low, left.high].map(|one| [right.low, right.high].map(|other| one * other)).concat();
        let (symbol, (low, high)) = match operator {
            Or => ("||", (0, 1)),
            And => ("&&", (0, 1)),
            Equal => ("==", (0, 1)),
            NotEqual => ("!=", (0, 1)),
            Less => ("<", (0, 1)),
            LessOrEqual => ("<=", (0, 1)),
            Greater => (">", (0, 1)),
            GreaterOrEqual => (">=", (0, 1)),
            Add => ("+", (left.low + right.low, left.high + right.high)),
            Subtract => ("-", (left.low - right.high, left.high - right.low)),
            Multiply => {
                ("*", products.iter().fold((i128::MAX, i128::MIN), |(low, high), &it| (low.min(it), high.max(it))))
            }
            Divide => ("/", up_to(magnitude)),
            Remainder => ("%", up_to(magnitude.min((right.magnitude() - 1).max(0)))),
            BitAnd => ("&", bits()),
            BitOr => ("|", bits()),
            BitXor => ("^", bits()),
            ShiftLeft => ("<<", up_to(magnitude.max(1) << right.high.clamp(0, 32))),
            ShiftRight => (">>", up_to(if right.high < 32 { magnitude } else { 1 << 32 })),
        };
        let mut conditions = left.conditions;
        match operator {
            Or => conditions.extend(right.conditions_unless(&left.text)),
            And => conditions.extend(right.conditions_unless(&format!("!({})", left.text))),
            _ => conditions.extend(right.conditions),
        }
        match operator {
            Divide | Remainder if (right.low..=right.high).contains(&0) => {
                conditions.push(format!("{} != 0", right.text))
            }
            ShiftLeft | ShiftRight if right.low < 0 => conditions.push(format!("{} >= 0", right.text)),
            _ => {}
        }
        Self { text: format!("({} {symbol} {})", left.text, right.text), low, high, conditions }
    }
}

/// What the leaves of an expression stand for.
#[derive(Clone, Copy)]
pub struct Translator<'a> {
    pub system: &'a System,
    pub within: Within<'a>,
    /// Takes a cell, and the offset to add to it.
    pub cell: &'a dyn Fn(usize, Option<&str>) -> Term,
    pub locals: &'a [Term],
}

impl Translator<'_> {
    pub fn term(&self, expr: &Expr) -> Result<Term, Diagnostic> {
        let unary = |operator, left: i64, operand| Ok(Term::combine(operator, Term::number(left), self.term(operand)?));
        let term = match &expr.kind {
            ExprKind::Integer(value) => Term::number(*value),
            ExprKind::Local(local) => self.locals[*local].clone(),
            ExprKind::Unary(UnaryOp::Not, operand) => unary(BinaryOp::Equal, 0, operand)?,
            ExprKind::Unary(UnaryOp::Negate, operand) => unary(BinaryOp::Subtract, 0, operand)?,
            ExprKind::Unary(UnaryOp::Complement, operand) => unary(BinaryOp::Subtract, -1, operand)?,
            ExprKind::Binary(operator, left, right) => Term::combine(*operator, self.term(left)?, self.term(right)?),
            ExprKind::Quantified(quantified) => self.unroll(expr, quantified)?,
            ExprKind::Call(spec, arguments) => {
                let (mut locals, mut conditions) = (Vec::new(), Vec::new());
                for (parameter, argument) in spec.parameters.iter().zip(arguments) {
                    let mut term = self.term(argument)?;
                    conditions.append(&mut term.conditions);
                    locals.push(if parameter.kind == LocalType::Bool { term.truth() } else { term });
                }
                let body = Translator { locals: &locals, ..*self }.term(&spec.body)?;
                Term { conditions: [conditions, body.conditions.clone()].concat(), ..body }
            }
            _ => match self.system.names().resolve(self.within, expr)? {
                ModelPlace::Constant(value) => Term::number(value),
                ModelPlace::Cell(cell) => (self.cell)(cell, None),
                ModelPlace::Element { first, index, indices } => {
                    let mut index = self.term(index)?.within(&indices);
                    if *indices.start() != 0 {
                        index = Term::combine(BinaryOp::Subtract, index, Term::number(*indices.start()));
                    }
                    Term { conditions: index.conditions, ..(self.cell)(first, Some(&index.text)) }
                }
            },
        };
        self.checked(expr, term)
    }

    fn checked(&self, expr: &Expr, term: Term) -> Result<Term, Diagnostic> {
        if term.low < i32::MIN.into() || term.high > i32::MAX.into() {
            return Err(self.refusal(expr, "its value may not fit 32 bits").help("narrow the ranges of its operands"));
        }
        if term.size() > MAX_TEXT_BYTES { Err(self.refusal(expr, "it is too long when written out")) } else { Ok(term) }
    }

    fn refusal(&self, expr: &Expr, why: &str) -> Diagnostic {
        Diagnostic::new(&self.system.model.source, expr.span, format!("this cannot be written in Promela: {why}"))
    }

    /// Writes the term out for all values that the bounds could allow, each under the condition that the range does.
    fn unroll(&self, expr: &Expr, quantified: &Quantified) -> Result<Term, Diagnostic> {
        let (operator, neutral) = match quantified.quantifier {
            Quantifier::Forall => (BinaryOp::BitAnd, 1),
            Quantifier::Exists => (BinaryOp::BitOr, 0),
            Quantifier::Sum | Quantifier::Count => (BinaryOp::Add, 0),
            Quantifier::Product => (BinaryOp::Multiply, 1),
            Quantifier::Max | Quantifier::Min => return Err(self.refusal(expr, "it has no `max` or `min`")),
        };
        let mut bindings = vec![[self.locals, &vec![Term::number(0); quantified.variables.len()]].concat()];
        for step in &quantified.steps {
            let Step::Loop { local, cases } = step else { continue };
            for mut locals in std::mem::take(&mut bindings) {
                let (mut low, mut high) = (i128::MAX, i128::MIN);
                for bound in cases.iter().flatten() {
                    let mut sum = [bound.constant; 2];
                    for (factor, term) in &bound.terms {
                        let term = Translator { locals: &locals, ..*self }.term(term)?;
                        let ends = [term.low, term.high].map(|end| end.saturating_mul(*factor));
                        sum =
                            [sum[0].saturating_add(ends[0].min(ends[1])), sum[1].saturating_add(ends[0].max(ends[1]))];
                    }
                    match bound.side {
                        Side::Lower => low = low.min(sum[0].div_euclid(bound.divisor)),
                        Side::Upper => high = high.max(sum[1].div_euclid(bound.divisor)),
                    }
                }
                if high.saturating_sub(low) >= MAX_UNROLLED - bindings.len() as i128 {
                    return Err(self.refusal(expr, &format!("it ranges over more than {MAX_UNROLLED} values")));
                }
                for value in low..=high {
                    locals[*local] = self.checked(expr, Term::number(value))?;
                    bindings.push(locals.clone());
                }
            }
        }
        bindings.iter().try_fold(Term::number(neutral), |whole, locals| {
            let inner = Translator { locals, ..*self };
            let (range, mut term) = (inner.term(&quantified.range)?, inner.term(&quantified.term)?);
            if !matches!(quantified.quantifier, Quantifier::Sum | Quantifier::Product) {
                term = term.truth();
            }
            let part = Term {
                conditions: range
                    .conditions
                    .iter()
                    .cloned()
                    .chain(term.conditions_unless(&format!("!({})", range.text)))
                    .collect(),
                text: format!("({} -> {} : {neutral})", range.text, term.text),
                low: term.low.min(neutral),
                high: term.high.max(neutral),
            };
            self.checked(expr, Term::combine(operator, whole, part))
        })
    }
}
