//! Instructions that Cranelift does not know. It compiles a load with a special trap code as a placeholder, and that
//! load is then overwritten in the machine code.

use anyhow::Result;
use cranelift_codegen::ir::TrapCode;

use crate::target::arch::encode::Replacement;

/// An x86 instruction that Cranelift cannot emit. A dummy load is compiled in its place, and overwritten afterwards.
/// The discriminant is the trap code by which that load is found.
#[derive(Clone, Copy, Debug)]
pub enum Placeholder {
    /// `rdfsbase`, which Cranelift cannot emit. It is patched in over a dummy load of a word with a 32-bit
    /// displacement.
    FsBase = 2,
    /// `prefetcht0`, which Cranelift cannot emit. It is patched in over a dummy load of a byte.
    Prefetch,
}

impl Placeholder {
    pub const ALL: [Placeholder; 2] = [Placeholder::FsBase, Placeholder::Prefetch];

    pub fn mark(self) -> TrapCode {
        TrapCode::unwrap_user(self as u8)
    }

    /// Overwrites the dummy load at the start of `code` with the x86 instruction that it stands for, which Cranelift
    /// cannot emit.
    pub fn replace(self, code: &mut [u8]) -> Result<()> {
        match self {
            Placeholder::FsBase => Replacement::FsBase.replace(code),
            Placeholder::Prefetch => Replacement::Prefetch.replace(code),
        }
    }
}
