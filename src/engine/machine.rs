//! [`Machine`]: how the engine reaches the address space in which its generated code runs.

use std::sync::atomic::AtomicU64;

use anyhow::Result;

use super::layout::field::Field;

/// The address space in which generated code runs: the target's, or our own.
pub trait Machine {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Fresh zeroed memory.
    fn map(&self, size: u64, executable: bool) -> Result<u64>;
    /// Our own view of the shared memory.
    fn shared(&self) -> &[AtomicU64];

    /// Returns once every store that another thread made before the call can be seen.
    fn fence_threads(&self) {}

    fn shared_word(&self, field: Field) -> &AtomicU64 {
        &self.shared()[field.offset as usize / 8]
    }

    fn read_field(&self, base: u64, field: Field) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(base.wrapping_add_signed(field.offset.into()), &mut bytes[..field.bytes.into()])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// A copy of the `size` bytes at `address`.
    fn read_bytes(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    fn write_words(&self, address: u64, words: &[u64]) -> Result<()> {
        self.write(address, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }
}

/// A mapping of this size holds so many instances that a walk of the page tables would come with each.
pub const WORTH_HUGE_PAGES: u64 = 8 << 20;
