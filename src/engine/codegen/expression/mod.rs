//! Expressions of the property language, in generated code.
//!
//! This file walks an expression. `arithmetic` has the operators, and `quantify` the loops of quantifiers, with
//! `accumulator` for their results and `fast_loop` for their optimised form.

mod accumulator;
pub mod arithmetic;
mod fast_loop;
mod quantify;

use std::collections::HashMap;
use std::ops::Range;

use self::arithmetic::{Arithmetic, Escape, Tagged, TaggedVariable, from_float};
use self::fast_loop::FastLoop;
use super::emit::{Block, Emit, Value, Variable};
use super::runtime::Runtime;
use super::runtime::text::{Texts, text_byte, text_length};
use super::stacks::search::{self, Searches};
use crate::base::interval::Interval;
use crate::engine::bound::{Expr, FETCHED_TAG, MAX_LENGTH, MAX_TEXT, Requirement, TEXT_LENGTH_SHIFT, View, pack_text};
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::kinds::{Kinds, StoredKinds};
use crate::engine::layout::upcall::{COUNTED, EnginePlacement, Upcall};
use crate::engine::layout::value::tag;
use crate::lang::ir::BinaryOp;
use crate::target::probe::{self, frame};

/// Nothing is ever mapped below this address.
const NULL_PAGE: u64 = 4096;
/// The addresses at which ASLR puts position-independent executables and libraries. A constant in this range differs
/// between processes, so it is emitted as a relocation, and one compiled function serves them all.
const RANDOMISED_ADDRESSES: Range<i128> = 0x5500_0000_0000..1 << 47;

/// What the code generated for an expression can refer to: the runtime's helper functions, the string functions, and
/// the addresses of string literals.
#[derive(Clone, Copy)]
pub struct Library<'a> {
    pub runtime: &'a Runtime,
    pub texts: &'a Texts,
    /// The address of each constant string.
    pub constants: &'a HashMap<String, u64>,
    pub searches: &'a Searches,
}

/// Generates the code that evaluates a property's expressions. Its fields are the environment: where to find variables,
/// the event's inputs, and locals.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub e: &'a Emit,
    pub library: Library<'a>,
    pub stored_kinds: &'a StoredKinds,
    /// The address of the monitored object's copy of the property's variables. `None` where an expression is evaluated
    /// for no particular object.
    pub variables: Option<Value>,
    pub inputs: &'a [Attempt],
    pub saved: &'a [Expr],
    /// The Cranelift variables that capture values for a violation report, such as `n` in the guard `n < limit`.
    /// `Expr::Noted` has an index into them, and captures nothing if that is past the end.
    pub notes: &'a [TaggedVariable],
    pub locals: &'a [Tagged],
    /// The word of the innermost `Expr::With`.
    pub it: Option<Tagged>,
    /// Inside a quantifier such as `forall`: how many more iterations are allowed before evaluation fails as too long.
    pub budget: Option<Variable>,
    /// Inside a quantifier's optimised loop: the subexpressions that were hoisted out of it.
    pub fast_loop: Option<&'a FastLoop>,
}

/// The result of evaluating an expression eagerly, before it is known to be needed. If evaluation failed, the type tag
/// holds the error code, and the error is raised only when the value is used.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub value: Tagged,
    pub can_fail: bool,
}

impl Attempt {
    pub fn failed(self, e: &Emit) -> Value {
        e.less(tag::TEXT, self.value.tag)
    }

    /// Unwraps the eagerly computed value. If its evaluation had failed, the generated code jumps to the error exit
    /// `escape`.
    pub fn require(self, e: &Emit, escape: Escape) -> Tagged {
        if self.can_fail {
            escape.take_if(e, self.failed(e), self.value.tag, self.value.word);
        }
        self.value
    }
}

/// Loads a dynamically typed value: its payload from `field` at `base`, and its type tag from the next word. `kinds`
/// are the types that it can have.
pub fn load_tagged(e: &Emit, base: Value, field: Field, kinds: Kinds) -> Tagged {
    Tagged::new(e, e.load(base, field), e.load(base, field.nth(1)), kinds)
}

pub fn store_tagged(e: &Emit, base: Value, field: Field, value: Tagged) {
    e.store(base, field, value.word);
    e.store(base, field.nth(1), value.tag);
}

impl<'a> Evaluator<'a> {
    /// An evaluator with an empty environment, for expressions that use no property variables and no values of an
    /// event.
    pub fn bare(e: &'a Emit, library: Library<'a>, stored_kinds: &'a StoredKinds) -> Self {
        Evaluator {
            e,
            library,
            stored_kinds,
            variables: None,
            inputs: &[],
            saved: &[],
            notes: &[],
            locals: &[],
            it: None,
            budget: None,
            fast_loop: None,
        }
    }

    /// Emits the evaluation of `expr` with any error caught: a failure such as an unreadable address is stored in the
    /// result's type tag, and execution continues.
    pub fn attempt(&self, expr: &Expr) -> Attempt {
        let e = self.e;
        let escape = Escape::new(self.e);
        let value = self.value(expr, escape);
        let word = e.variable(value.word);
        let tag = e.variable(value.tag);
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
            Expr::Clock => false,
            Expr::View(_, word) => self.can_fail(word),
            Expr::Saved(index) => self.can_fail(&self.saved[*index]),
            _ => true,
        }
    }

    pub fn arithmetic(&self, escape: Escape) -> Arithmetic<'a> {
        Arithmetic { e: self.e, texts: self.library.texts, escape }
    }

    /// A condition that holds if `expr` is not zero.
    pub fn truth(&self, expr: &Expr, escape: Escape) -> Value {
        self.arithmetic(escape).truth(self.value(expr, escape))
    }

    /// Continues if the truth of `expr` is `wanted`, and else jumps to `otherwise`. `and` and `or` short-circuit.
    pub fn require(&self, expr: &Expr, wanted: bool, otherwise: Block, escape: Escape) {
        let e = self.e;
        match (expr, wanted) {
            (Expr::Not(operand), _) => self.require(operand, !wanted, otherwise, escape),
            (Expr::Binary(BinaryOp::And, left, right), true) | (Expr::Binary(BinaryOp::Or, left, right), false) => {
                self.require(left, wanted, otherwise, escape);
                self.require(right, wanted, otherwise, escape);
            }
            (Expr::Binary(BinaryOp::And | BinaryOp::Or, left, right), _) => {
                let decided = e.block();
                self.require(left, !wanted, decided, escape);
                self.require(right, wanted, otherwise, escape);
                e.place(decided);
            }
            (_, true) => e.jump_unless(self.truth(expr, escape), otherwise),
            (_, false) => e.jump_if(self.truth(expr, escape), otherwise),
        }
    }

    pub fn value(&self, expr: &Expr, escape: Escape) -> Tagged {
        let prepared = self.fast_loop.and_then(|fast_loop| fast_loop.value(self.e, expr));
        prepared.unwrap_or_else(|| self.e.scoped(|| self.compute(expr, escape)))
    }

    /// Evaluates `expr` to a whole number. If it fails, or is neither an integer nor an address, the generated code
    /// jumps to the error exit `escape`.
    pub fn whole(&self, expr: &Expr, escape: Escape) -> Tagged {
        let value = self.value(expr, escape);
        Tagged { word: self.arithmetic(escape).integer(value), kinds: Kinds::INTEGER, ..value }
    }

    fn compute(&self, expr: &Expr, escape: Escape) -> Tagged {
        let e = self.e;
        let runtime = self.library.runtime;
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
                Some(variables) => load_tagged(e, variables, WORD.nth(2 * index), self.stored_kinds.variables[*index]),
                None => Tagged::unsigned(e, 0),
            },
            Expr::Input(index) => self.inputs[*index].require(e, escape),
            Expr::Saved(index) => {
                let kinds = self.stored_kinds.kinds(expr, &[], self.saved);
                let value = load_tagged(e, e.frame_word(frame::OPERANDS[1]), WORD.nth(2 * index), kinds);
                Attempt { value, can_fail: self.can_fail(expr) }.require(e, escape)
            }
            Expr::Frame(offset) => Tagged::unsigned(e, e.frame_word(*offset)),
            Expr::ReturnAddress => {
                let top = e.frame_word(frame::register(probe::STACK_POINTER));
                Tagged::unsigned(e, read_trusted(e, runtime, top))
            }
            Expr::Thread => {
                Tagged::unsigned(e, runtime.cached_upcall(e, Upcall::ThreadId, e.frame_word(frame::THREAD_POINTER)))
            }
            Expr::Clock => Tagged::unsigned(e, runtime.now(e)),
            // A firing supplies its inputs itself.
            Expr::Key(_) => Tagged::unsigned(e, 0),
            Expr::Word(operator, left, right) => {
                Tagged::unsigned(e, arithmetic.words(*operator, word(left), word(right)))
            }
            Expr::Load(address, bytes) => {
                let address = word(address);
                Tagged::unsigned(e, self.reading(address, escape, || read(e, runtime, address, *bytes)))
            }
            Expr::Follow(pointer, offset) => {
                let value = e.variable(word(pointer));
                e.when(e.word(value), || {
                    let address = e.add(value, word(offset));
                    e.set(value, self.reading(address, escape, || read(e, runtime, address, 8)));
                });
                Tagged::unsigned(e, e.word(value))
            }
            Expr::StackSearch(wanted) => Tagged::within(e, search::evaluate(self, wanted, escape), Interval::TRUTH),
            Expr::View(view, value) => view_word(e, *view, word(value)),
            Expr::CString { address, capacity } => {
                self.text(word(address), e.word(capacity.unwrap_or(u64::MAX).min(MAX_TEXT + 1)), escape)
            }
            Expr::CountedString { address, length } => {
                let address = word(address);
                let length = word(length);
                // An empty string's pointer may be anything, even null, so it is replaced by one that passes the
                // address check.
                let address = e.select(length, address, NULL_PAGE);
                self.text(address, e.add(e.min(length, MAX_TEXT + 1), COUNTED), escape)
            }
            Expr::Bounded { index, length } => {
                let index = word(index);
                let length = self.whole(length, escape);
                escape.take_if(e, e.eq(e.flag(e.below(index, length.word)), 0), tag::OUT_OF_RANGE, index);
                Tagged::within(e, index, Interval { low: 0, high: length.interval.high })
            }
            Expr::Length { length, most } => {
                let length = word(length);
                escape.take_if(e, e.above(length, e.min(word(most), MAX_LENGTH)), tag::BAD_LENGTH, length);
                Tagged::within(e, length, Interval { low: 0, high: MAX_LENGTH.into() })
            }
            Expr::Provided { requirement, condition, value } => {
                let failure = match requirement {
                    Requirement::ValidTag => tag::BAD_TAG,
                    Requirement::Variant => tag::OTHER_VARIANT,
                    Requirement::Present => tag::ABSENT,
                };
                escape.take_if(e, e.eq(word(condition), 0), failure, 0);
                self.value(value, escape)
            }
            Expr::Mapped { start, length, stride } => {
                let length = self.whole(length, escape);
                e.when(length.word, || {
                    let last = e.sub(e.add(word(start), e.mul(length.word, *stride)), 1);
                    self.reading(last, escape, || read(e, runtime, last, 1));
                });
                length
            }
            Expr::TextLength(text) => {
                let length = text_length(e, self.string(text, escape));
                Tagged::within(e, length, Interval { low: 0, high: MAX_TEXT.into() })
            }
            Expr::TextByte(text, index) => {
                let (text, index) = (self.string(text, escape), word(index));
                escape.take_if(e, e.eq(e.flag(e.below(index, text_length(e, text))), 0), tag::OUT_OF_RANGE, index);
                Tagged::within(e, text_byte(e, text, index), Interval::of_bits(8, false))
            }
            Expr::If(parts) => self.choice(parts, escape),
            Expr::With(value, body) => Evaluator { it: Some(self.whole(value, escape)), ..*self }.value(body, escape),
            Expr::It => self.it.unwrap_or_else(|| Tagged::unsigned(e, 0)),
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
                let result = e.variable(0);
                let done = e.block();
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
                if let Some(note) = self.notes.get(*index) {
                    note.set(e, value.word, value.tag);
                }
                value
            }
            Expr::Recorded(column, value) => {
                let attempt = self.attempt(value);
                if let Some(record_ring) = runtime.record_ring {
                    let Tagged { word, tag, kinds, .. } = attempt.value;
                    record_ring.value(e, *column, word, tag, kinds);
                }
                attempt.require(e, escape)
            }
            Expr::Fetched { column, is_optional } => {
                let word = runtime.upcall(e, Upcall::Read, *column, u8::from(*is_optional));
                let value = Tagged::new(e, word, runtime.upcall(e, Upcall::Read, FETCHED_TAG, 0), Kinds::ANY);
                Attempt { value, can_fail: true }.require(e, escape)
            }
            Expr::Missing(span) => {
                escape.take(e, tag::MISSING, span.start | span.end << 32);
                Tagged::unsigned(e, 0)
            }
        }
    }

    fn choice(&self, [condition, then, otherwise]: &[Expr; 3], escape: Escape) -> Tagged {
        let e = self.e;
        let result = TaggedVariable::unevaluated(e);
        let branch = |expr| {
            let value = self.value(expr, escape);
            result.set(e, value.word, value.tag);
            value
        };
        let (is_false, done) = (e.block(), e.block());
        self.require(condition, true, is_false, escape);
        let then = branch(then);
        e.jump(done);
        e.place(is_false);
        let otherwise = branch(otherwise);
        e.place(done);
        Tagged { interval: then.interval.hull(otherwise.interval), ..result.get(e, then.kinds | otherwise.kinds) }
    }

    /// Evaluates `expr` to a packed string. For a number, the generated code jumps to the error exit `escape`.
    fn string(&self, expr: &Expr, escape: Escape) -> Value {
        let value = self.value(expr, escape);
        if value.kinds != Kinds::TEXT {
            escape.take_if(self.e, self.e.ne(value.tag, tag::TEXT), tag::NOT_A_STRING, 0);
        }
        value.word
    }

    /// Emits `read`, which reads the target's memory at `address`. If that memory is unreadable, the generated code
    /// jumps to the error exit `escape`.
    fn reading(&self, address: Value, escape: Escape, read: impl FnOnce() -> Value) -> Value {
        let e = self.e;
        let runtime = self.library.runtime;
        self.require_possible(address, escape);
        if self.fast_loop.is_some() {
            return read();
        }
        runtime.clear_fault(e);
        let value = read();
        escape.take_if(e, runtime.faulted(e), tag::UNREADABLE, address);
        value
    }

    /// Jumps to the error exit `escape` if `address` is in the null page or beyond user space. A fault is slow, and
    /// unblocks SIGSEGV, so these common bad pointers are caught without one.
    pub fn require_possible(&self, address: Value, escape: Escape) {
        let e = self.e;
        let impossible = e.above(e.sub(address, NULL_PAGE), (1 << TEXT_LENGTH_SHIFT) - 1 - NULL_PAGE);
        escape.take_if(e, impossible, tag::UNREADABLE, address);
    }

    fn text(&self, address: Value, limit: Value, escape: Escape) -> Tagged {
        let e = self.e;
        let text = self.reading(address, escape, || self.library.texts.measure(e, address, limit));
        escape.take_if(e, e.above(text_length(e, text), MAX_TEXT), tag::TEXT_TOO_LONG, 0);
        Tagged::new(e, text, tag::TEXT, Kinds::TEXT)
    }
}

fn read(e: &Emit, runtime: &Runtime, address: Value, bytes: u8) -> Value {
    match runtime.placement {
        EnginePlacement::Target => e.load_program(address, bytes),
        EnginePlacement::Tracer => runtime.upcall(e, Upcall::Read, address, bytes),
    }
}

/// Reads the target's word at `address`. Unless that is known to be readable, the caller checks `Runtime::faulted`.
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
        View::Float => from_float(e, word),
        View::Double => Tagged::new(e, word, tag::FLOAT, Kinds::FLOAT),
        View::Tagged(tag) => Tagged::new(e, word, e.frame_word(tag), Kinds::ANY),
        View::Text => Tagged::new(e, word, tag::TEXT, Kinds::TEXT),
    }
}
