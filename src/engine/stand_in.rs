//! Instructions that Cranelift does not know. It compiles a marked load in their place, which is then rewritten.

use anyhow::{Result, ensure};
use cranelift_codegen::ir::TrapCode;
use iced_x86::{Code, Decoder, Encoder, Instruction, MemoryOperand};

const NOP: u8 = 0x90;

#[derive(Clone, Copy, Debug)]
pub enum StandIn {
    /// `rdfsbase`, for a load of a word with a 32-bit displacement.
    FsBase = 2,
    /// `prefetcht0`, for a load of a byte.
    Prefetch,
}

impl StandIn {
    pub const ALL: [StandIn; 2] = [StandIn::FsBase, StandIn::Prefetch];

    pub fn mark(self) -> TrapCode {
        TrapCode::unwrap_user(self as u8)
    }

    /// Rewrites the load that `code` starts with.
    pub fn replace(self, code: &mut [u8]) -> Result<()> {
        let (load, mut encoder) = (Decoder::new(64, code, 0).decode(), Encoder::new(64));
        let wanted = match self {
            StandIn::FsBase => Instruction::with1(Code::Rdfsbase_r64, load.op0_register())?,
            StandIn::Prefetch => {
                let (scale, offset) = (load.memory_index_scale(), load.memory_displacement64().cast_signed());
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
    use super::StandIn;

    #[test]
    fn a_prefetch_fits_in_place_of_a_load_with_no_displacement() {
        // From `movzx rax, byte [r8]` to `prefetcht0 [r8]`.
        let mut code = [0x49, 0x0F, 0xB6, 0x00];
        StandIn::Prefetch.replace(&mut code).unwrap();
        assert_eq!(code, [0x41, 0x0F, 0x18, 0x08]);
    }
}
