//! Symbolic execution of an expression. Both sides of a branch are evaluated and merged, and the parameter `reached` is
//! the path condition: it holds for the inputs on which evaluation gets to the expression at hand.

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
    /// The length, which is at most `elements.len()`. The elements beyond it mean nothing.
    pub length: Integer,
    pub elements: Rc<[Integer]>,
}

/// A subexpression at which evaluation can fail, as by a division by zero, with the condition under which it does.
#[derive(Clone, Copy)]
pub struct Failure {
    /// Why the subexpression is undefined, or `None` if it may well have a value but could not be encoded for the
    /// solver.
    pub hazard: Option<Hazard>,
    pub term: Span,
    /// The condition that evaluation gets to `term` and fails there.
    pub when: Bit,
}

/// The result of symbolically evaluating an expression, apart from its value: all the ways in which it can be
/// undefined.
pub struct Evaluation {
    pub failures: Vec<Failure>,
    /// The condition that none of the failures occurs.
    pub is_defined: Bit,
}

/// Why the translation of an expression to the solver's terms was abandoned.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Exhausted(Exhausted),
    /// The analysis that supplies the expression's inputs (its [`World`]) wants a case split on the input with this
    /// number, as when it is an array index. The caller should translate the expression again for each case.
    Split(usize),
}

impl From<Exhausted> for Stop {
    fn from(exhausted: Exhausted) -> Stop {
        Stop::Exhausted(exhausted)
    }
}

pub type Translation<T> = Result<T, Stop>;

/// The hooks by which an analysis, such as `lint` or `compare`, tells the symbolic evaluator what the variables,
/// arguments and memory that an expression reads stand for.
pub trait World: Sized {
    /// The most iterations to unroll for a quantifier whose range has no fixed size.
    const UNROLLING: u128;

    /// Lets the analysis supply the symbolic value of an expression, such as a read of the program's memory. `None`
    /// leaves the expression to the translator's own rules.
    fn value(_: &mut Translator<Self>, _: &Expr, _reached: Bit) -> Translation<Option<Integer>> {
        Ok(None)
    }

    /// Lets the analysis supply the symbolic value of a sequence that is not a function's parameter, such as an array
    /// in the program. `None` means that it is not modelled. `callee` is the `spec` function that the sequence is
    /// passed to, if any.
    fn sequence(_: &mut Translator<Self>, _: &Expr, _callee: Option<&Spec>, _: Bit) -> Translation<Option<Sequence>> {
        Ok(None)
    }

    /// Is called with each array index and each bound of a quantifier's range before its use. The analysis can return
    /// [`Stop::Split`] to have the query split into cases in which that value is constant.
    fn inspect_position(&self, _: &Solver, _: &Integer) -> Translation<()> {
        Ok(())
    }
}

/// Translates expressions to the solver's integers and conditions, and collects the ways in which they are undefined.
pub struct Translator<W> {
    pub solver: Solver,
    pub world: W,
    /// The ways found so far in which the expression can be undefined, in the order of evaluation. At most one of them
    /// holds for any input, since evaluation stops at the first.
    failures: Vec<Failure>,
    /// The condition that evaluation has already failed, as by a division by zero. Where it holds, later values mean
    /// nothing.
    pub(super) failed: Bit,
    pub(super) locals: Vec<Value>,
    is_in_spec: bool,
}

impl<W: World> Translator<W> {
    pub fn new(solver: Solver, world: W) -> Self {
        Translator { solver, world, failures: Vec::new(), failed: Bit::FALSE, locals: Vec::new(), is_in_spec: false }
    }

    /// Returns the ways in which the expressions translated since the last call can be undefined, and clears them for
    /// the next evaluation.
    pub fn finish(&mut self) -> Evaluation {
        let failed = std::mem::replace(&mut self.failed, Bit::FALSE);
        Evaluation { failures: std::mem::take(&mut self.failures), is_defined: !failed }
    }

    /// Whether the body of a `spec` function is being translated. A name there cannot mean a variable of the property
    /// or a parameter of the event.
    pub fn is_in_spec(&self) -> bool {
        self.is_in_spec
    }

    /// The condition that `reached` holds and that evaluation has not failed so far.
    pub fn gets_to(&mut self, reached: Bit) -> Bit {
        self.solver.circuit.and(reached, !self.failed)
    }

    /// Records that `term` is undefined where `reached` and `condition` both hold.
    pub fn fail(&mut self, hazard: Option<Hazard>, term: Span, reached: Bit, condition: Bit) {
        let here = self.solver.circuit.and(reached, condition);
        let when = self.gets_to(here);
        self.failed = self.solver.circuit.or(self.failed, here);
        if when != Bit::FALSE {
            self.solver.circuit.charge(2 * size_of::<Failure>());
            self.failures.push(Failure { hazard, term, when });
        }
    }

    /// Records that the subexpression at `term` cannot be encoded for the solver, so that results mean nothing where
    /// `reached` holds. Returns a placeholder for its value.
    pub fn give_up(&mut self, term: Span, reached: Bit) -> Integer {
        self.fail(None, term, reached, Bit::TRUE);
        Integer::constant(0)
    }

    /// Symbolically evaluates a call of the pure function `spec` with `arguments`, which must have the types of its
    /// parameters. `reached` is the path condition.
    pub fn apply(&mut self, spec: &Spec, arguments: Vec<Value>, reached: Bit) -> Translation<Integer> {
        let outer_locals = std::mem::replace(&mut self.locals, arguments);
        let was_in_spec = std::mem::replace(&mut self.is_in_spec, true);
        let value = self.value(&spec.body, reached);
        self.locals = outer_locals;
        self.is_in_spec = was_in_spec;
        value
    }

    /// The condition that `expr` is not zero.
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

    /// Translates a logical operator or a comparison. `None` for any other expression.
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
                let left = self.value(left, reached)?;
                let right = self.value(right, reached)?;
                self.solver.comparison(*operator, &left, &right)
            }
            _ => return Ok(None),
        }))
    }

    fn number(&mut self, expr: &Expr, reached: Bit) -> Translation<Integer> {
        let (operator, left, right) = match &expr.kind {
            ExprKind::Binary(operator, ..) if operator.is_text_search() => return Ok(self.give_up(expr.span, reached)),
            ExprKind::Binary(operator, left, right) => (*operator, self.value(left, reached)?, right),
            ExprKind::Unary(UnaryOp::Negate, operand) => (BinaryOp::Subtract, Integer::constant(0), operand),
            ExprKind::Unary(UnaryOp::Complement, operand) => (BinaryOp::Subtract, Integer::constant(-1), operand),
            _ => return self.operand(expr, reached),
        };
        let right = self.value(right, reached)?;
        let (result, hazards) = self.solver.arithmetic(operator, &left, &right);
        for (hazard, holds) in hazards {
            self.fail(Some(hazard), expr.span, reached, holds);
        }
        Ok(result)
    }

    fn operand(&mut self, expr: &Expr, reached: Bit) -> Translation<Integer> {
        Ok(match &expr.kind {
            ExprKind::Integer(value) => Integer::constant((*value).into()),
            ExprKind::Local(local) if let Some(Value::Scalar(value)) = self.locals.get(*local) => value.clone(),
            ExprKind::If(parts) => {
                let holds = self.condition(&parts[0], reached)?;
                let [when_true, when_false] = [holds, !holds].map(|taken| self.solver.circuit.and(reached, taken));
                let (then, otherwise) = (self.value(&parts[1], when_true)?, self.value(&parts[2], when_false)?);
                self.solver.choice(holds, &then, &otherwise)
            }
            ExprKind::Length(sequence) => self.sequence(sequence, None, reached)?.length,
            ExprKind::Index(sequence, index) => {
                let sequence = self.sequence(sequence, None, reached)?;
                let index = self.value(index, reached)?;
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

    /// `sequence[index]`, as a chain of multiplexers over the positions that the bounds of `index` allow.
    fn element(&mut self, sequence: &Sequence, index: &Integer, term: Span, reached: Bit) -> Translation<Integer> {
        self.world.inspect_position(&self.solver, index)?;
        let is_negative = !self.solver.at_least(index, &Integer::constant(0));
        let is_beyond = self.solver.at_least(index, &sequence.length);
        let is_outside = self.solver.circuit.or(is_negative, is_beyond);
        self.fail(Some(Hazard::IndexOutOfRange), term, reached, is_outside);
        let Interval { low, high } = index.bounds;
        let mut possible =
            (low.max(0)..=high).map_while(|at| Some((at, sequence.elements.get(usize::try_from(at).ok()?)?)));
        let mut chosen = possible.next().map_or(Integer::constant(0), |(_, element)| element.clone());
        for (position, element) in possible {
            let is_chosen = self.solver.equal(index, &Integer::constant(position));
            chosen = self.solver.choice(is_chosen, element, &chosen);
        }
        Ok(chosen)
    }
}
