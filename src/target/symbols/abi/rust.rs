//! Rust's own calling convention. It is not specified, so only the cases that have held for years are relied on.

use super::layout::{Class, Layout};
use super::{Allocator, Part, Passing, assemble, locate_all};
use crate::target::arch::register::RAX;
use crate::target::symbols::{Convention, Location, Term};

/// The size of a pair of 128-bit integers, which is the largest object that Rust does not pass by reference.
const LARGEST_PAIR: u64 = 32;

/// How Rust's calling convention passes a value: directly, split into byte ranges that are each passed like a scalar,
/// or by reference.
enum Mode {
    Direct(Vec<Part>),
    Indirect,
}

/// How Rust's calling convention passes a value with this `layout`, or `None` if that is not certain. A value of one or
/// two scalars is passed as those scalars. Any other is passed as one word if it fits in one, and by reference if it is
/// larger than `by_value` bytes.
fn mode(layout: &Layout, by_value: u64) -> Option<Mode> {
    let is_plain = !layout.overlaps && layout.longest_array.is_none() && !layout.packed;
    match layout.size {
        _ if layout.unknown => None,
        0 => Some(Mode::Direct(Vec::new())),
        size if size > LARGEST_PAIR => Some(Mode::Indirect),
        _ if layout.alignment > 8 => None,
        _ if is_plain && layout.scalars.len() <= 2 => Some(Mode::Direct(layout.scalars.clone())),
        size if size > 16 => Some(Mode::Indirect),
        // A Rust enum may be passed as one scalar, as two scalars or in some other way, and DWARF does not say which.
        _ if layout.overlaps => None,
        size @ ..=8 => Some(Mode::Direct(vec![Part { offset: 0, size, class: Class::Integer }])),
        size => (size > by_value).then_some(Mode::Indirect),
    }
}

pub fn passing(parameters: &[Layout], result: Option<&Layout>) -> Passing {
    let mut allocator = Allocator::arguments(Convention::SystemV);
    let is_certain = result.is_none_or(|layout| mode(layout, 16).is_some() || !layout.unknown && layout.size <= 16);
    let result = result.and_then(|layout| match mode(layout, 16)? {
        Mode::Direct(parts) => Allocator::results().registers(&parts, layout.size),
        Mode::Indirect => {
            allocator.by_reference();
            Some(Location::Memory(Term::Register(RAX)))
        }
    });
    let parameters = locate_all(parameters, |layout| {
        Some(match mode(layout, 8).filter(|_| is_certain)? {
            Mode::Direct(parts) => {
                assemble(parts.iter().map(|part| (*part, allocator.word(part.class))).collect(), layout.size)
            }
            Mode::Indirect => allocator.by_reference(),
        })
    });
    Passing { parameters, result: result.unwrap_or(Location::OptimisedOut), argument_area: 0 }
}
