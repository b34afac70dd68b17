//! Room for our code at the end of a thread's stack.
//!
//! A probe needs a little more stack than the program does. Where there is none, the thread borrows the page beyond
//! until it is out of our code. The program then overflows its stack, or does not, just as it would alone.

use anyhow::Result;

use super::Agent;
use crate::process::{self, Injector, PAGE_SIZE, Pid, Place, ProtFlags};

const DATA: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

#[derive(Clone, Copy)]
pub struct Loan {
    page: u64,
    /// It was mapped, with no access.
    is_guard: bool,
}

impl Loan {
    fn protect(self, target: &mut Injector, protection: ProtFlags) -> Result<()> {
        target.syscall(libc::SYS_mprotect, &[self.page, PAGE_SIZE, protection.bits() as u64]).map(drop)
    }

    fn make(self, target: &mut Injector) -> Result<()> {
        if self.is_guard {
            self.protect(target, DATA)
        } else {
            target.mmap(Place::Vacant(self.page), PAGE_SIZE, DATA).map(drop)
        }
    }

    fn end(self, target: &mut Injector) -> Result<()> {
        if self.is_guard { self.protect(target, ProtFlags::PROT_NONE) } else { target.munmap(self.page, PAGE_SIZE) }
    }
}

impl Agent {
    /// Makes an address near a stopped thread's `sp` writable, if nothing of the program's is there.
    pub(super) fn lend_stack(&mut self, tid: Pid, address: u64, sp: u64) -> Result<bool> {
        let (thread, space) = self.thread_and_space(tid)?;
        let mapping = process::maps(tid)?.into_iter().find(|mapping| mapping.contains(address));
        let is_in_use = mapping.as_ref().is_some_and(|it| it.readable || it.writable || it.executable || it.inode != 0);
        let loan = Loan { page: address & !(PAGE_SIZE - 1), is_guard: mapping.is_some() };
        space.host.worker.set(tid);
        if is_in_use || address.abs_diff(sp) > PAGE_SIZE || space.host.inject(|target| loan.make(target)).is_err() {
            return Ok(false);
        }
        thread.loans.push(loan);
        Ok(true)
    }

    pub(super) fn take_back_stack(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        for loan in std::mem::take(&mut thread.loans) {
            space.host.worker.set(tid);
            space.host.inject(|target| loan.end(target))?;
        }
        Ok(())
    }
}
