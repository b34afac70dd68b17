//! Presents the target's registers to the `gdbstub` crate.

use gdbstub::arch::Arch;

use crate::target::process::RegisterFile;

impl gdbstub::arch::Registers for RegisterFile {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        self.program_counter().get()
    }

    fn gdb_serialize(&self, mut write_byte: impl FnMut(Option<u8>)) {
        for &byte in self.bytes() {
            write_byte(Some(byte));
        }
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        *self = RegisterFile::from_bytes(bytes);
        Ok(())
    }
}

pub enum Architecture {}

impl Arch for Architecture {
    type Usize = u64;
    type Registers = RegisterFile;
    type BreakpointKind = usize;
    type RegId = ();

    fn target_description_xml() -> Option<&'static str> {
        Some(RegisterFile::description())
    }
}
