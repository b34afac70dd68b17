//! Translates a model's expressions to Promela.
//!
//! Promela computes in 32 bits, and does not notice an undefined value. Each translated term therefore carries bounds
//! on its value, and the conditions under which it is defined.

use super::names::Within;
use super::{Range, System};
use crate::base::diagnostic::Diagnostic;
use crate::base::interval::Interval;
use crate::check::bind::model::ModelPlace;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, LocalType, LoopLevel, Quantified, Quantifier, Side, UnaryOp};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// The most combinations of values for which one quantifier is written out.
const MAX_UNROLLED: i128 = 4096;

/// A Promela expression.
#[derive(Clone)]
pub struct Term {
    pub text: String,
    bounds: Interval,
    /// The term is defined if all these Promela expressions hold. Each may be evaluated only if those before it hold.
    pub conditions: Vec<String>,
}

impl Term {
    pub fn new(text: String, range: &Range) -> Self {
        let bounds = Interval::new((*range.start()).into(), (*range.end()).into());
        Self { text, bounds, conditions: Vec::new() }
    }

    pub fn number(value: impl Into<i128>) -> Self {
        let value = value.into();
        let text = if value < 0 { format!("({value})") } else { value.to_string() };
        Self { text, bounds: Interval::point(value), conditions: Vec::new() }
    }

    /// Makes the term defined only where its value lies in `range`, by adding to `conditions`. A test is left out if
    /// the term's known bounds already imply it.
    pub fn within(mut self, range: &Range) -> Self {
        if self.bounds.low < (*range.start()).into() {
            self.conditions.push(format!("{} >= {}", self.text, Self::number(*range.start()).text));
        }
        if self.bounds.high > (*range.end()).into() {
            self.conditions.push(format!("{} <= {}", self.text, Self::number(*range.end()).text));
        }
        self
    }

    fn size(&self) -> usize {
        self.text.len() + self.conditions.iter().map(String::len).sum::<usize>()
    }

    /// Joins the conditions under which this term is defined into one Promela expression, which also holds if `skipped`
    /// does. This is for an operand that `&&` or `||` may leave unevaluated. `None` if there are no conditions.
    fn conditions_unless(&self, skipped: &str) -> Option<String> {
        (!self.conditions.is_empty()).then(|| format!("({skipped} || {})", self.conditions.join(" && ")))
    }

    /// Converts the term to a truth value, 0 or 1, by comparing it with zero.
    fn truth(self) -> Self {
        Self::combine(BinaryOp::NotEqual, self, Self::number(0))
    }

    fn choice(condition: Self, then: Self, otherwise: Self) -> Self {
        let mut conditions = condition.conditions;
        conditions.extend(then.conditions_unless(&format!("!({})", condition.text)));
        conditions.extend(otherwise.conditions_unless(&condition.text));
        let text = format!("({} -> {} : {})", condition.text, then.text, otherwise.text);
        Self { text, bounds: then.bounds.hull(otherwise.bounds), conditions }
    }

    fn combine(operator: BinaryOp, left: Self, right: Self) -> Self {
        use BinaryOp::*;
        let (symbol, bounds) = symbol_and_bounds(operator, left.bounds, right.bounds);
        let mut conditions = left.conditions;
        match operator {
            Or => conditions.extend(right.conditions_unless(&left.text)),
            And => conditions.extend(right.conditions_unless(&format!("!({})", left.text))),
            _ => conditions.extend(right.conditions),
        }
        match operator {
            Divide | Remainder if right.bounds.contains(0) => conditions.push(format!("{} != 0", right.text)),
            ShiftLeft | ShiftRight if right.bounds.low < 0 => conditions.push(format!("{} >= 0", right.text)),
            _ => {}
        }
        Self { text: format!("({} {symbol} {})", left.text, right.text), bounds, conditions }
    }
}

/// Promela's symbol for `operator`, and bounds on its result. Division and the bit operators are bounded only by the
/// magnitudes of their operands.
fn symbol_and_bounds(operator: BinaryOp, left: Interval, right: Interval) -> (&'static str, Interval) {
    use BinaryOp::*;
    let magnitude = left.magnitude();
    let is_natural = left.low >= 0 && right.low >= 0;
    let up_to = |most: i128| Interval::new(if is_natural { 0 } else { -most - 1 }, most);
    let bits = || up_to(Interval::point(magnitude).bitwise(Interval::point(right.magnitude())).high);
    match operator {
        Or => ("||", Interval::TRUTH),
        And => ("&&", Interval::TRUTH),
        Equal => ("==", Interval::TRUTH),
        NotEqual => ("!=", Interval::TRUTH),
        Less => ("<", Interval::TRUTH),
        LessOrEqual => ("<=", Interval::TRUTH),
        Greater => (">", Interval::TRUTH),
        GreaterOrEqual => (">=", Interval::TRUTH),
        Add => ("+", left.plus(right)),
        Subtract => ("-", left.minus(right)),
        Multiply => ("*", left.times(right)),
        Divide => ("/", up_to(magnitude)),
        Remainder => ("%", up_to(Interval::point(magnitude).remainder(right).high)),
        BitAnd => ("&", bits()),
        BitOr => ("|", bits()),
        BitXor => ("^", bits()),
        ShiftLeft => ("<<", up_to(magnitude.max(1) << right.high.clamp(0, 32))),
        // Promela's integers have 32 bits, so a shift by 32 or more has no meaning. If the count can be that large, the
        // result gets bounds beyond 32 bits, which makes `Translator::checked` refuse the expression.
        ShiftRight => (">>", up_to(if right.high < 32 { magnitude } else { 1 << 32 })),
        StartsWith | EndsWith | Contains => unreachable!("`Translator::term` refuses strings"),
    }
}

/// Translates a model's expressions to Promela, given the Promela text for the variables and parameters that they use.
#[derive(Clone, Copy)]
pub struct Translator<'a> {
    pub system: &'a System,
    pub within: Within<'a>,
    /// Gives the Promela term for the model variable with the given number. If its component has several copies, the
    /// second argument is the Promela expression that selects the copy.
    pub cell: &'a dyn Fn(usize, Option<&str>) -> Term,
    /// The Promela terms to substitute for the parameters of the enclosing `spec` function, and for the variables of
    /// the enclosing quantifiers.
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
            ExprKind::Binary(operator, left, right) if !operator.is_text_search() => {
                Term::combine(*operator, self.term(left)?, self.term(right)?)
            }
            ExprKind::If(parts) => Term::choice(self.term(&parts[0])?, self.term(&parts[1])?, self.term(&parts[2])?),
            ExprKind::Quantified(quantified) => self.unroll(expr, quantified)?,
            ExprKind::Call(spec, arguments) => {
                let mut locals = Vec::new();
                let mut conditions = Vec::new();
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

    /// Refuses a term that may overflow in Promela, or whose text is too long.
    fn checked(&self, expr: &Expr, term: Term) -> Result<Term, Diagnostic> {
        if !term.bounds.is_within(Interval::of_bits(32, true)) {
            return Err(self.refusal(expr, "its value may not fit 32 bits").help("narrow the ranges of its operands"));
        }
        if term.size() > MAX_TEXT_BYTES { Err(self.refusal(expr, "it is too long when written out")) } else { Ok(term) }
    }

    fn refusal(&self, expr: &Expr, why: &str) -> Diagnostic {
        Diagnostic::new(&self.system.model.source, expr.span, format!("this cannot be written in Promela: {why}"))
    }

    /// Translates a quantifier to Promela, which has none, by repeating its body for every value that its variable
    /// could have. Each copy counts only if the quantifier's condition, such as `0 <= i < n`, holds for that value.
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
            let LoopLevel::Loop { local, cases } = step else { continue };
            for mut locals in std::mem::take(&mut bindings) {
                let mut low = i128::MAX;
                let mut high = i128::MIN;
                for bound in cases.iter().flatten() {
                    let mut sum = Interval::point(bound.constant);
                    for (factor, term) in &bound.terms {
                        let term = Translator { locals: &locals, ..*self }.term(term)?;
                        sum = sum.plus(term.bounds.times(Interval::point(*factor)));
                    }
                    match bound.side {
                        Side::Lower => low = low.min(sum.low.div_euclid(bound.divisor)),
                        Side::Upper => high = high.max(sum.high.div_euclid(bound.divisor)),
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
        let mut whole = Term::number(neutral);
        for locals in &bindings {
            let inner = Translator { locals, ..*self };
            let range = inner.term(&quantified.range)?;
            let mut term = inner.term(&quantified.term)?;
            if !matches!(quantified.quantifier, Quantifier::Sum | Quantifier::Product) {
                term = term.truth();
            }
            let part = Term::choice(range, term, Term::number(neutral));
            whole = self.checked(expr, Term::combine(operator, whole, part))?;
        }
        Ok(whole)
    }
}
