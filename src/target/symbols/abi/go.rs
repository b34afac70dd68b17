//! Go's register convention, from `cmd/compile/abi-internal.md`.

use super::layout::Layout;
use super::{Allocator, Passing, place_all};
use crate::target::symbols::{Convention, Place};

/// Each scalar has a register to itself.
fn in_registers(allocator: &mut Allocator, layout: &Layout) -> Option<Place> {
    let fits = layout.longest_array.unwrap_or(0) <= 1 && !layout.scalars.is_empty();
    fits.then(|| allocator.registers(&layout.scalars, layout.size)).flatten()
}

/// The caller's area holds the stack arguments, the stack results, and room to spill the register arguments.
pub fn passing(parameters: &[Layout], results: &[Layout]) -> Passing {
    let mut allocator = Allocator::arguments(Convention::Go);
    let mut spilled = Allocator::arguments(Convention::Go);
    let parameters = place_all(parameters, |layout| {
        let place =
            in_registers(&mut allocator, layout).inspect(|_| drop(spilled.stack(layout.size, layout.alignment)));
        (!layout.unknown).then(|| place.unwrap_or_else(|| allocator.stack(layout.size, layout.alignment)))
    });
    allocator.stack(0, 8);
    allocator = Allocator { stack: allocator.stack, ..Allocator::arguments(Convention::Go) };
    let results = place_all(results, |layout| {
        let place = in_registers(&mut allocator, layout);
        (!layout.unknown).then(|| place.unwrap_or_else(|| allocator.stack(layout.size, layout.alignment)))
    });
    spilled.stack(0, 8);
    allocator.stack(spilled.stack, 8);
    let result = results.into_iter().next().unwrap_or(Place::OptimisedOut);
    Passing { parameters, result, argument_area: allocator.stack }
}
