//! Where a thread's `errno` is. That differs between C libraries and their releases, so it is read from the code of
//! `__errno_location`, which a check cannot call.

use std::collections::HashMap;

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::object::Storage;
use super::program::Loaded;
use crate::engine::bound::Expr;
use crate::target::probe::frame;
use crate::target::symbols::Operator;

const MAX_INSTRUCTIONS: usize = 16;

/// The address of the `errno` that this module defines, if it does.
pub fn address(loaded: &Loaded) -> Result<Option<Expr>> {
    if let Some(function) = loaded.module.symbol("__errno_location") {
        return Ok(result_of(loaded, function.start));
    }
    // A static program that never mentions `errno` lacks that function, but has glibc's thread-local variable.
    if loaded.module.symbol("__libc_errno").is_none() {
        return Ok(None);
    }
    let variable = loaded.module.undescribed().global("__libc_errno", None)?;
    match variable.map(|variable| Storage::of(&variable.place, loaded.bias)) {
        Some(Storage::Memory(address)) => Ok(Some(address)),
        _ => Ok(None),
    }
}

/// What a function returns, if it only adds up constants, the thread pointer and words at fixed addresses.
fn result_of(loaded: &Loaded, entry: u64) -> Option<Expr> {
    let decoder = Decoder::with_ip(64, loaded.module.bytes(entry)?, loaded.at(entry), DecoderOptions::NONE);
    let mut registers = HashMap::new();
    for instruction in decoder.into_iter().take(MAX_INSTRUCTIONS) {
        let target = instruction.op0_register();
        let value = match instruction.mnemonic() {
            Mnemonic::Ret => return registers.remove(&Register::RAX),
            Mnemonic::Endbr64 | Mnemonic::Nop => continue,
            // Some distributions keep frame pointers in every function.
            Mnemonic::Push | Mnemonic::Pop | Mnemonic::Mov if target == Register::RBP => continue,
            _ if !target.is_gpr64() => return None,
            Mnemonic::Mov => source(&instruction, &registers)?,
            Mnemonic::Add => Expr::word(Operator::Add, source(&instruction, &registers)?, registers.remove(&target)?),
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                registers.get(&instruction.memory_base())?.clone().plus(instruction.memory_displacement64())
            }
            _ => return None,
        };
        registers.insert(target, value);
    }
    None
}

/// The value of an instruction's second operand.
fn source(instruction: &Instruction, registers: &HashMap<Register, Expr>) -> Option<Expr> {
    match instruction.op1_kind() {
        OpKind::Register => registers.get(&instruction.op1_register()).cloned(),
        OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
            Some(Expr::Load(Box::new(Expr::Integer(instruction.ip_rel_memory_address().into())), 8))
        }
        OpKind::Memory => {
            // The ABI has the thread pointer point to itself.
            let is_thread_pointer = instruction.segment_prefix() == Register::FS
                && instruction.memory_base() == Register::None
                && instruction.memory_index() == Register::None
                && instruction.memory_displacement64() == 0;
            is_thread_pointer.then_some(Expr::Frame(frame::THREAD_POINTER))
        }
        _ => instruction.try_immediate(1).ok().map(|value| Expr::Integer(value.into())),
    }
}
