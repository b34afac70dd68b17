//! Instructions that Cranelift does not know. It compiles a marked load in their place, which is then rewritten.

use anyhow::{Result, ensure};
use cranelift_codegen::ir::TrapCode;
use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand};

const NOP: u8 = 0x90;

#[derive(Clone, Copy, Debug)]
pub enum Placeholder {
    /// `rdfsbase`, for a load of a word with a 32-bit displacement.
    FsBase = 2,
    /// `prefetcht0`, for a load of a byte.
    Prefetch,
}

impl Placeholder {
    pub const ALL: [Placeholder; 2] = [Placeholder::FsBase, Placeholder::Prefetch];

    pub fn mark(self) -> TrapCode {
        TrapCode::unwrap_user(self as u8)
    }

    /// Rewrites the load that `code` starts with.
    pub fn replace(self, code: &mut [u8]) -> Result<()> {
        let load = Decoder::new(64, code, 0).decode();
        let mut encoder = Encoder::new(64);
        let wanted = match self {
            Placeholder::FsBase => Instruction::with1(Code::Rdfsbase_r64, load.op0_register())?,
            Placeholder::Prefetch => {
                let scale = load.memory_index_scale();
                let offset = load.memory_displacement64().cast_signed();
                let place = MemoryOperand::with_base_index_scale_displ_size(
                    load.memory_base(),
                    load.memory_index(),
                    scale,
                    offset,
                    load.memory_displ_size(),
                );
                Instruction::with1(Code::Prefetcht0_m8, place)?
            }
        };
        let length = encoder.encode(&wanted, 0)?;
        ensure!(length <= load.len(), "the compiled code has no room for {self:?}");
        code[..load.len()].fill(NOP);
        code[..length].copy_from_slice(&encoder.take_buffer());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand, Register};

    use super::{NOP, Placeholder};
    use crate::target::probe::frame::THREAD_POINTER;

    fn registers() -> impl Iterator<Item = Register> {
        Register::values().filter(|register| register.is_gpr64())
    }

    /// The load in its shortest form, and what it is rewritten to.
    fn rewritten(placeholder: Placeholder, load: Code, register: Register, place: MemoryOperand) -> [Instruction; 2] {
        let mut encoder = Encoder::new(64);
        encoder.encode(&Instruction::with2(load, register, place).unwrap(), 0).unwrap();
        let mut code = encoder.take_buffer();
        let before = Decoder::new(64, &code, 0).decode();
        placeholder.replace(&mut code).unwrap();
        let after = Decoder::new(64, &code, 0).decode();
        assert!(code[after.len()..].iter().all(|&byte| byte == NOP));
        [before, after]
    }

    #[test]
    fn placeholders_fit_with_any_registers() {
        let place = |it: Instruction| (it.memory_base(), it.memory_index(), it.memory_displacement64());
        for (register, base) in registers().flat_map(|register| registers().map(move |base| (register, base))) {
            let pointer = MemoryOperand::with_base_displ(base, THREAD_POINTER.into());
            let [_, read] = rewritten(Placeholder::FsBase, Code::Mov_r64_rm64, register, pointer);
            assert_eq!((read.code(), read.op0_register()), (Code::Rdfsbase_r64, register));

            let indices = registers().filter(|&index| index != Register::RSP).chain([Register::None]);
            for (index, offset) in indices.flat_map(|index| [0, 64, -8, 4096].map(|offset| (index, offset))) {
                let byte =
                    MemoryOperand::with_base_index_scale_displ_size(base, index, 1, offset, (offset != 0).into());
                let [load, prefetch] =
                    rewritten(Placeholder::Prefetch, Code::Movzx_r32_rm8, register.full_register32(), byte);
                assert_eq!((prefetch.code(), place(prefetch)), (Code::Prefetcht0_m8, place(load)));
            }
        }
    }

    #[test]
    fn a_prefetch_fits_in_place_of_a_load_with_no_displacement() {
        // From `movzx rax, byte [r8]` to `prefetcht0 [r8]`.
        let mut code = [0x49, 0x0F, 0xB6, 0x00];
        Placeholder::Prefetch.replace(&mut code).unwrap();
        assert_eq!(code, [0x41, 0x0F, 0x18, 0x08]);
    }
}
