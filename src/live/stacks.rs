//! Tells the steps of a space which threads there are, and gives each thread its side stack.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Agent;
use super::space::SpaceId;
use crate::engine::{Company, stack_directory};
use crate::target::process::{Pid, thread};

/// So many stacks are mapped before a seccomp filter may forbid it. Any further threads share one.
pub const STACKS_FOR_SANDBOX: u64 = 1024;

impl Agent {
    /// Notes the thread pointers of these stopped threads.
    /// A thread gets a stack of its own unless another live thread has the same pointer, which makes the two twins.
    pub(super) fn identify_threads(&mut self, id: SpaceId, tids: &[Pid]) -> Result<()> {
        let mut abandoned = Vec::new();
        for &tid in tids {
            if let (Ok(registers), Some(thread)) = (thread::registers(tid), self.threads.get_mut(&tid)) {
                let former = thread.known_pointer.replace(registers.fs_base);
                abandoned.extend(former.filter(|&former| former != registers.fs_base));
            }
        }
        let named: HashSet<Pid> = tids.iter().copied().collect();
        let mut users: HashMap<u64, usize> = HashMap::new();
        for thread in self.threads.values().filter(|thread| thread.space == id && thread.is_alive()) {
            if let Some(pointer) = thread.known_pointer {
                *users.entry(pointer).or_default() += 1;
            }
        }
        let Some(space) = self.spaces.get_mut(&id) else { return Ok(()) };
        let Some(checks) = &mut space.checks else { return Ok(()) };
        let words = stack_directory(&checks.venue);
        for thread in self.threads.values_mut().filter(|thread| thread.space == id && thread.is_alive()) {
            let Some(pointer) = thread.known_pointer else { continue };
            let is_twin = users[&pointer] > 1;
            if is_twin {
                thread.shares_pointer = true;
                abandoned.push(pointer);
                if let Some(answered) = thread.pointer.take() {
                    checks.engine.set_answer(&checks.venue, answered, 0);
                }
            } else if let Some(stacks) = checks.probes.stacks.as_mut().filter(|_| named.contains(&thread.tid)) {
                stacks.list(&mut &*space.host, words, pointer)?;
            }
        }
        if let Some(stacks) = &mut checks.probes.stacks {
            abandoned.into_iter().for_each(|pointer| stacks.unlist(words, pointer));
        }
        Ok(())
    }

    /// A thread is ending. Its pointer is free for a new thread as soon as it goes on from its exit stop.
    pub(super) fn retire_thread(&mut self, tid: Pid) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let Some(checks) = &mut space.checks else { return Ok(()) };
        if let Some(pointer) = thread.pointer.take() {
            checks.engine.set_answer(&checks.venue, pointer, 0);
        }
        if let Some((stacks, pointer)) = checks.probes.stacks.as_mut().zip(thread.known_pointer.take()) {
            stacks.unlist(stack_directory(&checks.venue), pointer);
        }
        Ok(())
    }

    /// Tells the steps of a space whether they have it to themselves. A new thread must not run before this.
    pub(super) fn count_threads(&self, id: SpaceId) {
        if let Some(checks) = self.spaces.get(&id).and_then(|space| space.checks.as_ref()) {
            let mut threads = self.threads.values().filter(|thread| thread.space == id);
            let company = match threads.clone().nth(1) {
                None => Company::OneThread,
                Some(_) if threads.any(|thread| thread.shares_pointer) => Company::Twins,
                Some(_) => Company::Threads,
            };
            checks.engine.set_company(&checks.venue, company);
            if let Some(stacks) = &checks.probes.stacks {
                stacks.set_single_threaded(stack_directory(&checks.venue), company == Company::OneThread);
            }
        }
    }
}
