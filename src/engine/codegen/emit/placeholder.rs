//! Instructions that Cranelift does not know. It compiles a marked load in their place, which is then rewritten.

use anyhow::Result;
use cranelift_codegen::ir::TrapCode;

use crate::target::arch::encode::Replacement;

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
        match self {
            Placeholder::FsBase => Replacement::FsBase.replace(code),
            Placeholder::Prefetch => Replacement::Prefetch.replace(code),
        }
    }
}
