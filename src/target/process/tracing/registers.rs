//! The general and vector registers of a stopped thread.

use std::mem::offset_of;

use nix::sys::ptrace;

use crate::base::address::Address;
use crate::target::arch::Registers;
use crate::target::arch::register::VECTOR_COUNT;
use crate::target::process::fault_injection::before_request;
use crate::target::process::{Errno, Pid};

/// The result of a system call that a signal has interrupted: `-EINTR`.
pub const INTERRUPTED: u64 = -libc::EINTR as u64;
/// The result `-ERESTARTNOHAND`, which makes the kernel restart the system call. If a signal handler runs first, the
/// kernel turns the result into `-EINTR`.
pub const RESTART_UNLESS_HANDLED: u64 = -514i64 as u64;

pub fn registers(tid: Pid) -> nix::Result<Registers> {
    before_request();
    ptrace::getregs(tid).map(Registers::from)
}

pub fn set_registers(tid: Pid, registers: &Registers) -> nix::Result<()> {
    before_request();
    ptrace::setregs(tid, (*registers).into())
}

/// Sets rip alone, which is cheaper than writing every register.
pub fn set_pc(tid: Pid, pc: Address) -> nix::Result<()> {
    before_request();
    ptrace::write_user(tid, offset_of!(libc::user_regs_struct, rip) as _, pc.get() as _)
}

/// Takes a stopped thread out of the system call that it is in, so that the kernel does not restart the call.
pub fn abandon_syscall(tid: Pid) -> nix::Result<()> {
    set_registers(tid, &registers(tid)?.without_syscall())
}

/// The registers that hold the six arguments of a system call, in order.
pub fn syscall_arguments(registers: &mut Registers) -> [&mut u64; 6] {
    let Registers { rdi, rsi, rdx, r10, r8, r9, .. } = registers;
    [rdi, rsi, rdx, r10, r8, r9]
}

/// The x87 and vector state of a thread, in XSAVE's standard layout. A processor without XSAVE has only the first 512
/// bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedState(Vec<u8>);

impl ExtendedState {
    /// The size of the part that every processor has: the x87 and SSE registers.
    pub const LEGACY_SIZE: usize = 512;
    const MAX_SIZE: usize = 1 << 15;
    /// The offset of the SSE control register, MXCSR.
    const MXCSR: usize = 24;
    /// The value of MXCSR that masks every floating-point exception.
    const DEFAULT_MXCSR: u32 = 0x1F80;
    /// The offset of xmm0.
    const XMM: usize = 160;
    /// The register set for which `PTRACE_GETREGSET` gives the XSAVE area. ptrace names each set by the type of its ELF
    /// note in a core file.
    const XSAVE_NOTE: usize = object::elf::NT_X86_XSTATE.0 as usize;
    const LEGACY_NOTE: usize = object::elf::NT_PRFPREG.0 as usize;

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }

    /// A copy of this state with the default MXCSR, which masks every floating-point exception. The JIT-compiled checks
    /// expect that when the tracer makes a thread call them.
    pub fn with_exceptions_masked(&self) -> ExtendedState {
        let mut masked = self.clone();
        masked.0[Self::MXCSR..][..4].copy_from_slice(&Self::DEFAULT_MXCSR.to_le_bytes());
        masked
    }

    /// The values of the vector registers, xmm0 to xmm15.
    pub fn vectors(&self) -> [u128; VECTOR_COUNT] {
        let (registers, _) = self.0[Self::XMM..].as_chunks();
        std::array::from_fn(|number| u128::from_le_bytes(registers[number]))
    }
}

/// Makes a `PTRACE_GETREGSET` or `PTRACE_SETREGSET` request on `bytes`, and returns the part of them that the kernel
/// used.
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
