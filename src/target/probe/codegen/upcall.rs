//! The stub through which a step makes an upcall: a call of the tracer.
//!
//! The stub uses `int3`. When the kernel forces that SIGTRAP on a thread that blocks or ignores it, it unblocks the
//! signal and resets its action. So the stub unblocks it first, and afterwards puts back what the program had.
//!
//! The stub's stack frame:
//!
//! ```text
//! rsp + 0   ACTION          the program's action for SIGTRAP: 32 bytes, of which the first 8 are the handler
//! rsp + 32  MASK            the program's signal mask
//! rsp + 40  ONLY_TRAP       a signal mask with just SIGTRAP
//! rsp + 48  THIRD_ARGUMENT  rdx, while system calls use that register
//! rsp + 56                  the return address
//! ```

use iced_x86::BlockEncoderOptions;
use iced_x86::code_asm::*;

use super::STOP_CALL;

const SIGNAL_SET_SIZE: i32 = 8;
const TRAP_BIT: i32 = 1 << (libc::SIGTRAP - 1);

const ACTION: i32 = 0;
const MASK: i32 = 32;
const ONLY_TRAP: i32 = 40;
const THIRD_ARGUMENT: i32 = 48;
const FRAME_SIZE: i32 = 56;

/// A position-independent stub through which generated code in the traced process calls the tracer, by executing
/// `int3`, and the offsets of its labels. It changes only rax, rcx, rdx, rsi, rdi, r8 to r11 and the flags.
#[derive(Clone, Debug)]
pub struct UpcallStub {
    /// The machine code. It starts with a function of three arguments that traps to the tracer, and returns what the
    /// tracer puts in rax, or 0 if the tracer is dead.
    pub code: Vec<u8>,
    /// The offset in `code` of the `int3` that hands control to the tracer. At that trap, the call's arguments are in
    /// rdi, rsi and rdx.
    pub upcall_trap: usize,
    /// The offset in `code` of the entry with which the tracer makes a thread call a function. It calls the function in
    /// rax, and then stops for the tracer with the result in rdi. It never goes on from that stop by itself.
    pub step_entry: usize,
    /// The offset in `code` at which the thread's pc stands when a function that the tracer made it call has returned,
    /// and the thread has stopped.
    pub step_end: usize,
}

/// Assembles the stub through which probes call the tracer. `alive` is the address of a robust futex that shows whether
/// the tracer has died. The stub makes the system calls that preserve the program's SIGTRAP settings only if the byte
/// at the address `may_syscall` is set.
pub fn upcall_stub(alive: u64, may_syscall: u64) -> UpcallStub {
    assemble(alive, may_syscall).expect("the stub's instructions can be encoded with any addresses")
}

fn assemble(alive: u64, may_syscall: u64) -> Result<UpcallStub, IcedError> {
    let a = &mut CodeAssembler::new(64)?;
    let mut is_alive = a.create_label();
    let mut step_entry = a.create_label();
    let mut step_end = a.create_label();
    a.mov(rax, alive)?;
    a.test(dword_ptr(rax), libc::FUTEX_OWNER_DIED)?;
    a.jz(is_alive)?;
    a.xor(eax, eax)?;
    a.ret()?;
    a.set_label(&mut is_alive)?;
    let request_trap = guarded_trap(a, may_syscall)?;
    a.ret()?;
    a.set_label(&mut step_entry)?;
    a.call(rax)?;
    a.mov(rdi, rax)?;
    a.mov(eax, STOP_CALL)?;
    a.syscall()?;
    a.set_label(&mut step_end)?;
    a.ud2()?;

    let result = a.assemble_options(0, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
    Ok(UpcallStub {
        upcall_trap: result.label_ip(&request_trap)? as usize,
        step_entry: result.label_ip(&step_entry)? as usize,
        step_end: result.label_ip(&step_end)? as usize,
        code: result.inner.code_buffer,
    })
}

/// Emits the code that runs before an `int3` that calls the tracer. The kernel resets SIGTRAP's action if the trap
/// finds the signal blocked or ignored, so the code opens a stack frame, saves the program's action and signal mask
/// there, and unblocks SIGTRAP. It preserves rdi, rsi and rdx.
fn unblock_trap(a: &mut CodeAssembler, may_syscall: u64) -> Result<(), IcedError> {
    let mut done = a.create_label();
    a.sub(rsp, FRAME_SIZE)?;
    // If the system calls that save the program's SIGTRAP action and signal mask are skipped, these zeroes tell the
    // code after the trap that there is nothing to restore.
    a.mov(qword_ptr(rsp + ACTION), 0)?;
    a.mov(qword_ptr(rsp + MASK), 0)?;
    a.mov(rax, may_syscall)?;
    a.cmp(byte_ptr(rax), 0)?;
    a.je(done)?;
    a.mov(r8, rdi)?;
    a.mov(r9, rsi)?;
    a.mov(rsp + THIRD_ARGUMENT, rdx)?;
    signal_call(a, libc::SYS_rt_sigaction, libc::SIGTRAP, None, Some(ACTION))?;
    a.mov(qword_ptr(rsp + ONLY_TRAP), TRAP_BIT)?;
    signal_call(a, libc::SYS_rt_sigprocmask, libc::SIG_UNBLOCK, Some(ONLY_TRAP), Some(MASK))?;
    a.mov(rdi, r8)?;
    a.mov(rsi, r9)?;
    a.mov(rdx, rsp + THIRD_ARGUMENT)?;
    a.set_label(&mut done)?;
    a.nop()
}

/// Emits an `int3` with the code around it that protects the program's settings for SIGTRAP, and returns its label.
/// That code passes rdi, rsi and rdx on to the trap, and keeps the rax that the tracer sets there.
fn guarded_trap(a: &mut CodeAssembler, may_syscall: u64) -> Result<CodeLabel, IcedError> {
    let mut trap = a.create_label();
    let mut mask_done = a.create_label();
    let mut action_done = a.create_label();
    unblock_trap(a, may_syscall)?;
    a.set_label(&mut trap)?;
    a.int3()?;

    a.mov(r8, rax)?;
    a.and(qword_ptr(rsp + MASK), TRAP_BIT)?;
    a.jz(mask_done)?;
    signal_call(a, libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, Some(MASK), None)?;
    a.set_label(&mut mask_done)?;
    a.cmp(qword_ptr(rsp + ACTION), libc::SIG_IGN as i32)?;
    a.jne(action_done)?;
    signal_call(a, libc::SYS_rt_sigaction, libc::SIGTRAP, Some(ACTION), None)?;
    a.set_label(&mut action_done)?;
    a.mov(rax, r8)?;
    a.add(rsp, FRAME_SIZE)?;
    Ok(trap)
}

/// Emits a call of `rt_sigaction` or `rt_sigprocmask`, as `number` says, with the arguments `(first, new, old, 8)`.
/// `new` and `old` are given as offsets from rsp, or as `None` for a null pointer.
fn signal_call(
    a: &mut CodeAssembler,
    number: i64,
    first: i32,
    new: Option<i32>,
    old: Option<i32>,
) -> Result<(), IcedError> {
    a.mov(edi, first)?;
    for (register, slot) in [(rsi, new), (rdx, old)] {
        match slot {
            Some(offset) => a.lea(register, rsp + offset)?,
            None => a.xor(register, register)?,
        }
    }
    a.mov(r10d, SIGNAL_SET_SIZE)?;
    a.mov(eax, number as i32)?;
    a.syscall()
}
