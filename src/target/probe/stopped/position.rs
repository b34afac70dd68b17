//! What each address in a trampoline means to the program.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Spill;
use crate::base::address::Address;

/// The state of a thread whose pc is at some address in a trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrampolinePosition {
    /// Every register but rip is as the program would have it at the address `original`. Unless `hooks_done`, the hooks
    /// there have yet to run, so sending the thread to `original` is the same as letting it go on.
    At { original: Address, hooks_done: bool },
    /// The thread is between two `At` positions, and has no frame. If the instruction here can fault on behalf of one
    /// of the program's, `fault` has that one's address, and the number to add to rsp to undo the partial work.
    Between { fault: Option<(Address, i64)> },
    /// The thread has pushed some registers on the program's stack.
    Spilled(Spill),
    /// The thread has just tried to lock the shared side stack. If the zero flag is set it has succeeded, and is as at
    /// `Framed`. Otherwise it is as at `Spilled`.
    Claiming(Spill),
    /// r15 points to a frame, and the thread will heed a request to stop that is put in that frame. If the instruction
    /// here faults, the thread can go on at `on_fault`.
    Framed { on_fault: Option<Address> },
    /// rsp points to a frame whose steps have run. [`ThreadRegisters::leave_frame`](super::ThreadRegisters::leave_frame) takes
    /// the thread to `resume`.
    Leaving { resume: Address },
}

pub const BETWEEN: TrampolinePosition = TrampolinePosition::Between { fault: None };

/// The [`TrampolinePosition`] of every address in one trampoline.
pub struct CodeMap {
    pub range: Range<Address>,
    /// The positions of single instructions, which take precedence over `spans`.
    pub marks: BTreeMap<Address, TrampolinePosition>,
    /// The positions of the other instructions. Each holds from its address up to that of the next entry.
    pub spans: BTreeMap<Address, TrampolinePosition>,
    /// For the start of each save of the registers, the address at which the thread has got its frame.
    pub frame_entries: BTreeMap<Address, Address>,
}

impl CodeMap {
    pub fn position(&self, pc: Address) -> TrampolinePosition {
        let span = || self.spans.range(..=pc).next_back().map(|(_, position)| position);
        self.marks.get(&pc).or_else(span).copied().unwrap_or(BETWEEN)
    }
}
