//! The general, vector and debug registers of a stopped thread.

use std::mem::offset_of;

use nix::sys::ptrace;

use super::fault_injection::before_request;
use super::{Errno, Pid};

pub type Registers = libc::user_regs_struct;

/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;
/// In `orig_rax`: the thread is in no system call, so the kernel restarts none.
pub const NO_SYSCALL: u64 = u64::MAX;
/// A call's result when a signal interrupted it.
pub(super) const INTERRUPTED: u64 = -libc::EINTR as u64;
/// `ERESTARTNOHAND`: the kernel restarts the call, unless a handler runs first, which turns this into `EINTR`.
pub(super) const RESTART_UNLESS_HANDLED: u64 = -514i64 as u64;

pub fn registers(tid: Pid) -> nix::Result<Registers> {
    before_request();
    ptrace::getregs(tid)
}

pub fn set_registers(tid: Pid, registers: &Registers) -> nix::Result<()> {
    before_request();
    ptrace::setregs(tid, *registers)
}

/// Cheaper than writing every register.
pub fn set_pc(tid: Pid, pc: u64) -> nix::Result<()> {
    before_request();
    ptrace::write_user(tid, offset_of!(Registers, rip) as _, pc as _)
}

fn dwarf_slots(registers: &mut Registers) -> [&mut u64; 17] {
    let Registers { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, .. } = registers;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
}

/// The general registers by their DWARF numbers, with the pc last.
pub fn dwarf_order(registers: &Registers) -> [u64; 17] {
    dwarf_slots(&mut { *registers }).map(|slot| *slot)
}

pub fn set_dwarf_order(registers: &mut Registers, values: &[u64; 17]) {
    dwarf_slots(registers).into_iter().zip(values).for_each(|(slot, value)| *slot = *value);
}

/// The registers as a core file has them.
pub(super) fn kernel_order(registers: &Registers) -> [u64; 27] {
    // SAFETY: the structure is just these words.
    unsafe { std::mem::transmute(*registers) }
}

pub(super) fn syscall_arguments(registers: &mut Registers) -> [&mut u64; 6] {
    let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = registers;
    [rdi, rsi, rdx, r10, r8, r9]
}

/// The x87 and vector state in XSAVE's standard layout. Without XSAVE, only its first 512 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedState(Vec<u8>);

impl ExtendedState {
    const LEGACY_SIZE: usize = 512;
    const MAX_SIZE: usize = 1 << 15;
    const XMM: usize = 160;
    const XSAVE_NOTE: usize = 0x202;
    const LEGACY_NOTE: usize = libc::NT_PRFPREG as usize;

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// xmm0 to xmm15.
    pub fn xmm(&self) -> [u128; 16] {
        let (registers, _) = self.0[Self::XMM..].as_chunks();
        std::array::from_fn(|number| u128::from_le_bytes(registers[number]))
    }
}

fn transfer_set(request: libc::c_uint, tid: Pid, note: usize, mut bytes: Vec<u8>) -> nix::Result<Vec<u8>> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel stays within `buffer`, which describes `bytes`.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), note, &raw mut buffer) })?;
    bytes.truncate(buffer.iov_len);
    Ok(bytes)
}

pub fn extended_state(tid: Pid) -> nix::Result<ExtendedState> {
    let read = |note| transfer_set(libc::PTRACE_GETREGSET, tid, note, vec![0; ExtendedState::MAX_SIZE]);
    read(ExtendedState::XSAVE_NOTE).or_else(|_| read(ExtendedState::LEGACY_NOTE)).map(ExtendedState)
}

pub fn set_extended_state(tid: Pid, state: &ExtendedState) -> nix::Result<()> {
    let has_xsave = state.0.len() > ExtendedState::LEGACY_SIZE;
    let note = if has_xsave { ExtendedState::XSAVE_NOTE } else { ExtendedState::LEGACY_NOTE };
    transfer_set(libc::PTRACE_SETREGSET, tid, note, state.0.clone()).map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Write,
    /// A read or a write. The processor cannot watch reads alone.
    Access,
}

/// What one debug register watches: 1, 2, 4 or 8 bytes, aligned to their length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub address: u64,
    pub length: u64,
    pub kind: WatchKind,
}

impl Watch {
    /// The fewest watches that cover exactly this range, or `None` if the four registers are too few.
    pub fn covering(mut address: u64, length: u64, kind: WatchKind) -> Option<Vec<Watch>> {
        let end = address.checked_add(length)?;
        let mut watches = Vec::new();
        while address < end && watches.len() < 4 {
            let length =
                [8, 4, 2, 1].into_iter().find(|&size| address.is_multiple_of(size) && size <= end - address)?;
            watches.push(Watch { address, length, kind });
            address += length;
        }
        (address == end).then_some(watches)
    }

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

/// Replaces the thread's watches. New threads start with none, and a detach does not clear them.
pub fn set_watches(tid: Pid, slots: &[Option<Watch>; 4]) -> nix::Result<()> {
    // The kernel checks each address against the length that is in force.
    ptrace::write_user(tid, debug_register(DEBUG_CONTROL), 0)?;
    let mut control = 0;
    for (slot, watch) in slots.iter().enumerate() {
        if let Some(watch) = watch {
            control |= watch.control_bits(slot)?;
            ptrace::write_user(tid, debug_register(slot), watch.address as _)?;
        }
    }
    ptrace::write_user(tid, debug_register(DEBUG_CONTROL), control as _)
}

/// Which slots have fired since the last call.
pub fn take_watch_hits(tid: Pid) -> nix::Result<[bool; 4]> {
    let hits = watch_hits(tid)?;
    if hits.contains(&true) {
        ptrace::write_user(tid, debug_register(DEBUG_STATUS), 0)?;
    }
    Ok(hits)
}

/// What [`take_watch_hits`] would say, which stays to be taken.
pub fn watch_hits(tid: Pid) -> nix::Result<[bool; 4]> {
    let status = ptrace::read_user(tid, debug_register(DEBUG_STATUS))?;
    Ok(std::array::from_fn(|slot| status >> slot & 1 != 0))
}
