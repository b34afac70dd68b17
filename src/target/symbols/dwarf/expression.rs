//! Translates DWARF expressions into [`Term`]s.
//!
//! gimli's evaluator wants the values of registers, and a probe is compiled before there are any. So this evaluator
//! works on terms instead. What a term cannot say exactly, such as floating-point arithmetic, makes the value optimised
//! out.

use gimli::{Encoding, Expression, Operation, Reader as _, UnitOffset};

use super::Unit;
use crate::base::address::FileAddress;
use crate::target::arch::register::{RIP, XMM0};
use crate::target::arch::{Register, register};
use crate::target::symbols::elf::{Reader, number};
use crate::target::symbols::{Location, Operator, Term};

/// The most nodes in a term, the expression tree into which a DWARF expression is translated. A damaged expression
/// could otherwise double the tree's size at each operation.
const LARGEST_TERM: usize = 256;

/// What a DWARF expression may refer to, besides registers and memory.
#[derive(Clone, Default)]
pub struct ExpressionContext<'a> {
    pub unit: Option<&'a Unit>,
    pub frame_base: Option<Term>,
    /// The canonical frame address, which is the stack pointer as it was before the call of the function.
    pub cfa: Option<Term>,
    /// Whether the expression is evaluated at the function's first instruction, where the registers still hold what the
    /// caller put there. Only then can `DW_OP_entry_value` be translated.
    pub at_entry: bool,
    /// The distance from the start of the module's thread-local variables up to the thread pointer, if that is fixed.
    pub thread_block: Option<u64>,
}

/// DWARF's expression stack machine, run symbolically: its stack holds terms, which are expression trees over registers
/// and memory, instead of numbers.
struct Evaluator<'a> {
    context: &'a ExpressionContext<'a>,
    encoding: Encoding,
    stack: Vec<Term>,
    /// Set once an operation such as `DW_OP_stack_value` or `DW_OP_reg0` has said that the variable, or its current
    /// `DW_OP_piece`, is a value and not in memory.
    value: Option<Location>,
    /// Set once a typed DWARF operation, such as `DW_OP_convert`, has been evaluated, to say whether the type was an
    /// integer. Values are modelled as untyped 64-bit words, so after an integer type, arithmetic that depends on the
    /// type (such as division) is refused. After any other type, all arithmetic is.
    typed: Option<Typed>,
}

#[derive(Clone, Copy, PartialEq)]
enum Typed {
    Integer,
    Other,
}

impl ExpressionContext<'_> {
    /// Translates a DWARF location `expression` into a `Location`, in terms of registers and memory. `initial` is
    /// pushed on the DWARF stack first. Fails only on damaged input.
    pub fn location(
        &self,
        expression: Expression<Reader>,
        encoding: Encoding,
        initial: Option<Term>,
    ) -> gimli::Result<Location> {
        let mut evaluator =
            Evaluator { context: self, encoding, stack: Vec::from_iter(initial), value: None, typed: None };
        let mut operations = expression.operations(encoding);
        let mut pieces = Vec::new();
        let mut lost = false;
        while let Some(operation) = operations.next()? {
            match operation {
                Operation::Piece { size_in_bits, bit_offset } => {
                    if size_in_bits % 8 != 0 || bit_offset.unwrap_or(0) != 0 {
                        return Ok(Location::OptimisedOut);
                    }
                    let piece = evaluator.finish();
                    push_piece(&mut pieces, size_in_bits / 8, if lost { Location::OptimisedOut } else { piece });
                    lost = false;
                }
                operation => lost = lost || evaluator.step(operation).is_none(),
            }
        }
        if pieces.is_empty() && !lost {
            Ok(evaluator.finish())
        } else if pieces.iter().all(|(_, piece)| *piece == Location::OptimisedOut) {
            Ok(Location::OptimisedOut)
        } else {
            Ok(Location::Pieces(pieces))
        }
    }

    /// The address, relative to the thread pointer, of the thread-local variable at `offset` in the module's TLS block.
    /// `None` for a shared library, whose block has no position that is fixed at link time.
    pub fn thread_local(&self, offset: Term) -> Option<Term> {
        let block = Term::ThreadPointer.offset_by((self.thread_block? as i64).wrapping_neg());
        Some(block.combine(Operator::Add, offset))
    }
}

/// Appends one `DW_OP_piece` of a variable, `size` bytes long, to `pieces`. Only eight bytes of a register or computed
/// value can be read, so the rest of a wider piece, as in a vector register, is marked as optimised out.
fn push_piece(pieces: &mut Vec<(u64, Location)>, size: u64, piece: Location) {
    match piece {
        Location::Pieces(inner) if inner.iter().map(|(size, _)| size).sum::<u64>() == size => pieces.extend(inner),
        Location::Pieces(_) => pieces.push((size, Location::OptimisedOut)),
        Location::Value(_) if size > 8 => pieces.extend([(8, piece), (size - 8, Location::OptimisedOut)]),
        _ => pieces.push((size, piece)),
    }
}

/// Describes a variable that the compiler reduced to the constant `bytes`, as a `Location`. A constant of more than
/// eight bytes is split into words.
pub fn constant(bytes: &[u8]) -> Location {
    let word = |chunk: &[u8]| Location::Value(Term::Constant(number(chunk, 0, chunk.len()).unwrap_or_default()));
    match bytes.len() {
        0..=8 => word(bytes),
        _ => Location::Pieces(bytes.chunks(8).map(|chunk| (chunk.len() as u64, word(chunk))).collect()),
    }
}

impl Evaluator<'_> {
    /// Returns the location that the DWARF operations so far have computed, and resets the evaluator. It is called at
    /// each `DW_OP_piece`, or at the end of an expression that has none.
    fn finish(&mut self) -> Location {
        let location = self.value.take().or_else(|| self.stack.pop().map(Location::Memory));
        self.stack.clear();
        self.typed = None;
        location.unwrap_or(Location::OptimisedOut)
    }

    /// The symbolic value of a DWARF register, or `None` if it is not supported. rip is allowed only in the expressions
    /// of unwind rules, which are recognised by having no compilation unit.
    fn register(&self, register: gimli::Register) -> Option<Term> {
        let register =
            Register::try_from(register.0).ok().filter(|&register| usize::from(register) < register::COUNT)?;
        (register != RIP || self.context.unit.is_none()).then_some(Term::Register(register))
    }

    /// Executes one operation of a DWARF expression symbolically. Returns `None` if a `Term` cannot express its result,
    /// as for floating-point arithmetic.
    fn step(&mut self, operation: Operation<Reader>) -> Option<()> {
        let term = match operation {
            Operation::Nop => return Some(()),
            Operation::Drop => return self.stack.pop().map(drop),
            Operation::Swap | Operation::Rot => {
                let first = self.stack.len().checked_sub(if matches!(operation, Operation::Swap) { 2 } else { 3 })?;
                self.stack[first..].rotate_right(1);
                return Some(());
            }
            Operation::Register { register } => return self.set_value(Location::Value(self.register(register)?)),
            Operation::ImplicitValue { data } => return self.set_value(constant(&data)),
            Operation::StackValue => {
                let value = self.stack.pop()?;
                return self.set_value(Location::Value(value));
            }
            Operation::Pick { index } => self.stack.iter().rev().nth(index.into())?.clone(),
            Operation::UnsignedConstant { value } => Term::Constant(value),
            Operation::SignedConstant { value } => Term::Constant(value as u64),
            Operation::Address { address } => Term::Address(FileAddress::new(address)),
            Operation::AddressIndex { index } => {
                Term::Address(FileAddress::new(self.context.unit?.reader().address(index).ok()?))
            }
            Operation::ConstantIndex { index } => Term::Constant(self.context.unit?.reader().address(index).ok()?),
            Operation::FrameOffset { offset } => self.context.frame_base.clone()?.offset_by(offset),
            Operation::CallFrameCFA => self.context.cfa.clone()?,
            Operation::TLS => match self.stack.pop()? {
                Term::Constant(offset) => self.context.thread_local(Term::Constant(offset))?,
                Term::Address(offset) => self.context.thread_local(Term::Constant(offset.get()))?,
                _ => return None,
            },
            Operation::RegisterOffset { register, offset, base_type } => {
                self.typed(self.register(register)?.offset_by(offset), base_type)?
            }
            Operation::Deref { base_type, size: size @ (1 | 2 | 4 | 8), space: false } => {
                let address = self.stack.pop()?;
                self.typed(Term::Load(Box::new(address), size), base_type)?
            }
            Operation::TypedLiteral { base_type, value } if value.len() <= 8 => {
                self.typed(Term::Constant(number(&value, 0, value.len())?), base_type)?
            }
            Operation::Convert { base_type } => {
                let value = self.stack.pop()?;
                self.typed(value, base_type).filter(|_| self.typed != Some(Typed::Other))?
            }
            Operation::EntryValue { expression } if self.context.at_entry => {
                let inner = ExpressionContext { at_entry: false, ..self.context.clone() };
                match inner.location(Expression(expression), self.encoding, None).ok()? {
                    Location::Value(term) | Location::Memory(term) => {
                        // A value in a vector register may be a float, on which integer arithmetic would be wrong.
                        if matches!(term, Term::Register(XMM0..)) {
                            self.typed = Some(Typed::Other);
                        }
                        term
                    }
                    _ => return None,
                }
            }
            _ if self.typed == Some(Typed::Other) => return None,
            operation => self.arithmetic(operation)?,
        };
        if term.subterms().len() > LARGEST_TERM {
            return None;
        }
        self.stack.push(term);
        Some(())
    }

    fn set_value(&mut self, location: Location) -> Option<()> {
        self.value = Some(location);
        Some(())
    }

    /// Handles `term`, the symbolic operand of a typed DWARF operation such as `DW_OP_convert`. If `base_type` is an
    /// integer type, the operand is sign- or zero-extended to 64 bits. `self.typed` records whether it was one.
    fn typed(&mut self, term: Term, base_type: UnitOffset) -> Option<Term> {
        if base_type.0 == 0 {
            return Some(term);
        }
        let entry = self.context.unit?.reader().entry(base_type).ok()?;
        let size = entry.attr(gimli::DW_AT_byte_size)?.udata_value().filter(|size| (1..=8).contains(size))?;
        let shift = match gimli::DwAte(entry.attr_value_raw(gimli::DW_AT_encoding)?.u8_value()?) {
            gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Operator::ShiftRightSigned,
            gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_boolean => Operator::ShiftRight,
            _ => {
                self.typed = Some(Typed::Other);
                return Some(term);
            }
        };
        self.typed.get_or_insert(Typed::Integer);
        let spare = Term::Constant(64 - 8 * size);
        Some(if size == 8 { term } else { term.combine(Operator::ShiftLeft, spare.clone()).combine(shift, spare) })
    }

    fn arithmetic(&mut self, operation: Operation<Reader>) -> Option<Term> {
        use Operator::*;
        let right = self.stack.pop()?;
        let not = |term: Term| term.combine(Xor, Term::Constant(1));
        let mut left = || self.stack.pop();
        Some(match operation {
            Operation::PlusConstant { value } => right.offset_by(value as i64),
            Operation::Neg => Term::Constant(0).combine(Subtract, right),
            Operation::Not => right.combine(Xor, Term::Constant(u64::MAX)),
            Operation::Plus => left()?.combine(Add, right),
            Operation::Minus => left()?.combine(Subtract, right),
            Operation::Mul => left()?.combine(Multiply, right),
            Operation::And => left()?.combine(And, right),
            Operation::Or => left()?.combine(Or, right),
            Operation::Xor => left()?.combine(Xor, right),
            Operation::Shl => left()?.combine(ShiftLeft, right),
            _ if self.typed.is_some() => return None,
            Operation::Abs => {
                let sign = right.clone().combine(ShiftRightSigned, Term::Constant(63));
                right.combine(Xor, sign.clone()).combine(Subtract, sign)
            }
            Operation::Div => left()?.combine(SignedDivide, right),
            Operation::Mod => left()?.combine(UnsignedRemainder, right),
            Operation::Shr => left()?.combine(ShiftRight, right),
            Operation::Shra => left()?.combine(ShiftRightSigned, right),
            Operation::Eq => left()?.combine(Equal, right),
            Operation::Ne => not(left()?.combine(Equal, right)),
            Operation::Lt => left()?.combine(Less, right),
            Operation::Ge => not(left()?.combine(Less, right)),
            Operation::Gt => right.combine(Less, left()?),
            Operation::Le => not(right.combine(Less, left()?)),
            _ => return None,
        })
    }
}
