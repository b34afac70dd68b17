//! The registers and the memory that an instruction reads and writes.

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as IcedRegister};

use super::Instruction;
use super::register::{RBP, RSP, Register, from_iced};
use crate::base::address::FileAddress;

/// How an instruction uses a register or some memory. A conditional access is one that may not happen, as in `cmov`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    ConditionalRead,
    Write,
    ConditionalWrite,
    ReadWrite,
    ReadConditionalWrite,
    /// The instruction computes the address and does not touch the memory, as `lea` does.
    None,
}

impl Access {
    pub(super) fn from_iced(access: OpAccess) -> Access {
        match access {
            OpAccess::Read => Access::Read,
            OpAccess::CondRead => Access::ConditionalRead,
            OpAccess::Write => Access::Write,
            OpAccess::CondWrite => Access::ConditionalWrite,
            OpAccess::ReadWrite => Access::ReadWrite,
            OpAccess::ReadCondWrite => Access::ReadConditionalWrite,
            OpAccess::None | OpAccess::NoMemAccess => Access::None,
        }
    }

    pub fn may_write(self) -> bool {
        !matches!(self, Access::Read | Access::ConditionalRead | Access::None)
    }
}

/// One access to memory, at `offset` from the register `base`. An index register is not reported.
pub struct MemoryAccess {
    pub base: Option<Register>,
    pub offset: i64,
    pub access: Access,
}

/// Lists the registers and memory that instructions access, including implicit operands such as the stack for `push`.
/// It owns two buffers, so reuse one finder for many instructions.
pub struct AccessFinder(InstructionInfoFactory);

impl AccessFinder {
    pub fn new() -> AccessFinder {
        AccessFinder(InstructionInfoFactory::new())
    }

    /// The general and vector registers that `instruction` uses. A register may be listed twice.
    pub fn registers(&mut self, instruction: &Instruction) -> impl Iterator<Item = (Register, Access)> {
        let used = self.0.info(&instruction.0).used_registers().iter();
        used.filter_map(|used| Some((from_iced(used.register())?, Access::from_iced(used.access()))))
    }

    /// The accesses that `instruction` makes to memory.
    pub fn memory(&mut self, instruction: &Instruction) -> impl Iterator<Item = MemoryAccess> {
        self.0.info(&instruction.0).used_memory().iter().map(|used| MemoryAccess {
            base: from_iced(used.base()),
            offset: used.displacement() as i64,
            access: Access::from_iced(used.access()),
        })
    }
}

impl Default for AccessFinder {
    fn default() -> AccessFinder {
        AccessFinder::new()
    }
}

/// The address that a memory operand names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectiveAddress {
    /// An address that is encoded relative to rip, and so moves with the code.
    Relative(FileAddress),
    /// The sum `base + index * scale + displacement`.
    Sum { base: Option<Register>, index: Option<Register>, scale: u32, displacement: i64 },
}

/// The source operand of a `mov`, `lea`, `add` or `sub` into a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Constant(u64),
    /// The contents of the memory at this address.
    Load(EffectiveAddress),
    /// The address itself, as `lea` computes it.
    Address(EffectiveAddress),
    /// The word at `fs:0`. The ABI has it hold the thread pointer.
    ThreadPointer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AssignmentKind {
    Copy,
    Add,
    Subtract,
}

/// An instruction of the form `destination = source`, `destination += source` or `destination -= source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub destination: Register,
    /// The size of the operands in bytes, 4 or 8. An assignment of 4 bytes clears the register's upper half.
    pub size: u8,
    pub kind: AssignmentKind,
    pub source: Operand,
}

impl Instruction {
    /// The address that the memory operand names, if that is encoded relative to rip.
    pub fn relative_address(&self) -> Option<FileAddress> {
        self.0.is_ip_rel_memory_operand().then(|| FileAddress::new(self.0.ip_rel_memory_address()))
    }

    /// The address that a `lea` relative to rip loads, which is how code takes the address of a global.
    pub fn taken_address(&self) -> Option<FileAddress> {
        self.relative_address().filter(|_| self.0.mnemonic() == Mnemonic::Lea)
    }

    /// The address of the global that a `mov` relative to rip reads or writes.
    pub fn accessed_address(&self) -> Option<FileAddress> {
        self.relative_address().filter(|_| self.is_move())
    }

    /// The base register and the displacement of the memory operand, whether or not it also has an index.
    pub fn base_and_displacement(&self) -> Option<(Register, i64)> {
        Some((from_iced(self.0.memory_base())?, self.0.memory_displacement64() as i64))
    }

    /// The base register and the displacement of a memory operand that has no index register, such as the stack slot
    /// `[rsp + 8]`.
    pub(super) fn slot(&self) -> Option<(Register, i64)> {
        self.base_and_displacement().filter(|_| self.0.memory_index() == IcedRegister::None)
    }

    /// The offset from the stack pointer of the address that this instruction puts in another register, if it does. With
    /// `is_frame_pointer_reserved`, setting rbp does not count.
    pub fn taken_slot(&self, is_frame_pointer_reserved: bool) -> Option<i64> {
        let Assignment { destination, source, .. } = self.assignment()?;
        match source {
            _ if destination == RSP || destination == RBP && is_frame_pointer_reserved => None,
            Operand::Register(RSP) => Some(0),
            Operand::Address(EffectiveAddress::Sum { base: Some(RSP), displacement, .. }) => Some(displacement),
            _ => None,
        }
    }

    /// The factor by which a `lea` multiplies its index. Zero for any other instruction.
    pub fn address_scale(&self) -> u32 {
        if self.0.mnemonic() == Mnemonic::Lea { self.0.memory_index_scale() } else { 0 }
    }

    /// The address of the first operand, which is the destination, if that is in memory.
    pub fn destination_address(&self) -> Option<EffectiveAddress> {
        if self.0.op0_kind() == OpKind::Memory { self.effective_address() } else { None }
    }

    /// The instruction as an assignment, if it is a `mov`, `lea`, `add` or `sub` into a 32-bit or 64-bit register.
    pub fn assignment(&self) -> Option<Assignment> {
        let destination = self.0.op0_register();
        if !destination.is_gpr32() && !destination.is_gpr64() {
            return None;
        }
        let (kind, source) = match self.0.mnemonic() {
            Mnemonic::Mov => (AssignmentKind::Copy, self.source()?),
            Mnemonic::Lea => (AssignmentKind::Copy, Operand::Address(self.effective_address()?)),
            Mnemonic::Add => (AssignmentKind::Add, self.source()?),
            Mnemonic::Sub => (AssignmentKind::Subtract, self.source()?),
            _ => return None,
        };
        Some(Assignment { destination: from_iced(destination)?, size: destination.size() as u8, kind, source })
    }

    /// The instruction's second operand, which in Intel syntax is its source: `[rdi]` in `mov rax, [rdi]`.
    fn source(&self) -> Option<Operand> {
        match self.0.op1_kind() {
            OpKind::Register => from_iced(self.0.op1_register()).map(Operand::Register),
            OpKind::Memory if self.reads_thread_pointer() => Some(Operand::ThreadPointer),
            OpKind::Memory => self.effective_address().map(Operand::Load),
            _ => self.0.try_immediate(1).ok().map(Operand::Constant),
        }
    }

    fn reads_thread_pointer(&self) -> bool {
        self.0.segment_prefix() == IcedRegister::FS
            && self.0.memory_base() == IcedRegister::None
            && self.0.memory_index() == IcedRegister::None
            && self.0.memory_displacement64() == 0
    }

    /// The address of the memory operand. `None` if a segment prefix adds a base to it that is not known here.
    fn effective_address(&self) -> Option<EffectiveAddress> {
        if self.0.has_segment_prefix() {
            return None;
        }
        Some(match self.relative_address() {
            Some(address) => EffectiveAddress::Relative(address),
            None => EffectiveAddress::Sum {
                base: from_iced(self.0.memory_base()),
                index: from_iced(self.0.memory_index()),
                scale: self.0.memory_index_scale(),
                displacement: self.0.memory_displacement64() as i64,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::arch::decode;
    use crate::target::arch::register::{RAX, RDI, RSI};

    #[test]
    fn moves_and_sums_are_assignments() {
        let assignment = |code: &[u8]| decode(code, FileAddress::new(0x1000)).next().unwrap().assignment();
        let to_rax = |size, kind, source| Some(Assignment { destination: RAX, size, kind, source });

        // mov rax, [rip + 9]
        let global = Operand::Load(EffectiveAddress::Relative(FileAddress::new(0x1010)));
        assert_eq!(assignment(&[0x48, 0x8b, 0x05, 9, 0, 0, 0]), to_rax(8, AssignmentKind::Copy, global));
        // add rax, fs:[0]
        let add = [0x64, 0x48, 0x03, 0x04, 0x25, 0, 0, 0, 0];
        assert_eq!(assignment(&add), to_rax(8, AssignmentKind::Add, Operand::ThreadPointer));
        // lea eax, [rdi + rsi * 4 - 1]
        let sum = EffectiveAddress::Sum { base: Some(RDI), index: Some(RSI), scale: 4, displacement: -1 };
        assert_eq!(assignment(&[0x8d, 0x44, 0xb7, 0xff]), to_rax(4, AssignmentKind::Copy, Operand::Address(sum)));
        // mov al, 1
        assert_eq!(assignment(&[0xb0, 1]), None);
    }
}
