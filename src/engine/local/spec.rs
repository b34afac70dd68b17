//! A spec that is compiled to be run in this process, on arguments that the caller gives.

use std::sync::Arc;

use anyhow::Result;

use super::{Frame, Local};
use crate::base::source::Span;
use crate::base::value::Value;
use crate::engine::arithmetic::{Escape, Tagged};
use crate::engine::bound::{Expr, Statement, View};
use crate::engine::emit::Field;
use crate::engine::evaluate::{Evaluator, Library, store_tagged};
use crate::engine::kinds::{Contents, Kinds};
use crate::engine::layout::{MAX_NOTES, tag};
use crate::engine::{DEFAULT_MEMORY_LIMIT, inspect};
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
        inspect::failure(self.tag, self.detail)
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
        let (constants, contents) = (engine.image.constants(&local, texts)?, Contents::new(&[]));
        let library = Library { runtime: &engine.runtime, texts: &engine.texts, constants: &constants };
        let notes: Vec<_> = call.notes.iter().take(MAX_NOTES).copied().collect();
        let step = engine.image.install(&local, 0, |e, _| {
            let notes: Vec<_> = notes.iter().map(|_| (e.variable(0), e.variable(tag::UNEVALUATED))).collect();
            let (evaluator, escape) = (Evaluator::bare(e, library, &contents), Escape::new(e));
            let result = Evaluator { notes: &notes, ..evaluator }.whole(&call.value, escape);
            let result = (e.variable(result.word), e.variable(result.tag));
            escape.handle(e, || {
                e.set(result.0, escape.detail);
                e.set(result.1, escape.failure);
            });
            for (number, &(word, tag)) in [result].iter().chain(&notes).enumerate() {
                store_tagged(e, e.frame(), pair(RESULT + number), Tagged::new(e, word, tag, Kinds::ANY));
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
        match self.read(RESULT) {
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
        inspect::noted_values(&self.local, &self.spec.source, &self.notes, |note| self.read(RESULT + 1 + note))
    }

    fn read(&self, number: usize) -> (u64, i64) {
        let index = pair(number).offset as usize / 8;
        (self.frame.0[index], self.frame.0[index + 1].cast_signed())
    }
}
