//! The System V calling convention, from section 3.2.3 of the x86-64 psABI, and the Itanium C++ ABI's rule for classes
//! that are not trivial to copy.

use super::layout::{Class, Layout};
use super::{Allocator, Part, Passing, locate_all};
use crate::target::arch::register::RAX;
use crate::target::symbols::{Convention, Location, Term};

/// Splits an object into the eight-byte parts that each take a register. Returns `None` if it is passed in memory.
fn classify(layout: &Layout) -> Option<Vec<Part>> {
    if layout.size > 16 || layout.packed || layout.non_trivial || layout.scalars.iter().any(|it| it.class == Class::X87)
    {
        return None;
    }
    if let [vector @ Part { size: 16, .. }] = layout.scalars[..] {
        return Some(vec![vector]);
    }
    let eightbyte = |offset: u64| {
        let inside = || layout.scalars.iter().filter(|it| it.offset < offset + 8 && offset < it.offset + it.size);
        let class = inside().find(|scalar| scalar.class == Class::Integer).or(inside().next())?.class;
        Some(Part { offset, size: (layout.size - offset).min(8), class })
    };
    Some((0..layout.size).step_by(8).filter_map(eightbyte).collect())
}

pub fn passing(parameters: &[Layout], result: Option<&Layout>) -> Passing {
    let mut allocator = Allocator::arguments(Convention::SystemV);
    let result = match result {
        None => Some(Location::OptimisedOut),
        Some(layout) if layout.unknown => None,
        Some(layout)
            if layout.size == 16
                && !layout.non_trivial
                && matches!(layout.scalars[..], [Part { class: Class::X87, .. }]) =>
        {
            Some(Location::OptimisedOut)
        }
        Some(layout) => match classify(layout) {
            Some(parts) => Allocator::results().registers(&parts, layout.size),
            None => {
                // The caller passes the address for the result as a hidden first argument, and gets it back in rax.
                allocator.by_reference();
                Some(Location::Memory(Term::Register(RAX)))
            }
        },
    };
    let parameters = locate_all(parameters, |layout| {
        if layout.unknown || result.is_none() {
            return None;
        }
        if layout.non_trivial {
            return Some(allocator.by_reference());
        }
        let in_registers = classify(layout).and_then(|parts| allocator.registers(&parts, layout.size));
        Some(in_registers.unwrap_or_else(|| allocator.stack(layout.size, layout.alignment.max(8))))
    });
    Passing { parameters, results: vec![result.unwrap_or(Location::OptimisedOut)], argument_area: 0 }
}
