//! Finds thread-local variables, which gdbstub does not.
//!
//! The program's own block is where the ABI puts it. For a library's, glibc publishes the layout of its `link_map` in
//! symbols meant for `libthread_db`, and the debugger looks those up for us.

use super::files::loaded_objects;
use super::wire::hex;
use crate::target::process::{Memory, Pid, loader, proc, thread};

/// Each names three 32-bit numbers, of which the last is a field's offset.
const DESCRIPTORS: [&str; 2] = ["_thread_db_link_map_l_tls_offset", "_thread_db_link_map_l_tls_modid"];
const DTV_ENTRY_SIZE: u64 = 16;

#[derive(Default)]
pub struct ThreadLocals {
    descriptors: [Option<u64>; 2],
}

impl ThreadLocals {
    /// Takes the value of one symbol, or the debugger's offer to look some up, and asks for the next.
    pub fn exchange_symbols(&mut self, value: Option<u64>, name: &str) -> String {
        let answered = DESCRIPTORS.iter().position(|descriptor| hex(descriptor) == name);
        if let Some(index) = answered {
            self.descriptors[index] = value;
        }
        let next = DESCRIPTORS.get(answered.map_or(0, |index| index + 1));
        next.map_or("OK".into(), |name| format!("qSymbol:{}", hex(name)))
    }

    /// Answers with the address of the variable at this offset in an object's block.
    pub fn locate(&self, tid: Pid, offset: u64, object: u64) -> String {
        let address = self.block(tid, object).and_then(|block| block.checked_add(offset));
        address.map_or("E01".into(), |address| format!("{address:x}"))
    }

    /// `None` if the thread has not allocated the block yet, or the C library does not say where it is.
    fn block(&self, tid: Pid, object: u64) -> Option<u64> {
        let (pointer, memory) = (thread::registers(tid).ok()?.fs_base, Memory::open(tid).ok()?);
        if object == 0 || loaded_objects(tid).ok()?.first()?.entry == object {
            return pointer.checked_sub(loader::program_tls_offset(&memory, &proc::auxv(tid).ok()?).ok()??);
        }
        let word = |base: u64, offset: u64| memory.read_u64(base.wrapping_add(offset)).ok();
        let [static_offset, module] = self.descriptors.map(|descriptor| word(object, word(descriptor?, 4)? >> 32));
        if static_offset? as i64 > 0 {
            return pointer.checked_sub(static_offset?);
        }
        let vector = word(pointer, 8)?;
        let length = word(vector, DTV_ENTRY_SIZE.wrapping_neg())?;
        let module = module.filter(|module| (1..=length).contains(module))?;
        word(vector, module.checked_mul(DTV_ENTRY_SIZE)?).filter(|&block| block as i64 > 0)
    }
}
