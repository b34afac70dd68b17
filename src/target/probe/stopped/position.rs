//! What each address in a trampoline means to the program.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Spill;
use crate::base::address::Address;

/// How the registers of a thread that is stopped inside a trampoline relate to those that the program would have
/// without the probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrampolinePosition {
    /// Every register but rip is as the program would have it at the address `original`. `hooks_done` says whether the
    /// probes at that address have run. If not, sending the thread to `original` is the same as letting it go on.
    At { original: Address, hooks_done: bool },
    /// The thread is in the middle of a trampoline's code that uses no register save area, such as the push and jump
    /// that imitate a call. If the instruction here can fault in place of one of the program's, `fault` has that
    /// original instruction's address, and the number to add to rsp to undo the push.
    Between { fault: Option<(Address, i64)> },
    /// The thread has pushed some registers on the program's stack.
    Spilled(Spill),
    /// The thread has just run the `cmpxchg` that tries to lock the fallback stack on which threads take turns to run
    /// checks. If the zero flag is set it has the lock, and r15 points to its register save area, as in `Framed`.
    /// Otherwise it has only pushed registers on the program's stack, as in `Spilled`.
    Claiming(Spill),
    /// r15 points to the thread's register save area. If the tracer sets the stop flag in that area, the thread will
    /// stop after the probe's checks. If the instruction here faults, the thread can go on at `on_fault`.
    Framed { on_fault: Option<Address> },
    /// The probe's checks have run, and rsp points to the register save area, from which the last registers have yet to
    /// be restored. `ThreadRegisters::leave_frame` does that for the thread, and takes it to `resume`.
    Leaving { resume: Address },
}

pub const BETWEEN: TrampolinePosition = TrampolinePosition::Between { fault: None };

/// For every address in one trampoline, the [`TrampolinePosition`] that says how the registers of a thread that is
/// stopped there relate to the program's own.
pub struct CodeMap {
    pub range: Range<Address>,
    /// For single addresses in the trampoline, how the registers of a thread that is stopped there relate to the
    /// program's own. An entry here takes precedence over the address ranges in `spans`.
    pub marks: BTreeMap<Address, TrampolinePosition>,
    /// For ranges of addresses in the trampoline, how the registers of a thread that is stopped there relate to the
    /// program's own. Each entry holds from its address up to that of the next one, except at the single addresses in
    /// `marks`.
    pub spans: BTreeMap<Address, TrampolinePosition>,
    /// For each address at which the trampoline starts to save the registers, the address at which it has found its
    /// save area and put rax, r15, rsp and the flags there.
    pub frame_entries: BTreeMap<Address, Address>,
}

impl CodeMap {
    pub fn position(&self, pc: Address) -> TrampolinePosition {
        let span = || self.spans.range(..=pc).next_back().map(|(_, position)| position);
        self.marks.get(&pc).or_else(span).copied().unwrap_or(BETWEEN)
    }
}
