//! The code through which a step waits for a lock.

use anyhow::Result;
use iced_x86::code_asm::*;

/// Assembles `pause(lock, nanoseconds)`, the function with which generated code backs off while it waits for a spin
/// lock. It executes the `pause` instruction, and then sleeps for `nanoseconds`, unless that is 0 or the byte at the
/// address `may_syscall` is 0.
///
/// It sleeps in `futex`, which even strict seccomp policies allow, and only if the lock word is 1. Nobody wakes it
/// before the time is up, so that an unlock can be a plain store.
pub fn pause_stub(may_syscall: u64) -> Result<Vec<u8>> {
    let a = &mut CodeAssembler::new(64)?;
    let mut done = a.create_label();
    a.pause()?;
    a.test(esi, esi)?;
    a.jz(done)?;
    a.mov(rax, may_syscall)?;
    a.cmp(byte_ptr(rax), 0)?;
    a.je(done)?;
    // The two pushes build the timeout for the `futex` call on the stack: a `timespec` of 0 seconds and rsi
    // nanoseconds.
    a.push(rsi)?;
    a.push(0)?;
    a.mov(r10, rsp)?;
    a.mov(edx, 1)?;
    a.mov(esi, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG)?;
    a.mov(eax, libc::SYS_futex as i32)?;
    a.syscall()?;
    a.add(rsp, 16)?;
    a.set_label(&mut done)?;
    a.ret()?;
    Ok(a.assemble(0)?)
}
