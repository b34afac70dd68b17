//! A spec that is compiled to be run in this process, on arguments that the caller gives.

use std::sync::Arc;

use anyhow::Result;

use super::{Local, LocalFrame};
use crate::base::source::Span;
use crate::base::value::Value;
use crate::engine::bound::{Expr, Statement, View};
use crate::engine::codegen::expression::arithmetic::{Escape, TaggedVariable};
use crate::engine::codegen::expression::{Evaluator, store_tagged};
use crate::engine::layout::field::Field;
use crate::engine::layout::kinds::{Kinds, StoredKinds};
use crate::engine::layout::table::MAX_NOTES;
use crate::engine::layout::value::tag;
use crate::engine::tracer_side::DEFAULT_MEMORY_LIMIT;
use crate::engine::tracer_side::values::{failure_message, noted_values};
use crate::lang::MAX_PARAMETERS;
use crate::lang::ir::Spec;
use crate::target::probe::frame::Step;

/// A property's pure function is called through an array of (payload, type tag) pairs in its frame. This is the index
/// of the pair for its result. The arguments come before it, and after it the subexpression values that a report shows.
const RESULT: usize = MAX_PARAMETERS;

#[derive(Clone, Copy, Debug)]
pub enum SpecArgument<'a> {
    /// An integer from -2^63 to 2^64 - 1, or a `bool` as 0 or 1.
    Int(i128),
    Seq(&'a [i64]),
}

/// The error from evaluating a spec (a pure function in a property file), such as a division by zero or an index out of
/// range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undefined {
    /// The source span of the innermost subexpression that failed to evaluate.
    pub term: Span,
    tag: i64,
    detail: u64,
}

impl Undefined {
    pub fn reason(&self) -> String {
        failure_message(self.tag, self.detail)
    }

    /// Whether evaluation stopped only because a quantifier would exceed the limit on iterations. The function may well
    /// have a value for these arguments.
    pub fn is_too_long(&self) -> bool {
        self.tag == tag::TOO_MANY_VALUES
    }
}

pub struct CompiledSpec {
    spec: Arc<Spec>,
    notes: Vec<Span>,
    local: Local,
    step: Step,
    frame: Box<LocalFrame>,
}

const fn pair(number: usize) -> Field {
    Field::word(LocalFrame::spare(2 * number))
}

impl CompiledSpec {
    /// The expression that stands for the integer parameter at `position` in the function being compiled. It reads the
    /// argument from the frame, where `call` stores it.
    pub fn integer(position: usize) -> Expr {
        Expr::Frame(pair(position).offset).viewed(View::Tagged(pair(position).nth(1).offset))
    }

    /// The two expressions that stand for the array parameter at `position` in the function being compiled. They read
    /// its address and its length from the frame, where `call` stores them.
    pub fn sequence(position: usize) -> (Expr, Expr) {
        (Expr::Frame(pair(position).offset), Expr::Frame(pair(position).nth(1).offset))
    }

    /// Compiles `spec`, a pure function from a property file, to run in this process. `call` is an expression that
    /// calls it with arguments from [`Self::integer`] and [`Self::sequence`], and `texts` are the string literals in
    /// that expression.
    pub(crate) fn new(spec: &Arc<Spec>, call: &Statement, texts: &[String]) -> Result<Self> {
        let (local, mut engine) = Local::new(DEFAULT_MEMORY_LIMIT)?;

        let notes: Vec<_> = call.notes.iter().take(MAX_NOTES).copied().collect();
        let step = engine.install_evaluation(&local, texts, &StoredKinds::new(&[]), |evaluator| {
            let e = evaluator.e;
            let notes: Vec<_> = notes.iter().map(|_| TaggedVariable::unevaluated(e)).collect();
            let escape = Escape::new(e);
            let result = Evaluator { notes: &notes, ..evaluator }.whole(&call.value, escape);
            let result = TaggedVariable { word: e.variable(result.word), tag: e.variable(result.tag) };
            escape.handle(e, || {
                e.set(result.word, escape.detail);
                e.set(result.tag, escape.failure);
            });
            for (number, variable) in [result].iter().chain(&notes).enumerate() {
                store_tagged(e, e.frame(), pair(RESULT + number), variable.get(e, Kinds::ANY));
            }
            e.word(0)
        })?;
        Ok(CompiledSpec { spec: Arc::clone(spec), notes, local, step, frame: Box::default() })
    }

    /// Runs the compiled function on `arguments`. It panics unless there is one for each parameter, with a sequence
    /// exactly where the parameter is one.
    pub fn call(&mut self, arguments: &[SpecArgument]) -> Result<i128, Undefined> {
        assert_eq!(arguments.len(), self.spec.parameters.len());
        for (position, (argument, parameter)) in arguments.iter().zip(&self.spec.parameters).enumerate() {
            assert_eq!(matches!(argument, SpecArgument::Seq(_)), parameter.kind.is_sequence());
            let (first, second) = match *argument {
                SpecArgument::Int(value) => (value as u64, (value >> 127) as u64),
                SpecArgument::Seq(elements) => (elements.as_ptr() as u64, elements.len() as u64),
            };
            self.frame.set(pair(position).offset, first);
            self.frame.set(pair(position).nth(1).offset, second);
        }
        self.local.run(self.step, &mut self.frame, &mut |_, _, _| None);
        match self.frame.spare_value(RESULT) {
            (word, tag::NEGATIVE) => Ok(word.cast_signed().into()),
            (word, tag::INTEGER) => Ok(word.into()),
            (detail, failure) => {
                let (tag, term) = tag::without_term(failure);
                Err(Undefined { term: term.unwrap_or(self.spec.body.span), tag, detail })
            }
        }
    }

    /// The source text and the value of the subexpressions that explain the function's latest result, such as `i` and
    /// `a[i]` where a `forall` failed.
    pub fn values(&self) -> Vec<(String, Value)> {
        noted_values(&self.local, &self.spec.source, &self.notes, |note| self.frame.spare_value(RESULT + 1 + note))
    }
}
