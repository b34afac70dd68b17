//! Describes the first instruction of a function.
//!
//! DWARF is written for a debugger that stops after the prologue: it names frame slots that are not yet filled, and
//! never says where a result is. The calling convention says both, but optimisers change it for functions whose callers
//! they all know. GCC then renames the function; LLVM leaves no sign. So the convention is used unless there is reason
//! to doubt it, and a doubtful one only where the machine code bears it out.

mod results;

use std::ops::Range;

use anyhow::Result;

use self::results::{is_result_used, is_ruled_out};
use super::describe::{bare_site, describe_scope, expression_context};
use super::go::DICTIONARY;
use super::retry::retries_of;
use crate::base::address::FileAddress;
use crate::target::arch::Instruction;
use crate::target::arch::arguments::{EntryValue, spills};
use crate::target::arch::register::{RAX, RBP, RSP};
use crate::target::symbols::abi::{Passing, go_results_in_doubt, passings};
use crate::target::symbols::dwarf::{Die, Language, ProgramPoint, Signature};
use crate::target::symbols::module::{Module, RegisterUse};
use crate::target::symbols::names::{SymbolRole, role_of};
use crate::target::symbols::{Convention, Location, Object, Site, SiteKind, Term};

/// How far a function can be trusted to follow its calling convention.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Standard,
    /// The function is local to its module and LLVM optimised it, so a parameter or the result may have been dropped.
    /// GCC renames a function when it does that, but LLVM does not.
    Doubtful,
    /// The function's parameters are known not to be where the calling convention puts them, as in a clone such as
    /// `f.isra.0`.
    Changed,
}

/// Whether a location from DWARF can be right before the prologue has run, because it uses only what the caller passed.
fn holds_at_entry(location: &Location, convention: Convention) -> bool {
    let in_callers_frame = |term: &Term| match term.as_register_offset() {
        // At a function's entry, a stack slot above the return address holds an argument. That is not certain in Go,
        // whose callers also reserve slots there, still empty, for spilling the register arguments.
        Some((RSP, offset)) => offset >= 8 && convention == Convention::SystemV,
        _ => true,
    };
    *location != Location::OptimisedOut
        && location.registers().into_iter().all(|register| register == RSP || convention.passes_arguments_in(register))
        && location
            .terms()
            .into_iter()
            .all(|term| in_callers_frame(if let Term::Load(address, _) = term { address } else { term }))
}

/// Whether `parameter` is a `float` of a C function without a prototype. It is then passed as a `double`, of which
/// DWARF says nothing.
fn is_promoted_float(function: &Die, parameter: &Die) -> Result<bool> {
    if !function.origin()?.unit.is_plain_c || function.inherited_flag(gimli::DW_AT_prototyped)? {
        return Ok(false);
    }
    let Some(type_) = parameter.target_definition()? else { return Ok(false) };
    Ok(type_.encoding() == Some(gimli::DW_ATE_float) && type_.size_of(0)? == 4)
}

/// Describes the first instruction of the function at `address` as a place to probe, with the locations of its
/// parameters and result. `declared` is a DWARF entry to describe it by, for code such as a thunk that has none of its
/// own.
pub fn entry_site(module: &Module, address: FileAddress, declared: Option<&Die>) -> Result<Site> {
    let symbols = || module.table().functions_at(address);
    let go = module.go_function(address);
    let role =
        symbols().map(|symbol| role_of(symbol.name())).min().filter(|_| go.is_none()).unwrap_or(SymbolRole::Whole);
    let own = module.function_starting_at(address)?;
    let mut site = bare_site(module, address, SiteKind::Entry);
    site.loops_from = own_ranges(module, address, own.as_ref())?;
    // A helper that jumps back to the function's entry may only be retrying the same call, as in glibc's `free`, and
    // must not count as a new call. Such retries are looked for only in what seems to be a library function: one that
    // is exported or has no debug information. In other code, the jump is a tail call that the user wrote.
    if go.is_none() && (own.is_none() || symbols().any(|symbol| module.exports(symbol.name()))) {
        site.loops_from.extend(retries_of(module, address));
    }
    let is_clone = matches!(role, SymbolRole::Specialised | SymbolRole::Reshaped);

    match declared.or(own.as_ref()) {
        Some(function) if function.is_fully_described()? => {
            describe_scope(module, &mut site, function, ProgramPoint::first(address))?;
            let is_local = symbols().all(|symbol| symbol.local);
            let from_llvm = !function.unit.is_from_gcc() && go.is_none();
            let trust = match function.inherited_number(gimli::DW_AT_calling_convention)? {
                _ if is_clone => Trust::Changed,
                Some(convention) if convention != u64::from(gimli::DW_CC_normal.0) => Trust::Changed,
                _ if from_llvm && is_local && function.is_optimised()? => Trust::Doubtful,
                _ => Trust::Standard,
            };
            let may_lose_result = trust != Trust::Standard && role != SymbolRole::Specialised;
            locate_values(module, &mut site, function, trust, may_lose_result)?;
            site.prologue_end = own.map(|function| prologue_end(&function, address)).transpose()?.flatten();
        }
        _ if is_clone || go.is_some_and(|function| function.is_assembly()) => {
            site = site.with_lost_parameters();
            if role != SymbolRole::Specialised && (go.is_some() || !is_result_used(module, address, RAX)?) {
                site.results = vec![(String::new(), Object { location: Location::OptimisedOut, type_id: None })];
            }
        }
        _ => {}
    }
    Ok(site)
}

/// The address ranges from which a jump to the function's `entry` is a loop, and must not be counted as a call. They
/// are the function's own code, including its `.cold` parts, less the tail calls that it makes to itself.
pub fn own_ranges(module: &Module, entry: FileAddress, function: Option<&Die>) -> Result<Vec<Range<FileAddress>>> {
    let Some(function) = function else { return Ok(ranges_by_symbol(module, entry)) };
    // An unoptimised function that starts with a push cannot loop to its entry, or it would push again in each
    // iteration. So any jump to the entry is a call.
    let first = module.instructions(entry..FileAddress::MAX).find(|it| !it.is_branch_marker());
    if first.is_some_and(|first| first.is_push()) && !function.is_optimised()? {
        return Ok(Vec::new());
    }
    let mut ranges = function.ranges()?;
    let calls = function.tail_calls()?;
    if calls.is_empty() {
        return Ok(ranges);
    }
    let branches = ranges.iter().flat_map(|range| module.instructions(range.clone()));
    let back: Vec<_> = branches.filter(|branch| branch.target() == Some(entry)).collect();
    for call in calls {
        let start = call.address(gimli::DW_AT_call_pc)?;
        let end = call.address(gimli::DW_AT_call_return_pc)?.or(call.address(gimli::DW_AT_low_pc)?);
        for jump in back.iter().filter(|jump| start == Some(jump.address()) || end == Some(jump.end())) {
            let around = |range: Range<FileAddress>| {
                [range.start..range.end.min(jump.address()), range.start.max(jump.end())..range.end]
            };
            ranges = ranges.into_iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        }
    }
    Ok(ranges)
}

/// The code of the function at `entry` and of its `.cold` parts, for a function that DWARF does not describe.
fn ranges_by_symbol(module: &Module, entry: FileAddress) -> Vec<Range<FileAddress>> {
    let mut ranges = Vec::from_iter(module.extent(entry).map(|extent| extent.range));
    for symbol in module.table().functions_at(entry) {
        let name = format!("{}.cold", symbol.name());
        let cold = module.table().named(&name).map(|cold| cold.range());
        let new: Vec<_> = cold.filter(|range| !ranges.contains(range)).collect();
        ranges.extend(new);
    }
    ranges
}

fn is_from_llvm(function: &Die) -> bool {
    !function.unit.is_from_gcc() && function.unit.language != Language::Go
}

/// Whether the callers of `function` may pass garbage for a parameter that it does not use, as they may in code that
/// LLVM optimised.
fn drops_unused(function: &Die) -> Result<bool> {
    Ok(is_from_llvm(function) && function.is_optimised()?)
}

/// Vets the locations that DWARF gives for the parameters at `site`, a function's first instruction. It discards those
/// that cannot hold before the prologue, and compares the others with the calling convention's, `expected`. Returns
/// `trust`, the confidence that the function follows the convention, lowered if they disagree.
fn check_stated_locations(
    module: &Module,
    site: &mut Site,
    function: &Die,
    parameters: &[Die],
    expected: &[Location],
    mut trust: Trust,
) -> Result<Trust> {
    let is_traced = function.unit.language == Language::Rust && !drops_unused(function)?;
    for (((_, object), parameter), expected) in site.parameters.iter_mut().zip(parameters).zip(expected) {
        // LLVM's DWARF gives offsets from rsp as they are after the prologue, so they are wrong at the function's first
        // instruction.
        let is_premature = is_from_llvm(function) && object.location.registers().contains(&RSP);
        if is_premature || !holds_at_entry(&object.location, site.convention) {
            object.location = Location::OptimisedOut;
        }
        if is_traced && let Some(traced) = traced_location(module, function, parameter, site.address)? {
            if *expected != Location::OptimisedOut && traced.registers() != expected.registers() {
                trust = Trust::Changed;
            }
            object.location = traced;
        }
        let stated = object.location.registers();
        let conventional = expected.registers();
        let is_dropped = trust == Trust::Doubtful && !conventional.is_empty() && !parameter.has(gimli::DW_AT_location);
        if is_dropped || !conventional.is_empty() && stated.iter().any(|it| !conventional.contains(it)) {
            trust = Trust::Changed;
        }
    }
    Ok(trust)
}

/// Works out where the parameters are at `site`, the first instruction of `function`, and where its result will be.
/// DWARF's locations are corrected from the calling convention, as far as `trust` says that the function follows it.
/// `may_lose_result` says that the optimiser may have dropped the result.
fn locate_values(module: &Module, site: &mut Site, function: &Die, trust: Trust, may_lose_result: bool) -> Result<()> {
    let Signature { parameters, results } = function.signature()?;
    let (mut passing, rivals) = passings(function, &parameters, &results)?;
    let drops_unused = drops_unused(function)?;
    let mut trust = check_stated_locations(module, site, function, &parameters, &passing.parameters, trust)?;
    let rivals = Vec::from_iter(rivals.iter().filter(|rival| !is_ruled_out(module, site, &passing, rival)));
    let is_shifted = |rival: &&Passing| rival.has_result_pointer() != passing.has_result_pointer();
    if rivals.iter().any(is_shifted) {
        trust = Trust::Changed;
    }
    // Go's DWARF omits blank parameters and the dictionary of a generic function. The size of the argument area in
    // Go's own table shows whether any are missing.
    if let Some(go) = module.go_function(site.address)
        && let area = go.argument_area().map(|it| it.next_multiple_of(8))
        && area != Some(passing.argument_area)
    {
        trust = Trust::Changed;
        let lacks_dictionary = go.takes_dictionary() && site.parameters.iter().all(|(name, _)| name != DICTIONARY);
        passing.results = go_results_in_doubt(&parameters, &results, area.filter(|_| lacks_dictionary))?;
    }
    let expected = std::mem::take(&mut passing.parameters);
    for (((_, object), parameter), expected) in site.parameters.iter_mut().zip(&parameters).zip(expected) {
        let is_located = parameter.has(gimli::DW_AT_location);
        let is_on_stack = is_located && drops_unused && expected.registers().contains(&RSP);
        let slot_is_filled = is_on_stack && is_passed_in_slot(module, function, parameter, site.address, &expected)?;
        let is_used = |least| {
            let is_used = |register| {
                if register == RSP { slot_is_filled } else { module.use_of(register, site.address) >= least }
            };
            !object.location.is_complete() && expected.registers().into_iter().all(is_used)
        };
        let follows_convention = match trust {
            _ if expected == Location::OptimisedOut => false,
            // In code that LLVM optimised, callers may pass garbage for a parameter, or a part of one, that the callee
            // does not use. So the calling convention's location is trusted only if the callee's code seems to use it.
            Trust::Standard if drops_unused => {
                is_used(if is_located { RegisterUse::ReachesCall } else { RegisterUse::Read })
            }
            Trust::Standard => true,
            Trust::Doubtful => is_used(RegisterUse::Read),
            Trust::Changed => false,
        };
        if is_promoted_float(function, parameter)? {
            object.location = Location::OptimisedOut;
        } else if follows_convention {
            object.location = expected;
        } else if trust == Trust::Changed
            && function.unit.language == Language::C
            && let Some(traced) = traced_location(module, function, parameter, site.address)?
        {
            object.location = traced;
        }
    }
    if rivals.is_empty() { results::locate(module, site, function, passing, may_lose_result) } else { Ok(()) }
}

/// Whether the callers of `function`, which LLVM optimised, really store `parameter` in `slot`, the stack slot that the
/// calling convention gives it. They need not if the function never reads the value passed, and only assigns to the
/// parameter.
fn is_passed_in_slot(
    module: &Module,
    function: &Die,
    parameter: &Die,
    entry: FileAddress,
    slot: &Location,
) -> Result<bool> {
    let Some((_, start)) = slot.terms().first().and_then(|address| address.as_register_offset()) else {
        return Ok(false);
    };
    if parameter.location_range(ProgramPoint::first(entry))?.is_some() {
        return Ok(true);
    }
    let size = parameter.target_definition()?.map_or(Ok(8), |type_| type_.size_of(0))?;
    let refers_to_slot = |instruction: Instruction| {
        let (base, displacement) =
            instruction.base_and_displacement().filter(|(base, _)| matches!(*base, RSP | RBP))?;
        let (register, to_frame) = module.frame_rules(instruction.address())?.cfa.as_register_offset()?;
        // Convert the operand's displacement to an offset from the stack pointer at the function's entry, which is 8
        // bytes (the return address) below the canonical frame address.
        let offset = displacement.wrapping_sub(to_frame).wrapping_add(8);
        Some(register == base && (start..start.saturating_add_unsigned(size)).contains(&offset))
    };
    let mut instructions = function.ranges()?.into_iter().flat_map(|range| module.instructions(range));
    Ok(instructions.any(|instruction| refers_to_slot(instruction) == Some(true)))
}

/// Finds which registers hold `parameter` at the function's `entry`, by seeing which ones an unoptimised prologue
/// spills to the parameter's stack slot. This settles what Rust's unspecified calling convention leaves open, and
/// reveals an `extern "C"` or `ms_abi` function.
fn traced_location(module: &Module, function: &Die, parameter: &Die, entry: FileAddress) -> Result<Option<Location>> {
    let (Some(end), Some(type_)) = (prologue_end(function, entry)?, parameter.target_definition()?) else {
        return Ok(None);
    };
    let point = ProgramPoint::last(end);
    let Location::Memory(slot) = parameter.location(point, &expression_context(module, function, point)?)? else {
        return Ok(None);
    };
    let Some((base, start)) = slot.as_register_offset() else { return Ok(None) };
    let mut pieces = Vec::new();
    let mut filled = start;
    let end = start.saturating_add_unsigned(type_.size_of(0)?);
    let spills = spills(module.instructions(entry..FileAddress::MAX));
    for (&(_, offset), &EntryValue { register, size }) in spills.range((base, start)..(base, end)) {
        if filled < offset {
            pieces.push((offset.abs_diff(filled), Location::OptimisedOut));
        }
        pieces.push((size, Location::in_register(register)));
        filled = offset.saturating_add_unsigned(size);
    }
    let is_passed = |register| Convention::SystemV.passes_arguments_in(register);
    let location =
        if pieces.len() > 1 { Some(Location::Pieces(pieces)) } else { pieces.pop().map(|(_, location)| location) };
    Ok(location.filter(|location| filled == end && location.registers().into_iter().all(is_passed)))
}

/// The end of the prologue of `function`, where GDB would put a breakpoint on it. `None` if it is optimised.
pub fn prologue_end(function: &Die, entry: FileAddress) -> Result<Option<FileAddress>> {
    let Some(range) = function.ranges()?.into_iter().find(|range| range.start == entry) else { return Ok(None) };
    if function.is_optimised()? {
        return Ok(None);
    }
    let rows = function.info.rows_within(function.unit, &range)?;
    let marked = rows.iter().find(|row| row.ends_prologue);
    Ok(marked.or(rows.iter().find(|row| row.address > entry && row.is_statement)).map(|row| row.address))
}
