//! The code through which a step waits for a lock.

use anyhow::Result;
use iced_x86::code_asm::*;

/// A function of a lock's address and the nanoseconds to sleep, if any. It sleeps only if the byte at `may_syscall` is
/// set, and in `futex`, which even strict seccomp policies allow. Nobody wakes it, so that an unlock is a plain store.
pub fn pause_stub(may_syscall: u64) -> Result<Vec<u8>> {
    let a = &mut CodeAssembler::new(64)?;
    let mut done = a.create_label();
    a.pause()?;
    a.test(esi, esi)?;
    a.jz(done)?;
    a.mov(rax, may_syscall)?;
    a.cmp(byte_ptr(rax), 0)?;
    a.je(done)?;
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
