//! A spec that is compiled to be run in this process, on arguments that the caller gives.

use std::sync::Arc;

use anyhow::Result;

use super::{Frame, Local};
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

/// The frame's spare words come in pairs: the arguments, then this, then the notes.
const RESULT: usize = MAX_PARAMETERS;

#[derive(Clone, Copy, Debug)]
pub enum SpecArgument<'a> {
    /// From -2^63 to 2^64 - 1. Also for a `bool`.
    Int(i128),
    Seq(&'a [i64]),
}

/// Why a call has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Undefined {
    /// The innermost part of the spec that is undefined.
    pub term: Span,
    tag: i64,
    detail: u64,
}

impl Undefined {
    pub fn reason(&self) -> String {
        failure_message(self.tag, self.detail)
    }

    /// The spec may well have a value, but its quantifiers would take too long to find it.
    pub fn is_too_long(&self) -> bool {
        self.tag == tag::TOO_MANY_VALUES
    }
}

pub struct CompiledSpec {
    spec: Arc<Spec>,
    notes: Vec<Span>,
    local: Local,
    step: Step,
    frame: Box<Frame>,
}

const fn pair(number: usize) -> Field {
    Field::word(Frame::spare(2 * number))
}

impl CompiledSpec {
    /// Where the code finds the integer that is given at this position.
    pub fn integer(position: usize) -> Expr {
        Expr::Frame(pair(position).offset).viewed(View::Tagged(pair(position).nth(1).offset))
    }

    /// The same for the address and the length of a sequence.
    pub fn sequence(position: usize) -> (Expr, Expr) {
        (Expr::Frame(pair(position).offset), Expr::Frame(pair(position).nth(1).offset))
    }

    /// `call` is the spec applied to those, and `texts` are its constant strings.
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

    /// There must be an argument of the right kind for each parameter.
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

    /// What a report would show of the latest call, such as the index and the elements at which a `forall` failed.
    pub fn values(&self) -> Vec<(String, Value)> {
        noted_values(&self.local, &self.spec.source, &self.notes, |note| self.frame.spare_value(RESULT + 1 + note))
    }
}
