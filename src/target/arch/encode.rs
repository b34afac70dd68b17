//! Encodes the few instructions that generated code needs and Cranelift cannot emit.

use anyhow::{Result, ensure};
use iced_x86::code_asm::{CodeAssembler, r12, r13, r14, r15, rax, rbp, rbx};
use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand};

use super::register::{CALLEE_SAVED, Register};

pub const NOP: u8 = 0x90;

/// An x86 instruction that the JIT needs but Cranelift cannot emit. The JIT has Cranelift compile a load as a
/// placeholder, and then overwrites that load's machine code with the real instruction.
#[derive(Clone, Copy, Debug)]
pub enum Replacement {
    /// `rdfsbase`, which reads the thread pointer. Cranelift cannot emit it, so it is patched over a placeholder: a
    /// word load with a 32-bit displacement.
    FsBase,
    /// `prefetcht0`. Cranelift cannot emit it, so it is patched over a placeholder: a one-byte load from the address to
    /// prefetch.
    Prefetch,
}

impl Replacement {
    /// Patches this instruction, which Cranelift cannot emit, over the placeholder load at the start of `code`. Any
    /// bytes of the load that are left over become `nop`s.
    pub fn replace(self, code: &mut [u8]) -> Result<()> {
        let load = Decoder::new(64, code, 0).decode();
        let wanted = match self {
            Replacement::FsBase => Instruction::with1(Code::Rdfsbase_r64, load.op0_register())?,
            Replacement::Prefetch => {
                let operand = MemoryOperand::with_base_index_scale_displ_size(
                    load.memory_base(),
                    load.memory_index(),
                    load.memory_index_scale(),
                    load.memory_displacement64().cast_signed(),
                    load.memory_displ_size(),
                );
                Instruction::with1(Code::Prefetcht0_m8, operand)?
            }
        };
        let mut encoder = Encoder::new(64);
        let length = encoder.encode(&wanted, 0)?;
        ensure!(length <= load.len(), "the compiled code has no room for {self:?}");
        code[..load.len()].fill(NOP);
        code[..length].copy_from_slice(&encoder.take_buffer());
        Ok(())
    }
}

/// Assembles a position-independent stub that stores the callee-saved registers in a probe's register save area, which
/// r15 points to, and then jumps to `destination` by way of rax. `offset_of` gives a register's offset in that area.
/// r15 itself is not stored, because the probe's trampoline saved it before overwriting it.
pub fn store_callee_saved_and_jump(offset_of: impl Fn(Register) -> i32, destination: u64) -> Result<Vec<u8>> {
    let mut code = CodeAssembler::new(64)?;
    for (register, number) in [rbx, rbp, r12, r13, r14].into_iter().zip(CALLEE_SAVED) {
        code.mov(r15 + offset_of(number), register)?;
    }
    code.mov(rax, destination)?;
    code.jmp(rax)?;
    Ok(code.assemble(0)?)
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand, Register};

    use super::{NOP, Replacement};

    /// An offset that needs a 32-bit displacement.
    const FAR_OFFSET: i64 = 0x100;

    fn registers() -> impl Iterator<Item = Register> {
        Register::values().filter(|register| register.is_gpr64())
    }

    /// Tests the patching of an instruction that Cranelift cannot emit. It encodes a placeholder `load` in its shortest
    /// form and overwrites it with `replacement`. Returns both instructions decoded: the load, and what it became.
    fn rewritten(replacement: Replacement, load: Code, register: Register, operand: MemoryOperand) -> [Instruction; 2] {
        let mut encoder = Encoder::new(64);
        encoder.encode(&Instruction::with2(load, register, operand).unwrap(), 0).unwrap();
        let mut code = encoder.take_buffer();
        let before = Decoder::new(64, &code, 0).decode();
        replacement.replace(&mut code).unwrap();
        let after = Decoder::new(64, &code, 0).decode();
        assert!(code[after.len()..].iter().all(|&byte| byte == NOP));
        [before, after]
    }

    #[test]
    fn replacements_fit_with_any_registers() {
        let operand = |it: Instruction| (it.memory_base(), it.memory_index(), it.memory_displacement64());
        for (register, base) in registers().flat_map(|register| registers().map(move |base| (register, base))) {
            let pointer = MemoryOperand::with_base_displ(base, FAR_OFFSET);
            let [_, read] = rewritten(Replacement::FsBase, Code::Mov_r64_rm64, register, pointer);
            assert_eq!((read.code(), read.op0_register()), (Code::Rdfsbase_r64, register));

            let indices = registers().filter(|&index| index != Register::RSP).chain([Register::None]);
            for (index, offset) in indices.flat_map(|index| [0, 64, -8, 4096].map(|offset| (index, offset))) {
                let byte =
                    MemoryOperand::with_base_index_scale_displ_size(base, index, 1, offset, (offset != 0).into());
                let [load, prefetch] =
                    rewritten(Replacement::Prefetch, Code::Movzx_r32_rm8, register.full_register32(), byte);
                assert_eq!((prefetch.code(), operand(prefetch)), (Code::Prefetcht0_m8, operand(load)));
            }
        }
    }

    #[test]
    fn a_prefetch_fits_in_place_of_a_load_with_no_displacement() {
        // From `movzx rax, byte [r8]` to `prefetcht0 [r8]`.
        let mut code = [0x49, 0x0F, 0xB6, 0x00];
        Replacement::Prefetch.replace(&mut code).unwrap();
        assert_eq!(code, [0x41, 0x0F, 0x18, 0x08]);
    }
}
