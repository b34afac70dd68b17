//! Works out where a function's parameters and result are, from their types and the calling convention.
//!
//! `layout` reduces a type to what conventions ask about it. `system_v`, `rust` and `go` each apply one convention.

mod go;
mod layout;
mod rust;
mod system_v;

use anyhow::Result;

use self::layout::{Class, Layout};
use super::dwarf::{Die, Language};
use super::{Convention, Location, Term};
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

    /// The location of the `n`th integer or pointer argument at a function's entry. If the argument registers have run
    /// out, it is on the stack, and its offset there assumes that only integers and pointers are passed on the stack.
    pub fn integer_argument(self, n: usize) -> Location {
        nth(self.integer_registers(), n)
    }

    /// The location of the `n`th floating-point argument at a function's entry. If the argument registers have run out,
    /// it is on the stack, and its offset there assumes that only floating-point numbers are passed on the stack.
    pub fn float_argument(self, n: usize) -> Location {
        nth(self.float_registers(), n)
    }

    pub fn integer_result(self) -> Location {
        Location::in_register(RAX)
    }

    pub fn float_result(self) -> Location {
        Location::in_register(XMM0)
    }

    pub(super) fn passes_arguments_in(self, register: Register) -> bool {
        self.integer_registers().contains(&register) || self.float_registers().contains(&register)
    }
}

fn nth(registers: &[Register], n: usize) -> Location {
    match registers.get(n) {
        Some(&register) => Location::in_register(register),
        None => Location::on_stack(((n - registers.len()) as u64).wrapping_mul(8)),
    }
}

/// Where a function's parameters and result are, if it follows its calling convention. A location that is not certain
/// is `OptimisedOut`.
pub struct Passing {
    /// The location of each parameter at the function's first instruction.
    pub parameters: Vec<Location>,
    /// The location of each result at the function's `ret`. Only Go has several.
    pub results: Vec<Location>,
    /// For Go, the size of the stack area that the caller reserves for the arguments. Go's function table has this size
    /// too, and a difference shows that the list of parameters is incomplete.
    pub argument_area: u64,
}

impl Passing {
    /// The registers that hold the results, or their address.
    pub fn result_registers(&self) -> Vec<Register> {
        self.results.iter().flat_map(Location::registers).collect()
    }

    /// Whether the caller passes the address for the result as a hidden first argument.
    pub fn has_result_pointer(&self) -> bool {
        self.results == [Location::Memory(Term::Register(RAX))]
    }
}

fn layouts(holders: &[Die]) -> Result<Vec<Layout>> {
    holders.iter().map(Layout::of).collect()
}

/// Works out where the calling convention of `function`'s language puts its parameters and its results, which are DWARF
/// entries that have a type. Returns the usual answer, and the *rivals* to it that DWARF cannot rule out.
pub fn passings(function: &Die, parameters: &[Die], results: &[Die]) -> Result<(Passing, Vec<Passing>)> {
    let as_in_c = || anyhow::Ok(system_v::passing(&layouts(parameters)?, layouts(results)?.first()));
    match function.unit.language {
        Language::Go => return Ok((go::passing(&layouts(parameters)?, &layouts(results)?), Vec::new())),
        Language::C | Language::Assembly => return Ok((as_in_c()?, Vec::new())),
        Language::Rust => {}
    }
    // A Rust function uses Rust's own calling convention unless it is `extern "C"`. DWARF does not say which functions
    // are, but nearly all that lack a mangled name are.
    let is_mangled = function.linkage_name()?.is_some_and(|name| name.starts_with("_ZN") || name.starts_with("_R"));
    let suits_c = results.first().map_or(Ok(true), rust::suits_c)?;
    if suits_c && !is_mangled {
        return Ok((as_in_c()?, Vec::new()));
    }
    let (usual, in_memory) = rust::passings(function, parameters, results.first())?;
    let external = (!results.is_empty() && (suits_c || !is_mangled)).then(as_in_c).transpose()?;
    Ok((usual, in_memory.into_iter().chain(external).collect()))
}

/// Where the `results` of a Go function are, given that DWARF omits some of its `parameters`. Those in registers are
/// not affected. Those on the stack are known only if the function is known to take a dictionary, and that accounts
/// for the size of its argument area, which is then given as `area`.
pub fn go_results_in_doubt(parameters: &[Die], results: &[Die], area: Option<u64>) -> Result<Vec<Location>> {
    Ok(go::results_in_doubt(&layouts(parameters)?, &layouts(results)?, area))
}

/// A range of bytes of an argument or result that is passed in one register, such as either half of a 16-byte struct.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Part {
    offset: u64,
    size: u64,
    class: Class,
}

/// The registers and the stack space that are still free, as arguments are assigned from left to right.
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

    /// An allocator of the registers in which System V returns results.
    fn results() -> Allocator {
        Allocator { integers: &register::SYSTEM_V_RESULTS, floats: &register::SYSTEM_V_FLOAT_RESULTS, stack: 0 }
    }

    /// Assigns the next free register to each of `parts`, the byte ranges into which an argument or result of `size`
    /// bytes is split. If too few registers are left, it takes none and returns `None`.
    fn registers(&mut self, parts: &[Part], size: u64) -> Option<Location> {
        let mut left = self.clone();
        let mut take = |part: &Part| {
            let registers = if part.class == Class::Integer { &mut left.integers } else { &mut left.floats };
            Some((*part, Location::in_register(*registers.split_off_first()?)))
        };
        let placed = parts.iter().map(&mut take).collect::<Option<_>>()?;
        *self = left;
        Some(assemble(placed, size))
    }

    fn stack(&mut self, size: u64, alignment: u64) -> Location {
        let offset = self.stack.checked_next_multiple_of(alignment).unwrap_or(self.stack);
        self.stack = offset.wrapping_add(size);
        Location::on_stack(offset)
    }

    /// Assigns one scalar to a register or, if none is left, to a word of the stack.
    fn word(&mut self, class: Class) -> Location {
        self.registers(&[Part { offset: 0, size: 8, class }], 8).unwrap_or_else(|| self.stack(8, 8))
    }

    /// Takes the next argument register or stack slot for a hidden pointer, as for a struct that is passed by
    /// reference. Returns the location of the value that it points to.
    fn by_reference(&mut self) -> Location {
        self.word(Class::Integer).dereferenced()
    }
}

/// Builds the location of an argument or result of `size` bytes from those of its `parts`, the byte ranges that are
/// passed separately, in order of offset. Short padding between them reads as zero, so that the whole value can be
/// read.
fn assemble(parts: Vec<(Part, Location)>, size: u64) -> Location {
    let mut pieces = Vec::new();
    let mut end = 0;
    let pad = |pieces: &mut Vec<_>, from: u64, to: u64| {
        let padding =
            if to.saturating_sub(from) <= 8 { Location::Value(Term::Constant(0)) } else { Location::OptimisedOut };
        if from < to {
            pieces.push((to - from, padding));
        }
    };
    for (part, location) in parts {
        pad(&mut pieces, end, part.offset);
        pieces.push((part.size.min(8), location));
        if part.size > 8 {
            pieces.push((part.size - 8, Location::OptimisedOut));
        }
        end = part.offset + part.size;
    }
    pad(&mut pieces, end, size);
    if pieces.len() > 1 {
        Location::Pieces(pieces)
    } else {
        pieces.pop().map_or(Location::OptimisedOut, |(_, location)| location)
    }
}

/// Finds where each of a function's `parameters` is passed, by calling `locate` on them from left to right. Once that
/// returns `None`, the remaining ones are unknown too, since it is not known which argument registers are still free.
fn locate_all<T>(parameters: &[T], locate: impl FnMut(&T) -> Option<Location>) -> Vec<Location> {
    let mut locations: Vec<_> = parameters.iter().map_while(locate).collect();
    locations.resize(parameters.len(), Location::OptimisedOut);
    locations
}
