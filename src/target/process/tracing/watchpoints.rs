//! Hardware watchpoints: the debug registers of a stopped thread.
//!
//! DR0 to DR3 each hold an address, and are called *slots* here. DR6 says which slots have fired. DR7 enables each
//! slot, and says what it watches:
//!
//! ```text
//!  31   28 27   24 23   20 19   18 17  16       6   4   2   0
//! +-------+-------+-------+-------+------+-...-+---+---+---+---+
//! | slot 3| slot 2| slot 1| length| kind |     | 3 | 2 | 1 | 0 |
//! +-------+-------+-------+--- slot 0 ---+-...-+--- enabled ---+
//! ```

use std::mem::offset_of;

use nix::sys::ptrace;

use crate::base::address::Address;
use crate::target::process::{Errno, Pid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Write,
    /// A read or a write. The processor cannot watch reads alone.
    Access,
}

/// What one debug register watches: 1, 2, 4 or 8 bytes, aligned to their length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub address: Address,
    pub length: u64,
    pub kind: WatchKind,
}

impl Watch {
    /// The fewest watches that cover exactly `length` bytes from `address`, or `None` if that takes more than four.
    pub fn covering(mut address: Address, length: u64, kind: WatchKind) -> Option<Vec<Watch>> {
        let end = address.checked_add(length)?;
        let mut watches = Vec::new();
        while address < end && watches.len() < 4 {
            let length =
                [8, 4, 2, 1].into_iter().find(|&size| address.get().is_multiple_of(size) && size <= end - address)?;
            watches.push(Watch { address, length, kind });
            address += length;
        }
        (address == end).then_some(watches)
    }

    /// The bits of DR7 that enable this hardware watchpoint, with its length and kind, in debug register number `slot`,
    /// from 0 to 3.
    fn control_bits(&self, slot: usize) -> nix::Result<u64> {
        let length = [1, 2, 8, 4].iter().position(|&length| length == self.length).ok_or(Errno::EINVAL)? as u64;
        let kind = match self.kind {
            WatchKind::Write => 0b01,
            WatchKind::Access => 0b11,
        };
        Ok(1 << (2 * slot) | (length << 2 | kind) << (16 + 4 * slot))
    }
}

const DEBUG_STATUS: usize = 6;
const DEBUG_CONTROL: usize = 7;

fn debug_register(number: usize) -> ptrace::AddressType {
    (offset_of!(libc::user, u_debugreg) + 8 * number) as _
}

/// Replaces all four hardware watchpoints of a thread with those in `slots`. A new thread starts with none, and a
/// detach does not clear them.
pub fn set_watches(tid: Pid, slots: &[Option<Watch>; 4]) -> nix::Result<()> {
    // The kernel checks the alignment of a new watchpoint address against the length that DR7 now has for that debug
    // register, so DR7 is cleared first.
    ptrace::write_user(tid, debug_register(DEBUG_CONTROL), 0)?;
    let mut control = 0;
    for (slot, watch) in slots.iter().enumerate() {
        if let Some(watch) = watch {
            control |= watch.control_bits(slot)?;
            ptrace::write_user(tid, debug_register(slot), watch.address.get() as _)?;
        }
    }
    ptrace::write_user(tid, debug_register(DEBUG_CONTROL), control as _)
}

/// Says which of the four hardware watchpoints have fired since the last call, as DR6 records, and clears that record.
pub fn take_watch_hits(tid: Pid) -> nix::Result<[bool; 4]> {
    let hits = watch_hits(tid)?;
    if hits.contains(&true) {
        ptrace::write_user(tid, debug_register(DEBUG_STATUS), 0)?;
    }
    Ok(hits)
}

/// Says which of the four hardware watchpoints have fired, as DR6 records, and leaves that record for
/// [`take_watch_hits`].
pub fn watch_hits(tid: Pid) -> nix::Result<[bool; 4]> {
    let status = ptrace::read_user(tid, debug_register(DEBUG_STATUS))?;
    Ok(std::array::from_fn(|slot| status >> slot & 1 != 0))
}
