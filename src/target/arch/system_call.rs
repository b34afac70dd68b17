//! How a program makes a system call: the instructions, the registers, and the numbers.

use iced_x86::{Code, Mnemonic};

use super::register::{R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI, Register};
use super::{Assignment, AssignmentKind, Instruction, Operand};

/// The register whose low 32 bits select the system call.
pub const NUMBER: Register = RAX;
/// The registers of the arguments, in order. The kernel leaves them as they are.
pub const ARGUMENTS: [Register; 6] = [RDI, RSI, RDX, R10, R8, R9];
pub const RESULT: Register = RAX;
/// The register in which `syscall` leaves the address of the instruction that follows it.
pub const RETURN_ADDRESS: Register = RCX;
pub const CLOBBERED: [Register; 3] = [RAX, RCX, R11];

/// The bytes of `syscall`, and those of `int 0x80`.
pub const ENCODINGS: [[u8; 2]; 2] = [[0x0F, 0x05], [0xCD, 0x80]];

/// The number of the system call `name`.
pub fn number_of(name: &str) -> Option<u32> {
    name.parse::<syscalls::Sysno>().ok().map(|call| call.id() as u32)
}

/// Whether `code` ends by loading the number of `rt_sigreturn`, as the code to which a signal handler returns does
/// before its `syscall`.
pub fn ends_as_restorer(code: &[u8]) -> bool {
    code.ends_with(&[0x48, 0xC7, 0xC0, 15, 0, 0, 0]) || code.ends_with(&[0xB8, 15, 0, 0, 0])
}

impl Instruction {
    pub fn is_system_call(&self) -> bool {
        self.0.code() == Code::Syscall
    }

    /// Whether this is `int 0x80`, which makes a call of the 32-bit interface, with other numbers and registers.
    pub fn is_32_bit_system_call(&self) -> bool {
        self.0.code() == Code::Int_imm8 && self.0.immediate8() == 0x80
    }

    /// Whether a program could well have this instruction. About one in five that are decoded from random data is
    /// invalid, is for the kernel alone, or has had no use since 16-bit programs.
    pub fn is_plausible(&self) -> bool {
        use Mnemonic::{Enter, Hlt, Int, Int1, Iret, Iretd, Iretq, Retf, Xlatb};
        match self.0.mnemonic() {
            Hlt => true,
            Int => self.is_32_bit_system_call(),
            Enter | Int1 | Iret | Iretd | Iretq | Retf | Xlatb => false,
            // Two zero bytes decode to `add [rax], al`.
            _ if self.0.code() == Code::Add_rm8_r8 && self.0.len() == 2 && self.slot() == Some((RAX, 0)) => false,
            _ => !self.0.is_invalid() && !self.0.is_privileged(),
        }
    }

    /// If the instruction sets at least the low 32 bits of `register` to a constant or to another register, that value.
    pub fn value_given_to(&self, register: Register) -> Option<Operand> {
        let is_zeroing = self.0.mnemonic() == Mnemonic::Xor
            && self.0.op0_register() == self.0.op1_register()
            && self.0.op0_register().size() >= 4
            && super::register::general_from_iced(self.0.op0_register()) == Some(register);
        match self.assignment() {
            _ if is_zeroing => Some(Operand::Constant(0)),
            Some(Assignment {
                destination,
                kind: AssignmentKind::Copy,
                source: source @ (Operand::Constant(_) | Operand::Register(_)),
                ..
            }) if destination == register => Some(source),
            _ => None,
        }
    }
}
