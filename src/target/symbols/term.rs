//! Builds and evaluates [`Term`]s, the expressions over registers and memory that say where a value is.

use super::{Location, Operator, Term};
use crate::base::address::{Address, LoadBias};
use crate::target::arch::Register;
use crate::target::arch::register::RSP;

impl Operator {
    /// Applies this operator to two 64-bit words. Returns `None` for a division by zero, or a signed division that
    /// overflows.
    fn apply(self, left: u64, right: u64) -> Option<u64> {
        let distance = u32::try_from(right).unwrap_or(u32::MAX);
        Some(match self {
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::Multiply => left.wrapping_mul(right),
            Operator::SignedDivide => (left as i64).checked_div(right as i64)? as u64,
            Operator::UnsignedRemainder => left.checked_rem(right)?,
            Operator::And => left & right,
            Operator::Or => left | right,
            Operator::Xor => left ^ right,
            Operator::ShiftLeft => left.unbounded_shl(distance),
            Operator::ShiftRight => left.unbounded_shr(distance),
            Operator::ShiftRightSigned => (left as i64).unbounded_shr(distance) as u64,
            Operator::Equal => u64::from(left == right),
            Operator::Less => u64::from((left as i64) < right as i64),
        })
    }
}

impl Term {
    /// Builds the expression `self operator right`. Constants are folded, so that the address of a stack slot always
    /// comes out as one register plus one offset.
    pub(super) fn combine(self, operator: Operator, right: Term) -> Term {
        match (operator, self, right) {
            (_, Term::Constant(left), Term::Constant(right)) if let Some(value) = operator.apply(left, right) => {
                Term::Constant(value)
            }
            (Operator::Add, left, Term::Constant(0)) => left,
            (Operator::Add, Term::Address(address), Term::Constant(offset)) => Term::Address(address + offset),
            (Operator::Add, Term::Binary(Operator::Add, base, first), second @ Term::Constant(_))
                if matches!(*first, Term::Constant(_)) =>
            {
                base.combine(Operator::Add, first.combine(Operator::Add, second))
            }
            (_, left, right) => Term::Binary(operator, Box::new(left), Box::new(right)),
        }
    }

    pub(super) fn offset_by(self, offset: i64) -> Term {
        self.combine(Operator::Add, Term::Constant(offset as u64))
    }

    /// A symbolic expression that loads the 64-bit word from the address that `self` computes.
    pub(super) fn loaded(self) -> Term {
        Term::Load(Box::new(self), 8)
    }

    /// The register and the offset, if the term has the form `register + offset`.
    pub(super) fn as_register_offset(&self) -> Option<(Register, i64)> {
        match self {
            Term::Register(register) => Some((*register, 0)),
            Term::Binary(Operator::Add, left, right) => match (&**left, &**right) {
                (Term::Register(register), Term::Constant(offset)) => Some((*register, *offset as i64)),
                _ => None,
            },
            _ => None,
        }
    }

    /// This expression and all its subexpressions, at any depth.
    pub(super) fn subterms(&self) -> Vec<&Term> {
        match self {
            Term::Load(address, _) => [vec![self], address.subterms()].concat(),
            Term::Binary(_, left, right) => [vec![self], left.subterms(), right.subterms()].concat(),
            _ => vec![self],
        }
    }

    /// Evaluates the term. `registers` are indexed by DWARF number, `bias` is the module's load bias, and `read` reads
    /// a word of memory. Returns `None` if the term needs something that is not known.
    pub(super) fn value_in(
        &self,
        registers: &[Option<u64>],
        bias: LoadBias,
        read: &dyn Fn(Address) -> Option<u64>,
    ) -> Option<u64> {
        let value = |term: &Term| term.value_in(registers, bias, read);
        match self {
            Term::Constant(value) => Some(*value),
            Term::Address(address) => Some(bias.to_process(*address).get()),
            Term::Register(register) => *registers.get(usize::from(*register))?,
            Term::ThreadPointer => None,
            Term::Load(address, size) => Some(read(Address::new(value(address)?))? & u64::MAX >> (64 - 8 * size)),
            Term::Binary(operator, left, right) => operator.apply(value(left)?, value(right)?),
        }
    }
}

impl Location {
    /// Whether no part of the variable is optimised out.
    pub(super) fn is_complete(&self) -> bool {
        match self {
            Location::Pieces(pieces) => pieces.iter().all(|(_, piece)| piece.is_complete()),
            location => *location != Location::OptimisedOut,
        }
    }

    pub(super) fn in_register(register: Register) -> Location {
        Location::Value(Term::Register(register))
    }

    /// The location `offset` bytes into the arguments on the stack, which lie above the return address. It holds at a
    /// function's first instruction and at its `ret`.
    pub(super) fn on_stack(offset: u64) -> Location {
        Location::Memory(Term::Register(RSP).offset_by(offset.wrapping_add(8) as i64))
    }

    /// The location that a pointer points to, given the location of the pointer.
    pub(super) fn dereferenced(self) -> Location {
        match self {
            Location::Value(address) => Location::Memory(address),
            Location::Memory(slot) => Location::Memory(slot.loaded()),
            Location::Pieces(_) | Location::OptimisedOut => Location::OptimisedOut,
        }
    }

    /// The registers that the value or its address is computed from.
    pub(super) fn registers(&self) -> Vec<Register> {
        let terms = self.terms().into_iter().flat_map(Term::subterms);
        terms.filter_map(|term| if let Term::Register(register) = term { Some(*register) } else { None }).collect()
    }

    /// The expressions that this variable's location is made of: for each of its pieces, the one that computes its
    /// address or its value.
    pub(super) fn terms(&self) -> Vec<&Term> {
        match self {
            Location::Memory(term) | Location::Value(term) => vec![term],
            Location::Pieces(pieces) => pieces.iter().flat_map(|(_, piece)| piece.terms()).collect(),
            Location::OptimisedOut => Vec::new(),
        }
    }
}
