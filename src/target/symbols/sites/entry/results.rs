//! Locates a function's results, which DWARF never does.
//!
//! The calling convention says where they are, but three things can make it wrong. An optimiser drops a result, or half
//! of one, that no caller uses. Go's DWARF omits parameters, which moves the results on the stack. And Rust's DWARF
//! does not say what is `extern "C"` or `#[repr(C)]`. In each case the machine code must bear the convention out.

use anyhow::Result;

use crate::base::address::FileAddress;
use crate::target::arch::register::{RAX, SYSTEM_V_FLOAT_RESULTS, SYSTEM_V_RESULTS, XMM0};
use crate::target::arch::results::left_for_caller;
use crate::target::arch::{ControlFlow, Instruction, Register};
use crate::target::symbols::abi::{Passing, passings};
use crate::target::symbols::dwarf::{Die, Language};
use crate::target::symbols::module::{Module, RegisterUse};
use crate::target::symbols::{Convention, Location, Site};

/// The most calls in a row through which a result is followed, as each function returns what the next one did.
const MOST_CALLS: usize = 4;

/// Whether the code of the function at `site` rules out `rival`, a way of passing its values other than the `usual`
/// one. The parameters of `site` must still have the locations that the debug information or the prologue gives them.
pub fn is_ruled_out(module: &Module, site: &Site, usual: &Passing, rival: &Passing) -> bool {
    let [usual_result, rival_result] = [usual, rival].map(Passing::result_registers);
    if usual_result == rival_result && usual.has_result_pointer() == rival.has_result_pointer() {
        return true;
    }
    let mut parameters = site.parameters.iter().zip(usual.parameters.iter().zip(&rival.parameters));
    let has_usual_parameter = parameters.any(|((_, stated), (usual, rival))| {
        let [stated, usual, rival] = [&stated.location, usual, rival].map(Location::registers);
        stated == usual && !usual.is_empty() && !rival.is_empty() && usual != rival
    });
    let pointer = result_pointer().registers();
    let is_passed = |location: &Location| *location == Location::OptimisedOut || uses_any(location, &pointer);
    let reads_result_pointer = usual.has_result_pointer()
        && !rival.has_result_pointer()
        && !rival.parameters.iter().any(is_passed)
        && pointer.iter().all(|&register| module.use_of(register, site.address) == RegisterUse::Read);
    let is_telling = |register: &&Register| !rival_result.contains(register) && !usual.has_result_pointer();
    has_usual_parameter
        || reads_result_pointer
        || usual_result.iter().filter(is_telling).any(|&register| is_returned(module, site.address, register))
}

/// Where a function that returns its result in memory gets the address for it.
fn result_pointer() -> Location {
    Convention::SystemV.integer_argument(0)
}

fn uses_any(location: &Location, registers: &[Register]) -> bool {
    location.registers().iter().any(|register| registers.contains(register))
}

/// Gives the results of `site`, the first instruction of `function`, the locations in `passing` if the code agrees with
/// them. `may_lose_result` says that the optimiser may have dropped a result.
pub fn locate(module: &Module, site: &mut Site, function: &Die, passing: Passing, may_lose_result: bool) -> Result<()> {
    let entry = site.address;
    let registers = passing.result_registers();
    let is_rust = function.unit.language == Language::Rust;
    if is_rust && function.target_definition()?.is_some_and(|type_| type_.is_record()) {
        let is_unexpected = |register: &Register| !registers.contains(register);
        if left_by(module, entry, MOST_CALLS).iter().any(is_unexpected) {
            return Ok(());
        }
    }
    if is_rust && may_lose_result && passing.has_result_pointer() {
        // LLVM spares a function that only its own module calls from handing the address back.
        let pointer = result_pointer();
        if !site.parameters.iter().any(|(_, parameter)| uses_any(&parameter.location, &pointer.registers())) {
            site.result_pointer = Some(pointer);
        }
        return Ok(());
    }
    let is_kept = match registers[..] {
        _ if !may_lose_result => true,
        [_, _] if is_rust => is_pair_kept(module, entry, &registers, MOST_CALLS)?,
        [only] if is_rust && left_by(module, entry, 0).contains(&only) => true,
        _ => registers.iter().try_fold(true, |all, &it| anyhow::Ok(all && is_result_used(module, entry, it)?))?,
    };
    if is_kept {
        for ((_, result), location) in site.results.iter_mut().zip(passing.results) {
            result.location = location;
        }
    }
    Ok(())
}

/// The registers in which the function at `entry` leaves a value that is of no use except to its caller. Tail calls are
/// followed to the given `depth`.
fn left_by(module: &Module, entry: FileAddress, depth: usize) -> Vec<Register> {
    let Some(extent) = module.extent(entry) else { return Vec::new() };
    let code = Vec::from_iter(module.instructions(extent.range.clone()));
    let mut left = left_for_caller(&code);
    left.retain(|register| SYSTEM_V_RESULTS.contains(register) || SYSTEM_V_FLOAT_RESULTS.contains(register));
    if let (true, Some(depth)) = (left.is_empty(), depth.checked_sub(1)) {
        let mut targets =
            code.iter().filter(|it| it.control_flow() == ControlFlow::Jump).filter_map(Instruction::target);
        left.extend(
            targets.find(|target| !extent.range.contains(target)).into_iter().flat_map(|it| left_by(module, it, depth)),
        );
    }
    left
}

/// Whether the function at `entry` is seen to return something in `register`, by its own code or by a caller's.
fn is_returned(module: &Module, entry: FileAddress, register: Register) -> bool {
    let reads = |call: Instruction| {
        call.control_flow() == ControlFlow::Call && module.use_of(register, call.end()) == RegisterUse::Read
    };
    left_by(module, entry, MOST_CALLS).contains(&register) || module.callers(entry).any(reads)
}

/// Whether the Rust function at `entry` still returns both halves of a pair in `registers`. If LLVM drops one half, it
/// returns the other in the first register of its kind, so one half alone cannot be read.
fn is_pair_kept(module: &Module, entry: FileAddress, registers: &[Register], depth: usize) -> Result<bool> {
    let is_first = |register: &&Register| [RAX, XMM0].contains(register);
    let telling = if registers.iter().all(|it| is_first(&it)) { registers } else { &registers[1..] };
    let is_local = module.table().functions_at(entry).all(|symbol| symbol.local);
    let callers = Vec::from_iter(module.callers(entry));
    if !is_local || callers.is_empty() || telling.iter().all(|&register| is_returned(module, entry, register)) {
        return Ok(true);
    }
    let Some(depth) = depth.checked_sub(1) else { return Ok(false) };
    for call in callers {
        let is_untouched = |&register: &Register| module.use_of(register, call.end()) == RegisterUse::ReachesReturn;
        let is_passed_on = call.control_flow() != ControlFlow::Call || registers.iter().all(is_untouched);
        if is_passed_on
            && declared_registers(module, call.address())? == registers
            && let Some(caller) = module.extent(call.address())
            && is_pair_kept(module, caller.range.start, registers, depth)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the function at `entry` must really leave a result in `register`: some caller uses it, or no caller is
/// known. Compilers drop a result only if they know all the callers, and none of them wants it.
pub fn is_result_used(module: &Module, entry: FileAddress, register: Register) -> Result<bool> {
    let mut is_called = false;
    for call in module.callers(entry) {
        is_called = true;
        // A caller that makes a tail call does not read the callee's result, but returns it to its own caller.
        let is_tail_call = call.control_flow() != ControlFlow::Call;
        let register_use = if is_tail_call { RegisterUse::ReachesReturn } else { module.use_of(register, call.end()) };
        let is_used = match register_use {
            RegisterUse::Read => true,
            RegisterUse::ReachesReturn => declared_registers(module, call.address())?.contains(&register),
            // The caller leaves the result in its register until its next call. A floating-point result may be an
            // argument of that call, since xmm0 holds both results and first arguments. An integer result would have
            // had to be moved out of rax.
            RegisterUse::ReachesCall => register >= XMM0,
            RegisterUse::Ignored => false,
        };
        if is_used {
            return Ok(true);
        }
    }
    Ok(!is_called)
}

/// The registers in which the function around `address` is declared to return its result.
fn declared_registers(module: &Module, address: FileAddress) -> Result<Vec<Register>> {
    let Some(function) = module.debug_info()?.map(|info| info.function_at(address)).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let (usual, _) = passings(&function, &[], &function.signature()?.results)?;
    Ok(usual.result_registers())
}
