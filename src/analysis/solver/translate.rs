//! Runs an expression on symbolic values.

use std::rc::Rc;

use super::budget::Exhausted;
use super::circuit::Bit;
use super::operator::Hazard;
use super::polynomial::{Integer, Solver};
use crate::base::interval::Interval;
use crate::base::source::Span;
use crate::lang::ir::{BinaryOp, Expr, ExprKind, LocalType, Spec, UnaryOp};

#[derive(Clone)]
pub enum Value {
    Scalar(Integer),
    Sequence(Sequence),
}

#[derive(Clone)]
pub struct Sequence {
    /// At most the number of elements.
    pub length: Integer,
    pub elements: Rc<[Integer]>,
}

/// A place where evaluation can end without a value.
#[derive(Clone, Copy)]
pub struct Failure {
    /// `None` where the translation did not follow the expression any further.
    pub hazard: Option<Hazard>,
    pub term: Span,
    /// Holds if evaluation gets here and fails.
    pub when: Bit,
}

/// Why a translation was abandoned.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Exhausted(Exhausted),
    /// The world wants to try again with fewer values for this unknown.
    Split(usize),
}

impl From<Exhausted> for Stop {
    fn from(exhausted: Exhausted) -> Stop {
        Stop::Exhausted(exhausted)
    }
}

pub type Translation<T> = Result<T, Stop>;

/// Gives a meaning to what an expression takes from outside. `reached` holds wherever the expression is evaluated.
pub trait World: Sized {
    /// How many values are followed of a range whose size is not fixed.
    const UNROLLING: u128;

    /// An expression's value, or `None` to leave it to the translator.
    fn value(_: &mut Translator<Self>, _: &Expr, _reached: Bit) -> Translation<Option<Integer>> {
        Ok(None)
    }

    /// A sequence that is not a parameter of a spec. `callee` is the spec that it is passed to.
    fn sequence(_: &mut Translator<Self>, _: &Expr, _callee: Option<&Spec>, _: Bit) -> Translation<Option<Sequence>> {
        Ok(None)
    }

    /// Sees each index, and each bound of a range, before it is used.
    fn steer(&self, _: &Solver, _: &Integer) -> Translation<()> {
        Ok(())
    }
}

pub struct Translator<W> {
    pub solver: Solver,
    pub world: W,
    /// In the order of evaluation. At most one of them holds.
    failures: Vec<Failure>,
    /// Whether one of the failures holds. Values mean nothing then.
    pub(super) failed: Bit,
    pub(super) locals: Vec<Value>,
    is_in_spec: bool,
}

impl<W: World> Translator<W> {
    pub fn new(solver: Solver, world: W) -> Self {
        Translator { solver, world, failures: Vec::new(), failed: Bit::FALSE, locals: Vec::new(), is_in_spec: false }
    }

    /// Ends an evaluation. Returns its failures, and whether it has a value.
    pub fn finish(&mut self) -> (Vec<Failure>, Bit) {
        (std::mem::take(&mut self.failures), !std::mem::replace(&mut self.failed, Bit::FALSE))
    }

    /// Whether a name is a spec's, and so neither a variable nor a parameter of the event.
    pub fn is_in_spec(&self) -> bool {
        self.is_in_spec
    }

    /// Where evaluation gets to a place that is `reached`, and has not failed on the way.
    pub fn gets_to(&mut self, reached: Bit) -> Bit {
        self.solver.circuit.and(reached, !self.failed)
    }

    pub fn fail(&mut self, hazard: Option<Hazard>, term: Span, reached: Bit, condition: Bit) {
        let here = self.solver.circuit.and(reached, condition);
        let when = self.gets_to(here);
        self.failed = self.solver.circuit.or(self.failed, here);
        if when != Bit::FALSE {
            self.solver.circuit.charge(2 * size_of::<Failure>());
            self.failures.push(Failure { hazard, term, when });
        }
    }

    /// Follows evaluation no further than this expression.
    pub fn give_up(&mut self, term: Span, reached: Bit) -> Integer {
        self.fail(None, term, reached, Bit::TRUE);
        Integer::constant(0)
    }

    /// The value of a spec. The arguments have the types of its parameters.
    pub fn apply(&mut self, spec: &Spec, arguments: Vec<Value>, reached: Bit) -> Translation<Integer> {
        let outer = (std::mem::replace(&mut self.locals, arguments), std::mem::replace(&mut self.is_in_spec, true));
        let value = self.value(&spec.body, reached);
        (self.locals, self.is_in_spec) = outer;
        value
    }

    pub fn condition(&mut self, expr: &Expr, reached: Bit) -> Translation<Bit> {
        self.solver.circuit.check()?;
        let value = match W::value(self, expr, reached)? {
            Some(value) => value,
            None => match self.test(expr, reached)? {
                Some(holds) => return Ok(holds),
                None => self.number(expr, reached)?,
            },
        };
        Ok(!self.solver.is_zero(&value))
    }

    pub fn value(&mut self, expr: &Expr, reached: Bit) -> Translation<Integer> {
        self.solver.circuit.check()?;
        if let Some(value) = W::value(self, expr, reached)? {
            return Ok(value);
        }
        match self.test(expr, reached)? {
            Some(holds) => Ok(self.solver.indicator(holds)),
            None => self.number(expr, reached),
        }
    }

    /// `None` unless the expression yields a truth value.
    fn test(&mut self, expr: &Expr, reached: Bit) -> Translation<Option<Bit>> {
        Ok(Some(match &expr.kind {
            ExprKind::Unary(UnaryOp::Not, operand) => !self.condition(operand, reached)?,
            ExprKind::Binary(operator @ (BinaryOp::And | BinaryOp::Or), left, right) => {
                let is_or = *operator == BinaryOp::Or;
                let goes_on = self.condition(left, reached)?.negated_if(is_or);
                let reached = self.solver.circuit.and(reached, goes_on);
                let right = if reached == Bit::FALSE { Bit::FALSE } else { self.condition(right, reached)? };
                self.solver.circuit.and(goes_on, right.negated_if(is_or)).negated_if(is_or)
            }
            ExprKind::Binary(operator, left, right) if operator.is_comparison() => {
                let (left, right) = (self.value(left, reached)?, self.value(right, reached)?);
                self.solver.comparison(*operator, &left, &right)
            }
            _ => return Ok(None),
        }))
    }

    fn number(&mut self, expr: &Expr, reached: Bit) -> Translation<Integer> {
        let (operator, left, right) = match &expr.kind {
            ExprKind::Binary(operator, left, right) => (*operator, self.value(left, reached)?, right),
            ExprKind::Unary(UnaryOp::Negate, operand) => (BinaryOp::Subtract, Integer::constant(0), operand),
            ExprKind::Unary(UnaryOp::Complement, operand) => (BinaryOp::Subtract, Integer::constant(-1), operand),
            _ => return self.operand(expr, reached),
        };
        let right = self.value(right, reached)?;
        let (result, hazards) = self.solver.arithmetic(operator, &left, &right);
        hazards.into_iter().for_each(|(hazard, holds)| self.fail(Some(hazard), expr.span, reached, holds));
        Ok(result)
    }

    fn operand(&mut self, expr: &Expr, reached: Bit) -> Translation<Integer> {
        Ok(match &expr.kind {
            ExprKind::Integer(value) => Integer::constant((*value).into()),
            ExprKind::Local(local) if let Some(Value::Scalar(value)) = self.locals.get(*local) => value.clone(),
            ExprKind::Length(sequence) => self.sequence(sequence, None, reached)?.length,
            ExprKind::Index(sequence, index) => {
                let (sequence, index) = (self.sequence(sequence, None, reached)?, self.value(index, reached)?);
                self.element(&sequence, &index, expr.span, reached)?
            }
            ExprKind::Call(spec, given) => {
                let pairs = spec.parameters.iter().zip(given);
                let arguments = pairs.map(|(parameter, given)| self.argument(spec, parameter.kind, given, reached));
                let arguments = arguments.collect::<Translation<_>>()?;
                self.apply(spec, arguments, reached)?
            }
            ExprKind::Quantified(quantified) => self.quantified(quantified, expr.span, reached)?,
            _ => self.give_up(expr.span, reached),
        })
    }

    fn argument(&mut self, spec: &Spec, kind: LocalType, given: &Expr, reached: Bit) -> Translation<Value> {
        Ok(match kind {
            LocalType::Int => Value::Scalar(self.value(given, reached)?),
            LocalType::Bool => {
                let holds = self.condition(given, reached)?;
                Value::Scalar(self.solver.indicator(holds))
            }
            LocalType::Ints => Value::Sequence(self.sequence(given, Some(spec), reached)?),
            LocalType::Bools => {
                let Sequence { length, elements } = self.sequence(given, Some(spec), reached)?;
                let truth = |element| {
                    let is_zero = self.solver.is_zero(element);
                    self.solver.indicator(!is_zero)
                };
                Value::Sequence(Sequence { length, elements: elements.iter().map(truth).collect() })
            }
        })
    }

    fn sequence(&mut self, expr: &Expr, callee: Option<&Spec>, reached: Bit) -> Translation<Sequence> {
        if let ExprKind::Local(local) = expr.kind
            && let Some(Value::Sequence(sequence)) = self.locals.get(local)
        {
            return Ok(sequence.clone());
        }
        let given = W::sequence(self, expr, callee, reached)?;
        Ok(given.unwrap_or_else(|| Sequence { length: self.give_up(expr.span, reached), elements: Rc::new([]) }))
    }

    fn element(&mut self, sequence: &Sequence, index: &Integer, term: Span, reached: Bit) -> Translation<Integer> {
        self.world.steer(&self.solver, index)?;
        let is_negative = !self.solver.at_least(index, &Integer::constant(0));
        let is_beyond = self.solver.at_least(index, &sequence.length);
        let is_outside = self.solver.circuit.or(is_negative, is_beyond);
        self.fail(Some(Hazard::IndexOutOfRange), term, reached, is_outside);
        let Interval { low, high } = index.bounds;
        let mut possible =
            (low.max(0)..=high).map_while(|at| Some((at, sequence.elements.get(usize::try_from(at).ok()?)?)));
        let first = possible.next().map_or(Integer::constant(0), |(_, element)| element.clone());
        Ok(possible.fold(first, |others, (position, element)| {
            let is_chosen = self.solver.equal(index, &Integer::constant(position));
            self.solver.choice(is_chosen, element, &others)
        }))
    }
}
