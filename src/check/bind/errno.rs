//! Where a thread's `errno` is. That differs between C libraries and their releases, so it is read from the code of
//! `__errno_location`, which a check cannot call.

use std::collections::HashMap;

use anyhow::Result;

use super::object::Storage;
use super::program::LoadedModule;
use crate::base::address::FileAddress;
use crate::engine::bound::Expr;
use crate::target::arch::register::INTEGER_RESULT;
use crate::target::arch::{self, AssignmentKind, EffectiveAddress, Operand, Register};
use crate::target::probe::frame;
use crate::target::symbols::Operator;

const MAX_INSTRUCTIONS: usize = 16;

/// The address of the `errno` that this module defines, if it does.
pub fn address(loaded: &LoadedModule) -> Result<Option<Expr>> {
    if let Some(function) = loaded.module.symbol("__errno_location") {
        return Ok(result_of(loaded, function.start));
    }
    // A static program that never mentions `errno` lacks `__errno_location`, but has glibc's thread-local variable.
    if loaded.module.symbol("__libc_errno").is_none() {
        return Ok(None);
    }
    let variable = loaded.module.undescribed().global("__libc_errno", None)?;
    match variable.map(|variable| Storage::of(&variable.location, loaded.bias)) {
        Some(Storage::Memory(address)) => Ok(Some(address)),
        _ => Ok(None),
    }
}

/// Symbolically executes the function at `entry`, and returns an expression for its result. `None` unless the function
/// only adds up constants, the thread pointer and words at fixed addresses.
fn result_of(loaded: &LoadedModule, entry: FileAddress) -> Option<Expr> {
    let mut registers = HashMap::new();
    for instruction in arch::decode(loaded.module.bytes(entry)?, entry).take(MAX_INSTRUCTIONS) {
        if instruction.is_return() {
            return registers.remove(&INTEGER_RESULT);
        }
        // Some distributions keep frame pointers in every function.
        if instruction.is_branch_marker() || instruction.is_nop() || instruction.maintains_frame_pointer() {
            continue;
        }
        let assignment = instruction.assignment().filter(|assignment| assignment.size == 8)?;
        let source = value_of(loaded, assignment.source, &registers)?;
        let value = match assignment.kind {
            AssignmentKind::Copy => source,
            AssignmentKind::Add => Expr::word(Operator::Add, source, registers.remove(&assignment.destination)?),
            AssignmentKind::Subtract => return None,
        };
        registers.insert(assignment.destination, value);
    }
    None
}

/// The value of `operand`, given the values of the `registers` that have been set so far.
fn value_of(loaded: &LoadedModule, operand: Operand, registers: &HashMap<Register, Expr>) -> Option<Expr> {
    match operand {
        Operand::Register(register) => registers.get(&register).cloned(),
        Operand::Constant(value) => Some(Expr::Integer(value.into())),
        Operand::ThreadPointer => Some(Expr::Frame(frame::THREAD_POINTER)),
        Operand::Load(EffectiveAddress::Relative(address)) => {
            Some(Expr::Load(Box::new(Expr::Integer(loaded.at(address).into())), 8))
        }
        Operand::Address(EffectiveAddress::Sum { base, index: None, displacement, .. }) => {
            Some(registers.get(&base?)?.clone().plus(displacement.cast_unsigned()))
        }
        Operand::Load(_) | Operand::Address(_) => None,
    }
}
