//! Finds thread-local variables, which `gdbstub` does not do.
//!
//! Each loaded object has a *block* of such variables in each thread. The program's own block is where the ABI puts it.
//! A library's is either at a fixed distance below the thread pointer, or listed in the thread's *dynamic thread
//! vector* (DTV). The library's `link_map` says which. glibc publishes the layout of that structure in symbols meant
//! for `libthread_db`, and the debugger looks those up for the stub.
//!
//! ```text
//! thread pointer + 8:  the address of the DTV
//! DTV - 16:            the number of entries
//! DTV + 16 * module:   the address of that module's block
//! ```

use super::files::loaded_objects;
use crate::base::address::Address;
use crate::live::gdb::protocol::hex;
use crate::target::process::{Memory, Pid, loader, proc, thread};

/// The glibc symbols that describe two fields of a `link_map`: the distance of the module's TLS block below the thread
/// pointer, and the module's index in the dynamic thread vector (DTV). Each symbol is three 32-bit numbers, of which
/// the last is the field's offset.
const DESCRIPTORS: [&str; 2] = ["_thread_db_link_map_l_tls_offset", "_thread_db_link_map_l_tls_modid"];
const DTV_ENTRY_SIZE: u64 = 16;

#[derive(Default)]
pub struct ThreadLocals {
    /// The addresses of the glibc symbols in `DESCRIPTORS`, which say where a `link_map` has its TLS fields. Each is
    /// `None` until the debugger has looked it up for us.
    descriptors: [Option<u64>; 2],
}

impl ThreadLocals {
    /// Answers a `qSymbol` packet, in which GDB gives the address (`value`) of the symbol `name`. We ask in turn for
    /// the glibc symbols that say where thread-local storage is, so the reply requests the next one, or is `OK` after
    /// the last.
    pub fn exchange_symbols(&mut self, value: Option<u64>, name: &str) -> String {
        let answered = DESCRIPTORS.iter().position(|descriptor| hex(descriptor) == name);
        if let Some(index) = answered {
            self.descriptors[index] = value;
        }
        let next = DESCRIPTORS.get(answered.map_or(0, |index| index + 1));
        next.map_or("OK".into(), |name| format!("qSymbol:{}", hex(name)))
    }

    /// Answers a `qGetTLSAddr` packet with the address of the thread-local variable at `offset` in a TLS block of the
    /// thread `tid`. `object` is the address of the `link_map` of the executable or library that defines the variable.
    pub fn locate(&self, tid: Pid, offset: u64, object: u64) -> String {
        let address = self.block(tid, object).and_then(|block| block.checked_add(offset));
        address.map_or("E01".into(), |address| format!("{address:x}"))
    }

    /// The address of the thread `tid`'s TLS block for the module whose `link_map` is at `object`. Returns `None` if
    /// the thread has not allocated the block yet, or if the C library does not say where it is.
    fn block(&self, tid: Pid, object: u64) -> Option<u64> {
        let pointer = thread::registers(tid).ok()?.thread_pointer().get();
        let memory = Memory::open(tid).ok()?;
        if object == 0 || loaded_objects(tid).ok()?.first()?.entry.get() == object {
            return pointer.checked_sub(loader::program_tls_offset(&memory, &proc::auxv(tid).ok()?).ok()??);
        }
        let word = |base: u64, offset: u64| memory.read_u64(Address::new(base) + offset).ok();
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
