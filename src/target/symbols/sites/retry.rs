//! Finds the jumps by which a function's helpers start it again.
//!
//! A function may hand a rare case to a helper, which removes the obstacle and jumps back to the entry, as glibc's
//! `free` does on a thread's first call. To the caller that is one call. Mutual recursion also compiles to such jumps,
//! so a jump counts as a *retry* only if all of this holds:
//!
//! - The helpers can be reached from nowhere else, so the jump is always made within a call of the function.
//! - The function has neither stored nor called anything before it jumps to them.
//! - The function has arguments, and gets the same ones again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::base::address::FileAddress;
use crate::target::arch::arguments::ArgumentState;
use crate::target::arch::{AccessFinder, ControlFlow, Instruction, Register, branches, register};
use crate::target::symbols::Convention;
use crate::target::symbols::module::{Module, RegisterUse};

/// The most functions that are searched for a chain of jumps that leaves a function and leads back to its first
/// instruction.
const MOST_FUNCTIONS: usize = 32;

/// A function on a cycle of jumps between functions, such as a helper that jumps back to restart its caller. It holds
/// the function's address range, and its direct jumps to other functions.
struct CycleMember {
    range: Range<FileAddress>,
    jumps: Vec<Instruction>,
}

/// Where `instruction` leads, if it is a conditional or unconditional jump to a fixed address.
fn jump_target(instruction: &Instruction) -> Option<FileAddress> {
    match instruction.control_flow() {
        ControlFlow::Jump | ControlFlow::ConditionalJump => instruction.target(),
        _ => None,
    }
}

/// The jumps by which helpers restart the function at `entry` with the same arguments, as glibc's `free` does on a
/// thread's first call. A probe must not count them as new calls. Each is given as the address range of the jump
/// instruction.
pub fn retries_of(module: &Module, entry: FileAddress) -> Vec<Range<FileAddress>> {
    let cycle = cycle_through(module, entry);
    let jumps = || cycle.values().flat_map(|member| &member.jumps);
    if jumps().all(|jump| jump.target() != Some(entry)) {
        return Vec::new();
    }
    let is_argument = |&register: &Register| {
        Convention::SystemV.passes_arguments_in(register) && module.use_of(register, entry) == RegisterUse::Read
    };
    let arguments: Vec<_> = (0..register::COUNT as Register).filter(is_argument).collect();
    let states = trace_arguments(module, entry, &cycle);
    let is_retry = |jump: &&Instruction| {
        jump.target() == Some(entry) && states.get(&jump.address()).is_some_and(|state| state.repeats_call(&arguments))
    };
    let retries: Vec<_> = jumps().filter(is_retry).map(|jump| jump.range()).collect();
    let known: BTreeSet<_> = jumps().map(Instruction::address).collect();
    let is_private = |helper: &CycleMember| !has_other_references(module, &helper.range, &known);
    if retries.is_empty() || cycle.values().filter(|member| member.range.start != entry).all(is_private) {
        retries
    } else {
        Vec::new()
    }
}

/// The functions on the chains of direct jumps that lead from the function at `entry` back to it, by their addresses.
fn cycle_through(module: &Module, entry: FileAddress) -> BTreeMap<FileAddress, CycleMember> {
    let mut reached = BTreeMap::new();
    let mut pending = vec![entry];
    while let Some(address) = pending.pop().filter(|_| reached.len() < MOST_FUNCTIONS) {
        let Some(range) = module.extent(address).map(|extent| extent.range) else { continue };
        reached.entry(range.start).or_insert_with(|| {
            let leaves = |it: &Instruction| jump_target(it).is_some_and(|target| !range.contains(&target));
            let jumps: Vec<_> = module.instructions(range.clone()).filter(leaves).collect();
            pending.extend(jumps.iter().filter_map(Instruction::target));
            CycleMember { range, jumps }
        });
    }
    let mut cycle = BTreeMap::from_iter(reached.remove_entry(&entry));
    loop {
        let leads_back = |jump: &Instruction| jump.target().and_then(|target| member_at(&cycle, target)).is_some();
        let found: Vec<_> = reached.extract_if(.., |_, member| member.jumps.iter().any(leads_back)).collect();
        if found.is_empty() {
            return cycle;
        }
        cycle.extend(found);
    }
}

/// Runs a data-flow analysis that follows the arguments of the function at `entry` through `cycle`, the functions whose
/// jumps lead back to it. Returns, by address, the state before each instruction that can be reached without passing
/// `entry` again.
fn trace_arguments(
    module: &Module,
    entry: FileAddress,
    cycle: &BTreeMap<FileAddress, CycleMember>,
) -> BTreeMap<FileAddress, ArgumentState> {
    let mut states = BTreeMap::from([(entry, ArgumentState::at_entry())]);
    let mut pending = vec![entry];
    let mut finder = AccessFinder::new();
    while let Some(address) = pending.pop() {
        let Some((member, instruction)) = member_at(cycle, address).zip(module.instruction_at(address)) else {
            continue;
        };
        let mut state = states[&address].clone();
        state.execute(&instruction, member.range.start == entry, &mut finder);
        let goes_on = matches!(
            instruction.control_flow(),
            ControlFlow::Next | ControlFlow::ConditionalJump | ControlFlow::Call | ControlFlow::IndirectCall
        );
        let next = Some(instruction.end()).filter(|next| goes_on && member.range.contains(next));
        let target = jump_target(&instruction);
        for successor in next.into_iter().chain(target).filter(|&successor| successor != entry) {
            let met = states.get(&successor).map_or_else(|| state.clone(), |known| known.meet(&state));
            if states.insert(successor, met.clone()) != Some(met) {
                pending.push(successor);
            }
        }
    }
    states
}

/// Whether any code or data may refer to the start of `function`, other than its own branches and those at the `known`
/// addresses.
fn has_other_references(module: &Module, function: &Range<FileAddress>, known: &BTreeSet<FileAddress>) -> bool {
    let target = function.start;
    let is_fixed = module.span().start != FileAddress::ZERO;

    let refers = |instruction: Instruction| {
        let is_branch = instruction.target() == Some(target);
        let is_known = known.contains(&instruction.address()) || function.contains(&instruction.address());
        is_branch && !is_known || branches::has_address_operand(&instruction, target, is_fixed)
    };
    // Decoding all the code would be slow, so a function is decoded only if some of its bytes could encode the target's
    // address, or a branch displacement to it.
    let in_code = |section: &Range<FileAddress>| {
        branches::possible_references(module.bytes_in(section), section.start, target, is_fixed)
            .any(|address| module.extent(address).is_some_and(|extent| module.instructions(extent.range).any(refers)))
    };
    // Search the loaded segments for the function's address, as eight bytes. That finds function pointers, relocations
    // and entries of the dynamic symbol table alike.
    let in_data =
        |range: &Range<FileAddress>| memchr::memmem::find(module.bytes_in(range), &target.to_le_bytes()).is_some();
    module.elf.segments.iter().any(|segment| in_data(&segment.addresses)) || module.elf.code().iter().any(in_code)
}

fn member_at(cycle: &BTreeMap<FileAddress, CycleMember>, address: FileAddress) -> Option<&CycleMember> {
    cycle.range(..=address).next_back().map(|(_, member)| member).filter(|member| member.range.contains(&address))
}
