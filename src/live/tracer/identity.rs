//! Tells the steps of an address space which threads there are, and gives each thread its side stack.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::process::Process;
use crate::base::address::Address;
use crate::engine::{ThreadingMode, stack_directory};
use crate::live::instrument::Instrumentation;
use crate::target::process::{Pid, thread};

impl Process<'_> {
    /// Notes the thread pointers (`fs` bases) of these stopped threads, and gives each a separate stack on which
    /// generated code runs.
    ///
    /// A probe's trampoline finds that stack by the thread pointer, so threads that have the same pointer get none of
    /// their own.
    pub fn identify_threads(&mut self, tids: &[Pid]) -> Result<()> {
        let mut abandoned = Vec::new();
        for &tid in tids {
            if let (Ok(registers), Some(thread)) = (thread::registers(tid), self.threads.get_mut(tid))
                && let Some(former) = thread.context.identity.pointer.replace(registers.thread_pointer())
                && former != registers.thread_pointer()
            {
                abandoned.push(former);
            }
        }
        let named: HashSet<Pid> = tids.iter().copied().collect();
        let mut users: HashMap<Address, usize> = HashMap::new();
        for thread in self.own_threads().filter(|thread| thread.is_alive()) {
            if let Some(pointer) = thread.context.identity.pointer {
                *users.entry(pointer).or_default() += 1;
            }
        }
        let Some(Instrumentation { engine, machine, probes, .. }) = &mut self.space.instrumentation else {
            return Ok(());
        };
        let directory = stack_directory(machine);
        for thread in self.threads.iter_mut().filter(|thread| thread.space == self.id && thread.is_alive()) {
            let identity = &mut thread.context.identity;
            let Some(pointer) = identity.pointer else { continue };
            if users[&pointer] > 1 {
                identity.shares_pointer = true;
                abandoned.push(pointer);
                if let Some(key) = identity.cached_under.take() {
                    engine.cache_answer(machine, key.get(), 0);
                }
            } else if let Some(stacks) = probes.stacks.as_mut().filter(|_| named.contains(&thread.tid)) {
                stacks.list(&mut &*self.space.remote, directory, pointer)?;
            }
        }
        if let Some(stacks) = &mut probes.stacks {
            for pointer in abandoned {
                stacks.unlist(directory, pointer);
            }
        }
        Ok(())
    }

    /// Tells generated code which number a property sees as `thread` on the thread `tid`, whose `fs` base is `pointer`.
    /// Where it is safe, the answer is cached in the process under that pointer, so that the tracer is asked only once.
    pub fn answer_identity(&mut self, tid: Pid, pointer: Address) -> Result<u64> {
        let thread = self.threads.require(tid)?;
        let identity = &mut thread.context.identity;
        // This detects a `vfork` child. Among the processes that run in another's memory, only such a child inherits
        // its parent's value of `thread`, as properties see it, instead of having its own id there.
        if thread.process != self.space.owner && identity.number != tid.as_raw() as u64 {
            // A `vfork` child is told both its real id and the number that properties see as `thread`, as `tid << 32 |
            // number`. This is not cached under its thread pointer, because its parent has the same pointer.
            return Ok((tid.as_raw() as u64) << 32 | identity.number);
        }
        if !identity.shares_pointer {
            let Instrumentation { engine, machine, .. } = self.space.instrumented()?;
            engine.cache_answer(machine, pointer.get(), identity.number);
            identity.cached_under = Some(pointer);
        }
        Ok(identity.number)
    }

    /// Removes the number of the thread `tid` from the cache in which generated code looks it up by thread pointer,
    /// because another thread is about to have the same pointer.
    pub fn uncache_identity(&mut self, tid: Pid) -> Result<()> {
        let identity = &mut self.threads.require(tid)?.context.identity;
        if let Some(Instrumentation { engine, machine, .. }) = &self.space.instrumentation
            && let Some(key) = identity.cached_under.take()
        {
            engine.cache_answer(machine, key.get(), 0);
        }
        Ok(())
    }

    /// At a thread's exit stop, drops its cached thread number and frees the stack on which it ran generated code. Both
    /// are found by its thread pointer, which a new thread may reuse as soon as this one is resumed.
    pub fn retire_thread(&mut self, tid: Pid) -> Result<()> {
        self.uncache_identity(tid)?;
        if let Some(Instrumentation { machine, probes, .. }) = &mut self.space.instrumentation
            && let Some(pointer) = self.threads.require(tid)?.context.identity.pointer.take()
            && let Some(stacks) = &mut probes.stacks
        {
            stacks.unlist(stack_directory(machine), pointer);
        }
        Ok(())
    }

    /// Tells the generated code whether the process has several threads, in which case its locks need atomic
    /// instructions. A new thread must not run before this.
    pub fn publish_threading_mode(&self) {
        let Some(Instrumentation { engine, machine, probes, .. }) = &self.space.instrumentation else { return };
        let mode = if self.own_threads().nth(1).is_none() {
            ThreadingMode::SingleThreaded
        } else if self.own_threads().any(|thread| thread.context.identity.shares_pointer) {
            ThreadingMode::SharedThreadPointer
        } else {
            ThreadingMode::MultiThreaded
        };
        engine.set_threading_mode(machine, mode);
        if let Some(stacks) = &probes.stacks {
            stacks.set_single_threaded(stack_directory(machine), mode == ThreadingMode::SingleThreaded);
        }
    }
}
