//! Go's register convention, from `cmd/compile/abi-internal.md`.

use super::layout::Layout;
use super::{Allocator, Passing, locate_all};
use crate::target::arch::register::RSP;
use crate::target::symbols::{Convention, Location};

/// Assigns a register to each scalar in a Go argument or result. Returns `None` if Go passes the value on the stack: it
/// is empty, holds an array of several elements, or needs more registers than are left.
fn in_registers(allocator: &mut Allocator, layout: &Layout) -> Option<Location> {
    let fits = layout.longest_array.unwrap_or(0) <= 1 && !layout.scalars.is_empty();
    fits.then(|| allocator.registers(&layout.scalars, layout.size)).flatten()
}

/// Works out where Go's calling convention puts a function's `parameters` and `results`. The caller reserves a stack
/// area, which holds the stack arguments, then the stack results, and then room for the callee to spill its register
/// arguments.
pub fn passing(parameters: &[Layout], results: &[Layout]) -> Passing {
    let mut allocator = Allocator::arguments(Convention::Go);
    let mut spilled = Allocator::arguments(Convention::Go);
    let parameters = locate_all(parameters, |layout| {
        let location = in_registers(&mut allocator, layout);
        if location.is_some() {
            spilled.stack(layout.size, layout.alignment);
        }
        (!layout.unknown).then(|| location.unwrap_or_else(|| allocator.stack(layout.size, layout.alignment)))
    });
    allocator.stack(0, 8);
    allocator = Allocator { stack: allocator.stack, ..Allocator::arguments(Convention::Go) };
    let results = locate_all(results, |layout| {
        let location = in_registers(&mut allocator, layout);
        (!layout.unknown).then(|| location.unwrap_or_else(|| allocator.stack(layout.size, layout.alignment)))
    });
    spilled.stack(0, 8);
    allocator.stack(spilled.stack, 8);
    Passing { parameters, results, argument_area: allocator.stack }
}

/// Where `results` are if `parameters` is incomplete. See [`super::go_results_in_doubt`].
pub fn results_in_doubt(parameters: &[Layout], results: &[Layout], area: Option<u64>) -> Vec<Location> {
    // The dictionary is the first argument, or follows a method's receiver.
    let with_dictionary = (0..=parameters.len().min(1)).map(|position| {
        let mut all = parameters.to_vec();
        all.insert(position, Layout::pointer());
        passing(&all, results)
    });
    let fitting = Vec::from_iter(with_dictionary.filter(|it| Some(it.argument_area) == area).map(|it| it.results));
    if let Some(first) = fitting.first().filter(|&first| fitting.iter().all(|other| other == first)) {
        return first.clone();
    }
    let in_registers = |it: Location| if it.registers().contains(&RSP) { Location::OptimisedOut } else { it };
    passing(parameters, results).results.into_iter().map(in_registers).collect()
}
