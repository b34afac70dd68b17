//! Finds the sites of the inlined copies of a function.
//!
//! Optimising GCC marks where each copy is entered. For other compilers, and for copies whose mark is gone, the entries
//! are inferred from the control-flow graph. `returns` finds where the calls end, with the help of `callee`, and
//! `result` what they return.

mod callee;
mod result;
mod returns;

use std::collections::BTreeSet;

use anyhow::Result;

pub use self::returns::add_return_probes;
use super::describe::{bare_site, describe_scope, expression_context, locals_at, nesting_of};
use super::go_inlined::go_copy_entry;
use super::variants::copy_continues_call;
use crate::base::address::FileAddress;
use crate::target::arch::register::{RBP, RSP};
use crate::target::arch::{Access, AccessFinder, MemoryAccess, Register};
use crate::target::symbols::dwarf::{Die, Language, ProgramPoint};
use crate::target::symbols::flow::{Cause, FlowGraph, Miscount, Region, Variables, duplicated_marks};
use crate::target::symbols::module::Module;
use crate::target::symbols::{Location, Site, SiteKind};

/// The code of all the inlined copies of one function within one caller, and the instructions at which GCC's debug
/// information says that they begin.
struct Marked<'a> {
    /// The instructions of all the inlined copies of one function within one caller, taken together.
    everywhere: Region<'a>,
    /// The instructions at which GCC's debug information says that one of the inlined copies begins, as indices into
    /// the caller's control-flow graph.
    nodes: Vec<usize>,
}

/// Finds the instructions to probe so that each inlined call is seen once. `copies` are the DWARF entries of all the
/// inlined copies of one function within one other function.
pub fn inlined_sites(module: &Module, copies: &[Die]) -> Result<Vec<Site>> {
    let Some(first) = copies.first() else { return Ok(Vec::new()) };
    let flow = FlowGraph::of(module, &first.outermost()?)?;
    let mut marks = Vec::new();
    for (index, copy) in copies.iter().enumerate() {
        if let (Some(address), Some(view)) = (copy.entry_address()?, copy.number(gimli::DW_AT_GNU_entry_view)) {
            marks.push((index, ProgramPoint { address, view }));
        }
    }
    marks.extend(duplicated_marks(copies, &marks)?);
    let ranges = copies.iter().map(Die::ranges).collect::<Result<Vec<_>>>()?;
    let marked = Marked {
        everywhere: flow.region(&ranges.concat()),
        nodes: marks.iter().filter_map(|(_, mark)| flow.node_at(mark.address)).collect(),
    };

    let mut sites = Vec::new();
    for (index, copy) in copies.iter().enumerate() {
        if copy.is_rejoined_part()? || copy_continues_call(module, copy)? {
            continue;
        }
        let Some(entry) = copy.entry_address()? else { continue };
        let region = flow.region(&ranges[index]);
        let own: Vec<_> = marks.iter().filter(|(owner, _)| *owner == index).map(|(_, mark)| *mark).collect();
        if !copy.is_optimised()? {
            sites.push(copy_site(
                module,
                copy,
                &region,
                ProgramPoint::last(address_after_spills(module, copy, entry)?),
            )?);
            continue;
        }
        let mut found = if own.is_empty() {
            inferred_sites(module, copy, &region, &marked)?
        } else {
            marked_sites(module, copy, &region, &own, &marked)?
        };
        region.note_moved_stores(&mut found, &subject(copy)?, &copy.outermost()?.source_name()?);
        sites.extend(found);
    }
    Ok(sites)
}

/// Describes `point` as a place to probe the inlined call `copy`, with the locations of its parameters there. `region`
/// is the call's code.
fn copy_site(module: &Module, copy: &Die, region: &Region, point: ProgramPoint) -> Result<Site> {
    let loops_from = region.loops_to(point.address);
    let (nesting, inlined_code) = (nesting_of(copy)?, copy.ranges()?);
    let mut site = Site { loops_from, nesting, inlined_code, ..bare_site(module, point.address, SiteKind::Inlined) };
    if copy.is_fully_described()? {
        describe_scope(module, &mut site, copy, point)?;
    } else {
        site = Site { function: copy.source_name()?, ..site.with_lost_parameters() };
    }
    Ok(site)
}

/// The instructions to probe for the inlined call `copy`, when GCC's debug information gives the points at which it
/// begins, `marks`. `region` is this call's code. `marked` has the code and the starts of all the inlined calls of the
/// same function in this caller.
fn marked_sites(
    module: &Module,
    copy: &Die,
    region: &Region,
    marks: &[ProgramPoint],
    marked: &Marked,
) -> Result<Vec<Site>> {
    let mut sites = Vec::new();
    for &mark in marks {
        let mut site = copy_site(module, copy, region, mark)?;
        if region.is_vectorised_at(&site) {
            site.obstacle = Some(explain(copy, Cause::Vectorised)?);
        } else if region.shares_mark(mark, &marked.everywhere, &marked.nodes) {
            site.obstacle = Some(explain(copy, Cause::Unmarked)?);
        }
        site.loops_from.extend(region.branches_past(mark, &marked.everywhere, &marked.nodes));
        region.precede_stores(&mut site, mark, marks);
        sites.push(site);
    }
    // When GCC threads a jump into the middle of an inlined call, its line table may not mark the call's start on that
    // path. Probe such paths too, only to report that the call cannot be counted.
    let mut unmarked = BTreeSet::from_iter(region.unmarked_effects(&marked.everywhere, &marked.nodes));
    unmarked.extend(region.unmarked_remains(&marked.everywhere, &marked.nodes));
    for node in unmarked {
        let site = copy_site(module, copy, region, ProgramPoint::last(region.flow.address(node)))?;
        sites.push(Site { obstacle: Some(explain(copy, Cause::Unmarked)?), ..site });
    }
    Ok(sites)
}

/// The probe points of an optimised inlined call, `copy`, whose start the compiler has not marked in the debug
/// information. They are inferred from the control flow of `region`, which is the call's code.
fn inferred_sites(module: &Module, copy: &Die, region: &Region, marked: &Marked) -> Result<Vec<Site>> {
    if copy.unit.language == Language::Go {
        let entry = go_copy_entry(module, &copy.name()?.unwrap_or_default(), region);
        let site = |&node| {
            Ok(entry.complete(best_site(module, copy, region, node, &entry.nodes, entry.is_loop_head())?, region.flow))
        };
        return entry.nodes.iter().map(site).collect();
    }
    let flow = region.flow;
    let entries = region.entries(|address| variables_of(module, copy, address))?;
    let mut sites = Vec::new();
    for &entry in &entries.nodes {
        let site = best_site(module, copy, region, entry, &entries.nodes, region.own_loop(entry).is_some())?;
        sites.extend(region.at_probe_points(entry, site));
    }
    let miscount = entries.miscount.or_else(|| {
        // GCC normally records where an inlined call begins, but loses that record if it removes the basic block, as
        // when it turns a branch into a conditional move. Such a call cannot be counted if its remaining code has no
        // store, call or branch, or is only a tail shared with another inlined call whose start is recorded.
        let is_shared = || {
            let continued = marked.everywhere.continuation(&marked.nodes);
            entries.nodes.iter().any(|entry| continued.contains(entry))
        };
        if copy.unit.marks_inlined_entries() && (region.effects.is_empty() || is_shared()) {
            return Some(Miscount { cause: Cause::Unmarked, nodes: Vec::new() });
        }
        let is_vectorised = sites.iter().any(|site| region.is_vectorised_at(site));
        is_vectorised.then_some(Miscount { cause: Cause::Vectorised, nodes: Vec::new() })
    });
    if let Some(miscount) = miscount {
        miscount.obstruct(&mut sites, flow, &explain(copy, miscount.cause)?);
    }
    Ok(sites)
}

/// Chooses where to probe the inlined call `copy`, which begins at the instruction `entry`. The probe may go a few
/// instructions later, if more parameters have DWARF locations there. `entries` are all the instructions at which the
/// call begins, as after unrolling. `is_in_loop` says that `entry` is in a loop within the inlined function.
fn best_site(
    module: &Module,
    copy: &Die,
    region: &Region,
    entry: usize,
    entries: &[usize],
    is_in_loop: bool,
) -> Result<Site> {
    let described_from = described_from(copy, region, entry, entries)?;
    let mut address = region.flow.address(entry);
    // If the inlined function begins with a loop, the probe cannot move to a later instruction, since that would be
    // passed in each iteration.
    if !is_in_loop {
        address = best_described(module, copy, region, address_after_spills(module, copy, address)?, &described_from)?;
    }
    let mut site = copy_site(module, copy, region, ProgramPoint::last(address))?;
    forget_outdated(site.parameters.iter_mut().map(|(_, it)| &mut it.location), &described_from, address);
    Ok(site)
}

fn variables_of(module: &Module, copy: &Die, address: FileAddress) -> Result<Variables> {
    let point = ProgramPoint::last(address);
    let own = locals_at(module, copy, point, 0..=u32::MAX)?.into_iter().map(|(_, local)| local.location).collect();
    Ok(Variables { given: parameter_locations(module, copy, point)?, own })
}

fn parameter_locations(module: &Module, copy: &Die, point: ProgramPoint) -> Result<Vec<Location>> {
    let context = expression_context(module, copy, point)?;
    copy.signature()?.parameters.iter().map(|parameter| parameter.location(point, &context)).collect()
}

/// Picks the address, at or after `entry`, at which a probe can read the most parameters of the inlined call `copy`.
/// The compiler interleaves the callee's first instructions with those that compute its arguments, so some have no
/// DWARF location at first. The search ends when the callee stores, calls, branches or assigns to a parameter.
fn best_described(
    module: &Module,
    copy: &Die,
    region: &Region,
    entry: FileAddress,
    described_from: &[FileAddress],
) -> Result<FileAddress> {
    let mut best = entry;
    let mut most = 0;
    let mut finder = AccessFinder::new();
    // These detect when the inlined callee may have assigned to a parameter. `before` has the parameters' locations at
    // the previous instruction, and `written` the registers that it wrote. `computed` has the registers that hold
    // something which the callee itself has computed.
    let mut before = Vec::new();
    let mut written = Vec::new();
    let mut computed = Vec::new();
    for node in region.flow.lead_in(entry) {
        let instruction = region.flow.instruction(node);
        let mut locations = parameter_locations(module, copy, ProgramPoint::last(instruction.address()))?;
        forget_outdated(locations.iter_mut(), described_from, instruction.address());
        let is_in =
            |location: &Location, registers: &[Register]| location.registers().iter().any(|it| registers.contains(it));
        let may_be_assigned = |(old, new): (&Location, &Location)| match old {
            Location::OptimisedOut => is_in(new, &computed),
            _ => old != new || is_in(new, &written),
        };
        if before.iter().zip(&locations).any(may_be_assigned) {
            break;
        }
        let known = locations.iter().filter(|location| **location != Location::OptimisedOut).count();
        if known > most && region.holds(node) {
            best = instruction.address();
            most = known;
        }
        if most == locations.len() {
            break;
        }
        let used: Vec<_> = finder.registers(instruction).collect();
        let registers_except = |excluded: Access| -> Vec<_> {
            used.iter().filter(|(_, access)| *access != excluded).map(|(register, _)| *register).collect()
        };
        let read = registers_except(Access::Write);
        written = registers_except(Access::Read);
        before = locations;
        let is_own = region.holds(node) && region.flow.is_significant(node) && !instruction.is_move();
        if is_own || read.iter().any(|it| computed.contains(it)) {
            computed.extend(&written);
        } else {
            computed.retain(|it| !written.contains(it));
        }
    }
    Ok(best)
}

/// The address just after the instructions with which the inlined call `copy`, which begins at `entry`, spills its
/// parameters to their stack slots. Only spills before the first branch, call or store outside the stack frame count.
/// If there are none, it is `entry`.
fn address_after_spills(module: &Module, copy: &Die, entry: FileAddress) -> Result<FileAddress> {
    let Some(range) = copy.ranges()?.into_iter().find(|range| range.contains(&entry)) else { return Ok(entry) };
    let point = ProgramPoint::last(entry);
    let mut slots = Vec::new();
    for parameter in copy.parameters()?.into_iter().filter(Die::has_fixed_slot) {
        let size = parameter.target_definition()?.map_or(Ok(8), |type_| type_.size_of(0))?;
        if let Location::Memory(address) = parameter.location(point, &expression_context(module, copy, point)?)?
            && let Some((base, offset)) = address.as_register_offset()
        {
            slots.push((base, offset..offset.saturating_add_unsigned(size)));
        }
    }
    let mut after = entry;
    let mut touched = Vec::new();
    let mut finder = AccessFinder::new();
    for instruction in module.instructions(range).take_while(|it| !slots.is_empty() && it.is_straight()) {
        for MemoryAccess { base, offset, access } in finder.memory(&instruction) {
            if !matches!(base, Some(RSP | RBP)) && access != Access::Read {
                return Ok(after);
            }
            if slots.iter().any(|(register, offsets)| Some(*register) == base && offsets.contains(&offset)) {
                if access == Access::Write && touched.contains(&offset) || access == Access::ReadWrite {
                    return Ok(after);
                }
                touched.push(offset);
                if access == Access::Write {
                    after = instruction.end();
                }
            }
        }
    }
    Ok(after)
}

/// For each parameter of the inlined call `copy`, the address from which its DWARF location can be trusted. In an
/// unrolled loop, a parameter's location still gives the previous iteration's argument until the new one is computed.
/// `entries` are the first instructions of all the unrolled calls, and `entry` is that of the one to probe.
fn described_from(copy: &Die, region: &Region, entry: usize, entries: &[usize]) -> Result<Vec<FileAddress>> {
    let flow = region.flow;
    let previous = region.nodes.iter().rfind(|&&node| node < entry && flow.is_significant(node));
    let Some(&previous) = previous.filter(|_| entries.iter().any(|&other| other < entry)) else {
        return Ok(Vec::new());
    };
    let next = entries.iter().copied().filter(|&other| other > entry).min().unwrap_or(usize::MAX);
    let last = flow.block(entry).rfind(|&node| node < next && region.holds(node)).unwrap_or(entry);
    let mut starts = Vec::new();
    for parameter in copy.signature()?.parameters {
        let range = parameter.location_range(ProgramPoint::last(flow.address(entry)))?;
        let outdated = range.filter(|range| range.start <= flow.address(previous) && range.end <= flow.address(last));
        starts.push(outdated.map_or(FileAddress::ZERO, |range| range.end));
    }
    Ok(starts)
}

/// Marks as optimised out each of an inlined call's parameter `locations` that, at `address`, still describes the
/// previous call in an unrolled loop. `described_from` has the address from which each is valid.
fn forget_outdated<'a>(
    locations: impl Iterator<Item = &'a mut Location>,
    described_from: &[FileAddress],
    address: FileAddress,
) {
    for (location, _) in locations.zip(described_from).filter(|(_, from)| address < **from) {
        *location = Location::OptimisedOut;
    }
}

fn subject(copy: &Die) -> Result<String> {
    Ok(format!("an inlined call of `{}`", copy.source_name()?))
}

fn explain(copy: &Die, cause: Cause) -> Result<String> {
    let why = cause.explain(&subject(copy)?, &copy.outermost()?.source_name()?);
    Ok(format!("{why}; {}", copy.unit.language.how_to_stop_inlining()))
}
