//! Where each language's calling convention puts parameters and results.

mod go;
mod layout;
mod rust;
mod system_v;

use anyhow::Result;

use self::layout::{Class, Layout};
use super::dwarf::{Die, Language};
use super::{Convention, Place};
use crate::target::arch::register::{RAX, XMM0};
use crate::target::arch::{Register, register};

impl Convention {
    fn integer_registers(self) -> &'static [Register] {
        match self {
            Convention::SystemV => &register::SYSTEM_V_ARGUMENTS,
            Convention::Go => &register::GO_ARGUMENTS,
        }
    }

    fn float_registers(self) -> &'static [Register] {
        match self {
            Convention::SystemV => &register::SYSTEM_V_FLOAT_ARGUMENTS,
            Convention::Go => &register::GO_FLOAT_ARGUMENTS,
        }
    }

    /// The `n`th integer or pointer argument at a function's entry, supposing that no other kind is on the stack.
    pub fn integer_argument(self, n: usize) -> Place {
        nth(self.integer_registers(), n)
    }

    /// The `n`th floating-point argument at a function's entry, supposing that no other kind is on the stack.
    pub fn float_argument(self, n: usize) -> Place {
        nth(self.float_registers(), n)
    }

    pub fn integer_result(self) -> Place {
        Place::in_register(RAX)
    }

    pub fn float_result(self) -> Place {
        Place::in_register(XMM0)
    }

    pub(super) fn passes_arguments_in(self, register: Register) -> bool {
        self.integer_registers().contains(&register) || self.float_registers().contains(&register)
    }
}

fn nth(registers: &[Register], n: usize) -> Place {
    match registers.get(n) {
        Some(&register) => Place::in_register(register),
        None => Place::on_stack(((n - registers.len()) as u64).wrapping_mul(8)),
    }
}

/// Where a function's values are if it follows the convention. What is not certain is optimised out.
pub struct Passing {
    /// At the first instruction.
    pub parameters: Vec<Place>,
    /// At the `ret`.
    pub result: Place,
    /// Go only: the size of the caller's area for the arguments, by which a list of parameters can be checked.
    pub argument_area: u64,
}

/// `parameters` and `results` are entries with a type. Only Go has several results; the place is the first one's.
pub fn passing(function: &Die, parameters: &[Die], results: &[Die]) -> Result<Passing> {
    let layouts = |dies: &[Die]| dies.iter().map(Layout::of).collect::<Result<Vec<_>>>();
    let parameters = layouts(parameters)?;
    let results = layouts(results)?;
    let is_mangled = |name: String| name.starts_with("_ZN") || name.starts_with("_R");
    Ok(match function.unit.language {
        Language::Go => go::passing(&parameters, &results),
        Language::Rust => {
            // DWARF does not say which functions are `extern "C"`, though those without a mangled name nearly all are.
            let own = rust::passing(&parameters, results.first());
            let foreign = system_v::passing(&parameters, results.first());
            if function.linkage_name()?.is_some_and(is_mangled) { own } else { foreign }
        }
        Language::C | Language::Assembly => system_v::passing(&parameters, results.first()),
    })
}

/// A stretch of an object that travels in one register.
#[derive(Clone, Copy)]
struct Part {
    offset: u64,
    size: u64,
    class: Class,
}

/// Hands out registers and stack slots.
#[derive(Clone)]
struct Allocator {
    integers: &'static [Register],
    floats: &'static [Register],
    stack: u64,
}

impl Allocator {
    fn arguments(convention: Convention) -> Allocator {
        Allocator { integers: convention.integer_registers(), floats: convention.float_registers(), stack: 0 }
    }

    /// rax and rdx, xmm0 and xmm1.
    fn results() -> Allocator {
        Allocator { integers: &register::SYSTEM_V_RESULTS, floats: &register::SYSTEM_V_FLOAT_RESULTS, stack: 0 }
    }

    /// Gives a register to each part of an object of `size` bytes, or to none of them.
    fn registers(&mut self, parts: &[Part], size: u64) -> Option<Place> {
        let mut left = self.clone();
        let mut take = |part: &Part| {
            let registers = if part.class == Class::Integer { &mut left.integers } else { &mut left.floats };
            Some((*part, Place::in_register(*registers.split_off_first()?)))
        };
        let placed = parts.iter().map(&mut take).collect::<Option<_>>()?;
        *self = left;
        Some(assemble(placed, size))
    }

    fn stack(&mut self, size: u64, alignment: u64) -> Place {
        let offset = self.stack.checked_next_multiple_of(alignment).unwrap_or(self.stack);
        self.stack = offset.wrapping_add(size);
        Place::on_stack(offset)
    }

    /// One scalar, in a register or else in a word of the stack.
    fn word(&mut self, class: Class) -> Place {
        self.registers(&[Part { offset: 0, size: 8, class }], 8).unwrap_or_else(|| self.stack(8, 8))
    }

    /// An object whose address is passed.
    fn by_reference(&mut self) -> Place {
        self.word(Class::Integer).dereferenced()
    }
}

/// Puts parts, in order of offset, together. Padding is zero, so that a whole object can be read.
fn assemble(parts: Vec<(Part, Place)>, size: u64) -> Place {
    let mut pieces = Vec::new();
    let mut end = 0;
    let pad = |pieces: &mut Vec<_>, from: u64, to: u64| {
        let padding =
            if to.saturating_sub(from) <= 8 { Place::Value(super::Term::Constant(0)) } else { Place::OptimisedOut };
        pieces.extend((from < to).then(|| (to - from, padding)));
    };
    for (part, place) in parts {
        pad(&mut pieces, end, part.offset);
        pieces.push((part.size.min(8), place));
        pieces.extend((part.size > 8).then(|| (part.size - 8, Place::OptimisedOut)));
        end = part.offset + part.size;
    }
    pad(&mut pieces, end, size);
    if pieces.len() > 1 { Place::Pieces(pieces) } else { pieces.pop().map_or(Place::OptimisedOut, |(_, place)| place) }
}

/// Places each parameter in turn. After one that `place` is unsure of, nothing is known about the rest.
fn place_all(parameters: &[Layout], place: impl FnMut(&Layout) -> Option<Place>) -> Vec<Place> {
    let mut places: Vec<_> = parameters.iter().map_while(place).collect();
    places.resize(parameters.len(), Place::OptimisedOut);
    places
}
