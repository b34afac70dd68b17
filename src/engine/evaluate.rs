//! Expressions, in generated code.

use std::collections::HashMap;
use std::ops::Range;

use super::arithmetic::{self, Arithmetic, Escape, Tagged};
use super::bound::{Expr, FETCHED_TAG, MAX_LENGTH, MAX_TEXT, TEXT_LENGTH_SHIFT, View, pack_text};
use super::emit::{Block, Emit, Field, Value, Variable, WORD};
use super::kinds::{Contents, Kinds};
use super::layout::{Ask, tag};
use super::runtime::{Residence, Runtime};
use super::sweep::Sweep;
use super::text::{self, COUNTED, Texts};
use crate::base::interval::Interval;
use crate::lang::ir::BinaryOp;
use crate::target::probe::{self, frame};

/// Nothing is ever mapped below this address.
const NULL_PAGE: u64 = 4096;
/// Linux loads position-independent modules here, at another place in each process.
const RANDOMISED_ADDRESSES: Range<i128> = 0x5500_0000_0000..1 << 47;

/// The functions and constants that expressions use.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub runtime: &'a Runtime,
    pub texts: &'a Texts,
    /// The address of each constant string.
    pub constants: &'a HashMap<String, u64>,
}

/// What the leaves of an expression stand for.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub e: &'a Emit,
    pub library: Library<'a>,
    pub contents: &'a Contents,
    /// The address of the first variable.
    pub variables: Option<Value>,
    pub inputs: &'a [Attempt],
    pub saved: &'a [Expr],
    pub notes: &'a [(Variable, Variable)],
    pub locals: &'a [Tagged],
    /// Inside a quantifier, how many more values may be visited.
    pub budget: Option<Variable>,
    pub sweep: Option<&'a Sweep>,
}

/// A value that was computed before it is known to be needed. If it is undefined, its tag says why.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub value: Tagged,
    pub can_fail: bool,
}

impl Attempt {
    pub fn failed(self, e: &Emit) -> Value {
        e.less(tag::TEXT, self.value.tag)
    }

    pub fn require(self, e: &Emit, escape: Escape) -> Tagged {
        if self.can_fail {
            escape.take_if(e, self.failed(e), self.value.tag, self.value.word);
        }
        self.value
    }
}

/// Reads a word and the tag that follows it.
pub fn load_tagged(e: &Emit, base: Value, field: Field, kinds: Kinds) -> Tagged {
    Tagged::new(e, e.load(base, field), e.load(base, field.nth(1)), kinds)
}

pub fn store_tagged(e: &Emit, base: Value, field: Field, value: Tagged) {
    e.store(base, field, value.word);
    e.store(base, field.nth(1), value.tag);
}

impl<'a> Evaluator<'a> {
    /// For expressions that belong to no instance and no event.
    pub fn bare(e: &'a Emit, library: Library<'a>, contents: &'a Contents) -> Self {
        let (variables, inputs, saved, notes, locals, budget, sweep) = Default::default();
        Evaluator { e, library, contents, variables, inputs, saved, notes, locals, budget, sweep }
    }

    pub fn attempt(&self, expr: &Expr) -> Attempt {
        let (e, escape) = (self.e, Escape::new(self.e));
        let value = self.value(expr, escape);
        let (word, tag) = (e.variable(value.word), e.variable(value.tag));
        escape.handle(e, || {
            e.set(word, escape.detail);
            e.set(tag, escape.failure);
        });
        let can_fail = self.can_fail(expr);
        Attempt {
            value: if can_fail { Tagged { word: e.word(word), tag: e.word(tag), ..value } } else { value },
            can_fail,
        }
    }

    fn can_fail(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Integer(_) | Expr::Float(_) | Expr::Text(_) | Expr::Frame(_) | Expr::ReturnAddress | Expr::Thread => {
                false
            }
            Expr::View(_, word) => self.can_fail(word),
            Expr::Saved(index) => self.can_fail(&self.saved[*index]),
            _ => true,
        }
    }

    pub fn arithmetic(&self, escape: Escape) -> Arithmetic<'a> {
        Arithmetic { e: self.e, texts: self.library.texts, escape }
    }

    /// A condition that holds if the expression is not zero.
    pub fn truth(&self, expr: &Expr, escape: Escape) -> Value {
        self.arithmetic(escape).truth(self.value(expr, escape))
    }

    /// Goes on if the expression's truth is `wanted`, and else jumps.
    pub fn require(&self, expr: &Expr, wanted: bool, otherwise: Block, escape: Escape) {
        let e = self.e;
        match (expr, wanted) {
            (Expr::Not(operand), _) => self.require(operand, !wanted, otherwise, escape),
            (Expr::Binary(BinaryOp::And, left, right), true) | (Expr::Binary(BinaryOp::Or, left, right), false) => {
                self.require(left, wanted, otherwise, escape);
                self.require(right, wanted, otherwise, escape);
            }
            (Expr::Binary(BinaryOp::And | BinaryOp::Or, left, right), _) => {
                let settled = e.block();
                self.require(left, !wanted, settled, escape);
                self.require(right, wanted, otherwise, escape);
                e.place(settled);
            }
            (_, true) => e.jump_unless(self.truth(expr, escape), otherwise),
            (_, false) => e.jump_if(self.truth(expr, escape), otherwise),
        }
    }

    pub fn value(&self, expr: &Expr, escape: Escape) -> Tagged {
        let prepared = self.sweep.and_then(|sweep| sweep.value(self.e, expr));
        prepared.unwrap_or_else(|| self.e.scoped(|| self.compute(expr, escape)))
    }

    /// The value of an expression that must be an integer or an address.
    pub fn whole(&self, expr: &Expr, escape: Escape) -> Tagged {
        let value = self.value(expr, escape);
        Tagged { word: self.arithmetic(escape).integer(value), kinds: Kinds::INTEGER, ..value }
    }

    fn compute(&self, expr: &Expr, escape: Escape) -> Tagged {
        let (e, runtime) = (self.e, self.library.runtime);
        let arithmetic = self.arithmetic(escape);
        let word = |expr| arithmetic.integer(self.value(expr, escape));
        match expr {
            Expr::Integer(value) if RANDOMISED_ADDRESSES.contains(value) => {
                Tagged::within(e, e.relocated(*value as u64), Interval { low: *value, high: *value })
            }
            Expr::Integer(value) => Tagged::within(e, *value as u64, Interval { low: *value, high: *value }),
            Expr::Float(bits) => Tagged::new(e, *bits, tag::FLOAT, Kinds::FLOAT),
            Expr::Text(text) => {
                Tagged::new(e, pack_text(self.library.constants[text], text.len() as u64), tag::TEXT, Kinds::TEXT)
            }
            Expr::Variable(index) => match self.variables {
                Some(variables) => load_tagged(e, variables, WORD.nth(2 * index), self.contents.variables[*index]),
                None => Tagged::unsigned(e, 0),
            },
            Expr::Input(index) => self.inputs[*index].require(e, escape),
            Expr::Saved(index) => {
                let kinds = self.contents.kinds(expr, &[], self.saved);
                let value = load_tagged(e, e.frame_word(frame::OPERANDS[1]), WORD.nth(2 * index), kinds);
                Attempt { value, can_fail: self.can_fail(expr) }.require(e, escape)
            }
            Expr::Frame(offset) => Tagged::unsigned(e, e.frame_word(*offset)),
            Expr::ReturnAddress => {
                let top = e.frame_word(frame::register(probe::STACK_POINTER));
                Tagged::unsigned(e, read_trusted(e, runtime, top))
            }
            Expr::Thread => Tagged::unsigned(e, runtime.recall(e, Ask::Thread, e.frame_word(frame::THREAD_POINTER))),
            Expr::Word(operator, left, right) => {
                Tagged::unsigned(e, arithmetic.words(*operator, word(left), word(right)))
            }
            Expr::Load(address, bytes) => {
                let address = word(address);
                Tagged::unsigned(e, self.reading(address, escape, || read(e, runtime, address, *bytes)))
            }
            Expr::View(view, value) => view_word(e, *view, word(value)),
            Expr::CString { address, capacity } => {
                self.text(word(address), e.word(capacity.unwrap_or(u64::MAX).min(MAX_TEXT + 1)), escape)
            }
            Expr::CountedString { address, length } => {
                let (address, length) = (word(address), word(length));
                // An empty string's pointer may be anything.
                let address = e.select(length, address, NULL_PAGE);
                self.text(address, e.add(e.min(length, MAX_TEXT + 1), COUNTED), escape)
            }
            Expr::Bounded { index, length } => {
                let (index, length) = (word(index), self.whole(length, escape));
                escape.take_if(e, e.eq(e.flag(e.below(index, length.word)), 0), tag::OUT_OF_RANGE, index);
                Tagged::within(e, index, Interval { low: 0, high: length.interval.high })
            }
            Expr::Length { length, most } => {
                let length = word(length);
                escape.take_if(e, e.above(length, e.min(word(most), MAX_LENGTH)), tag::BAD_LENGTH, length);
                Tagged::within(e, length, Interval { low: 0, high: MAX_LENGTH.into() })
            }
            Expr::Stored(address) => Tagged::unsigned(e, e.load(word(address), WORD)),
            Expr::Local(number) => self.locals[*number],
            Expr::Let { values, body } => {
                let values = values.iter().map(|value| self.whole(value, escape));
                let locals: Vec<_> = self.locals.iter().copied().chain(values).collect();
                Evaluator { locals: &locals, ..*self }.value(body, escape)
            }
            Expr::Quantified(quantified) => self.quantify(quantified, escape),
            Expr::Term(span, term) => self.value(term, Escape { term: tag::of_term(*span), ..escape }),
            Expr::Not(_) | Expr::Binary(BinaryOp::And | BinaryOp::Or, ..) => {
                let (result, done) = (e.variable(0), e.block());
                self.require(expr, true, done, escape);
                e.set(result, 1);
                e.place(done);
                Tagged::within(e, result, Interval::TRUTH)
            }
            Expr::Binary(operator, left, right) => {
                arithmetic.binary(*operator, self.value(left, escape), self.value(right, escape))
            }
            Expr::Noted(index, value) => {
                let value = self.value(value, escape);
                if let Some(&(word, tag)) = self.notes.get(*index) {
                    e.set(word, value.word);
                    e.set(tag, value.tag);
                }
                value
            }
            Expr::Recorded(column, value) => {
                let attempt = self.attempt(value);
                runtime.tape.inspect(|tape| tape.value(e, *column, attempt.value));
                attempt.require(e, escape)
            }
            Expr::Fetched { column, is_optional } => {
                let word = runtime.ask(e, Ask::Read, *column, u8::from(*is_optional));
                let value = Tagged::new(e, word, runtime.ask(e, Ask::Read, FETCHED_TAG, 0), Kinds::ANY);
                Attempt { value, can_fail: true }.require(e, escape)
            }
            Expr::Missing(span) => {
                escape.take(e, tag::MISSING, span.start | span.end << 32);
                Tagged::unsigned(e, 0)
            }
        }
    }

    /// Runs a read of the program's memory, and escapes if it fails.
    fn reading(&self, address: Value, escape: Escape, read: impl FnOnce() -> Value) -> Value {
        let (e, runtime) = (self.e, self.library.runtime);
        self.require_possible(address, escape);
        if self.sweep.is_some() {
            return read();
        }
        runtime.clear_fault(e);
        let value = read();
        escape.take_if(e, runtime.faulted(e), tag::UNREADABLE, address);
        value
    }

    /// A fault is slow, and unblocks SIGSEGV, so the common bad pointers are caught without one.
    pub fn require_possible(&self, address: Value, escape: Escape) {
        let e = self.e;
        let impossible = e.above(e.sub(address, NULL_PAGE), (1 << TEXT_LENGTH_SHIFT) - 1 - NULL_PAGE);
        escape.take_if(e, impossible, tag::UNREADABLE, address);
    }

    fn text(&self, address: Value, limit: Value, escape: Escape) -> Tagged {
        let e = self.e;
        let text = self.reading(address, escape, || self.library.texts.measure(e, address, limit));
        escape.take_if(e, e.above(text::length(e, text), MAX_TEXT), tag::TEXT_TOO_LONG, 0);
        Tagged::new(e, text, tag::TEXT, Kinds::TEXT)
    }
}

fn read(e: &Emit, runtime: &Runtime, address: Value, bytes: u8) -> Value {
    match runtime.residence {
        Residence::Target => e.load_program(address, bytes),
        Residence::Agent => runtime.ask(e, Ask::Read, address, bytes),
    }
}

/// A word of the program that is known to be readable.
pub fn read_trusted(e: &Emit, runtime: &Runtime, address: Value) -> Value {
    read(e, runtime, address, 8)
}

fn view_word(e: &Emit, view: View, word: Value) -> Tagged {
    match view {
        View::Integer { bits, signed } => {
            let word =
                if signed { e.sar(e.shl(word, 64 - bits), 64 - bits) } else { e.and(word, u64::MAX >> (64 - bits)) };
            Tagged::within(e, word, Interval::of_bits(bits, signed))
        }
        View::Address => Tagged { tag: e.word(tag::ADDRESS), ..Tagged::unsigned(e, word) },
        View::Float => arithmetic::from_float(e, word),
        View::Double => Tagged::new(e, word, tag::FLOAT, Kinds::FLOAT),
        View::Tagged(tag) => Tagged::new(e, word, e.frame_word(tag), Kinds::ANY),
        View::Text => Tagged::new(e, word, tag::TEXT, Kinds::TEXT),
    }
}
