//! What the kernel keeps for one thread, and making and ending threads from outside.

use anyhow::{Result, ensure};

use super::work;
use crate::target::process::registers::NO_SYSCALL;
use crate::target::process::thread::{self, Rseq};
use crate::target::process::{ExtendedState, Memory, Pid, RED_ZONE, Registers, proc};

const THREAD_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;
const RSEQ_UNREGISTER: u64 = 1;
/// Only a kernel with `CONFIG_CHECKPOINT_RESTORE` says where a thread's id is kept.
const UNKNOWN: u64 = u64::MAX;

pub struct ThreadState {
    pub tid: Pid,
    /// Its id as the program sees it, which differs in a pid namespace.
    pub own_id: u32,
    /// Where the C library keeps that, and the kernel clears it at the thread's end. 0 for nowhere.
    pub id_address: u64,
    registers: Registers,
    extended: ExtendedState,
    mask: u64,
    /// A `stack_t`.
    signal_stack: [u64; 3],
    /// The head and its size.
    robust_list: [u64; 2],
    rseq: Option<Rseq>,
    name: String,
}

impl ThreadState {
    pub fn read(tid: Pid, registers: Registers, memory: &Memory) -> Result<ThreadState> {
        let (extended, mask) = (thread::extended_state(tid)?, thread::signal_mask(tid)?);
        work(tid, memory, |target| {
            let [id_address] = target
                .query(libc::SYS_prctl, |answer| vec![libc::PR_GET_TID_ADDRESS as u64, answer])
                .unwrap_or([UNKNOWN]);
            Ok(ThreadState {
                tid,
                own_id: target.syscall(libc::SYS_gettid, &[])? as u32,
                id_address,
                registers,
                extended,
                mask,
                signal_stack: target.query(libc::SYS_sigaltstack, |answer| vec![0, answer])?,
                robust_list: target.query(libc::SYS_get_robust_list, |answer| vec![0, answer, answer + 8])?,
                rseq: thread::rseq(tid),
                name: proc::thread_name(tid)?,
            })
        })
    }

    pub fn lowest_live_address(&self) -> u64 {
        self.registers.rsp.wrapping_sub(RED_ZONE)
    }

    /// Its registers, outside any system call.
    pub fn idle_registers(&self) -> Registers {
        Registers { orig_rax: NO_SYSCALL, ..self.registers }
    }

    /// Makes a stopped thread to stand for this one, which has ended. Only a privileged program can choose the id.
    pub fn revive(&self, worker: Pid, memory: &Memory, may_rename: impl FnOnce() -> Result<bool>) -> Result<Pid> {
        let tid = self.tid;
        ensure!(self.id_address != UNKNOWN, "thread {tid} has ended since, and this kernel cannot bring it back");
        work(worker, memory, |target| {
            let with_same_id = target.with_stack_word(self.own_id.into(), |target, id| {
                // A `struct clone_args`, up to `set_tid` and its length.
                let request = [THREAD_FLAGS as u64, 0, 0, 0, 0, 0, 0, 0, id, 1].map(u64::to_le_bytes);
                target.with_stack_bytes(request.as_flattened(), |target, address| {
                    target.spawn(libc::SYS_clone3, &[address, size_of_val(&request) as u64])
                })
            });
            let (revived, _) = with_same_id.or_else(|_| {
                ensure!(
                    may_rename()?,
                    "thread {tid} has ended since, and the program's memory holds its id, which only root can give back"
                );
                target.spawn(libc::SYS_clone, &[THREAD_FLAGS as u64, 0, 0, 0, 0])
            })?;
            Ok(revived)
        })
    }

    /// Takes a thread out of its system call, and keeps the kernel from writing to memory that is about to go.
    pub fn clear(&self, tid: Pid, memory: &Memory) -> Result<()> {
        leave_call(tid)?;
        match thread::rseq(tid).filter(|&present| Some(present) != self.rseq) {
            Some(Rseq { address, length, signature }) => work(tid, memory, |target| {
                target.syscall(libc::SYS_rseq, &[address, length, RSEQ_UNREGISTER, signature]).map(drop)
            }),
            None => Ok(()),
        }
    }

    pub fn restore(&self, tid: Pid, memory: &Memory) -> Result<()> {
        work(tid, memory, |target| {
            if target.query(libc::SYS_sigaltstack, |answer| vec![0, answer])? != self.signal_stack {
                let [base, flags, size] = self.signal_stack;
                let stack = [base, flags & !(libc::SS_ONSTACK as u64), size];
                target.submit(libc::SYS_sigaltstack, &stack, |stack| vec![stack, 0])?;
            }
            target.syscall(libc::SYS_set_robust_list, &self.robust_list)?;
            if self.id_address != UNKNOWN {
                let id = target.syscall(libc::SYS_set_tid_address, &[self.id_address])? as u32;
                if memory.read_vec(self.id_address, 4).is_ok_and(|word| word == self.own_id.to_le_bytes()) {
                    memory.write(self.id_address, &id.to_le_bytes())?;
                }
            }
            if let Some(Rseq { address, length, signature }) = self.rseq.filter(|_| thread::rseq(tid).is_none()) {
                target.syscall(libc::SYS_rseq, &[address, length, 0, signature])?;
            }
            target.set_name(&self.name)
        })?;
        thread::set_registers(tid, &self.registers)?;
        thread::set_extended_state(tid, &self.extended)?;
        Ok(thread::set_signal_mask(tid, self.mask)?)
    }
}

fn leave_call(tid: Pid) -> Result<()> {
    Ok(thread::set_registers(tid, &Registers { orig_rax: NO_SYSCALL, ..thread::registers(tid)? })?)
}
