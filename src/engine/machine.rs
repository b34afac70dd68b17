//! [`Machine`]: how the engine reaches the address space in which its generated code runs.

use std::sync::atomic::AtomicU64;

use anyhow::Result;

use super::layout::field::Field;

/// The address space in which generated code runs: the target's, or our own.
pub trait Machine {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Maps `size` bytes of zeroed private memory, and returns their address.
    fn map(&self, size: u64, executable: bool) -> Result<u64>;
    /// The words of the shared memory, as they are mapped in the tracer.
    fn shared(&self) -> &[AtomicU64];

    /// Returns once every store that a thread of the target made before this call is visible to all others.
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

/// The size from which a mapping should use huge pages. It holds so many instances that, with small pages, nearly every
/// access to one would miss the TLB.
pub const WORTH_HUGE_PAGES: u64 = 8 << 20;
