//! Saves and restores what the kernel keeps for one thread, and makes a new thread in place of one that has ended.

use anyhow::{Result, ensure};

use super::work;
use crate::base::address::Address;
use crate::target::process::tracing::registers::abandon_syscall;
use crate::target::process::tracing::thread::{self, Rseq};
use crate::target::process::{ExtendedState, Memory, Pid, RED_ZONE, Registers, proc};

const THREAD_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;
const RSEQ_UNREGISTER: u64 = 1;
/// The value of `id_address` when `PR_GET_TID_ADDRESS` fails, as it does on a kernel without
/// `CONFIG_CHECKPOINT_RESTORE`.
const UNKNOWN: Address = Address::MAX;

/// The state of one thread at a snapshot.
pub struct SavedThread {
    pub tid: Pid,
    /// The thread's id as the program sees it, which differs from `tid` in a pid namespace.
    pub own_id: u32,
    /// The address at which the C library keeps `own_id`, and which the kernel clears when the thread ends, or 0.
    pub id_address: Address,
    registers: Registers,
    extended: ExtendedState,
    mask: u64,
    /// The alternate signal stack, as a `stack_t`: its base, its flags and its size.
    signal_stack: [u64; 3],
    /// The list of the robust futexes that the thread holds: the address of its head, and the size of the head.
    robust_list: [u64; 2],
    rseq: Option<Rseq>,
    name: String,
}

impl SavedThread {
    pub fn read(tid: Pid, registers: Registers, memory: &Memory) -> Result<SavedThread> {
        let extended = thread::extended_state(tid)?;
        let mask = thread::signal_mask(tid)?;
        work(tid, memory, |target| {
            let id_address = target
                .query(libc::SYS_prctl, |answer| vec![libc::PR_GET_TID_ADDRESS as u64, answer])
                .map_or(UNKNOWN, |[address]| Address::new(address));
            Ok(SavedThread {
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

    /// The lowest address on the thread's stack that may have been in use at the snapshot: its stack pointer, less the
    /// red zone.
    pub fn lowest_live_address(&self) -> Address {
        self.registers.stack_pointer() - RED_ZONE
    }

    /// The saved registers, changed so that the thread is in no system call.
    pub fn idle_registers(&self) -> Registers {
        self.registers.without_syscall()
    }

    /// Has the thread `worker` clone a new, stopped thread to stand for this saved one, which has ended since the
    /// snapshot. Only a privileged program can give the new thread the old id. Otherwise `may_rename` is asked whether
    /// another id will do.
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
            let revived = with_same_id.or_else(|_| {
                ensure!(
                    may_rename()?,
                    "thread {tid} has ended since, and the program's memory holds its id, which only root can give back"
                );
                target.spawn(libc::SYS_clone, &[THREAD_FLAGS as u64, 0, 0, 0, 0])
            })?;
            Ok(revived.tid)
        })
    }

    /// Prepares the thread `tid` for the rollback of the process's memory to a snapshot. The thread abandons the system
    /// call that it is in. If it has registered with `rseq(2)` since the snapshot, it also unregisters, or the kernel
    /// would go on writing to memory that is about to be replaced.
    pub fn clear(&self, tid: Pid, memory: &Memory) -> Result<()> {
        abandon_syscall(tid)?;
        match thread::rseq(tid).filter(|&present| Some(present) != self.rseq) {
            Some(Rseq { address, length, signature }) => work(tid, memory, |target| {
                target.syscall(libc::SYS_rseq, &[address, length, RSEQ_UNREGISTER, signature]).map(drop)
            }),
            None => Ok(()),
        }
    }

    /// Gives the thread `tid` this state. If the thread has a new id, the C library's record of the id is corrected.
    pub fn restore(&self, tid: Pid, memory: &Memory) -> Result<()> {
        work(tid, memory, |target| {
            if target.query(libc::SYS_sigaltstack, |answer| vec![0, answer])? != self.signal_stack {
                let [base, flags, size] = self.signal_stack;
                let stack = [base, flags & !(libc::SS_ONSTACK as u64), size];
                target.submit(libc::SYS_sigaltstack, &stack, |stack| vec![stack, 0])?;
            }
            target.syscall(libc::SYS_set_robust_list, &self.robust_list)?;
            if self.id_address != UNKNOWN {
                let id = target.syscall(libc::SYS_set_tid_address, &[self.id_address.get()])? as u32;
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
