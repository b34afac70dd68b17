//! The pointers that a process has outside its memory.

use std::path::Path;

use anyhow::Result;

use crate::target::arch::register::{self, CALLEE_SAVED};
use crate::target::process::{Pid, RED_ZONE, proc, thread};

/// Where the memory of a live thread is.
pub(super) struct LiveThread {
    /// The lowest address on its stack that it may read again.
    pub lowest_live: u64,
    pub pointer: u64,
    pub registers: register::Values,
}

/// What must be read from a halted process, beside its memory, to tell what it can reach.
#[derive(Default)]
pub struct Roots {
    pub(super) words: Vec<u64>,
    pub(super) threads: Vec<LiveThread>,
}

impl Roots {
    /// Adds the registers of the stopped thread `tid`. `is_at_call` says that it is at the entry of a function that
    /// takes no pointer, where most registers hold only stale values.
    pub fn add_thread(&mut self, tid: Pid, is_at_call: bool) -> Result<()> {
        let registers = thread::registers(tid)?;
        let general = registers.dwarf_order();
        let (stack, pointer) = (registers.stack_pointer().get(), registers.thread_pointer().get());
        self.words.extend([stack, pointer]);
        if is_at_call {
            self.words.extend(CALLEE_SAVED.map(|register| general[register as usize]));
        } else {
            self.words.extend(general);
        }
        // A system call is made by a function of the C library, across which no vector register keeps its value.
        if !is_at_call && !registers.is_in_system_call() {
            let vectors = thread::extended_state(tid)?;
            self.words.extend(vectors.bytes().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        }
        let lowest_live = stack.saturating_sub(if is_at_call { 0 } else { RED_ZONE });
        self.threads.push(LiveThread { lowest_live, pointer, registers: general });
        Ok(())
    }

    /// Adds the word that the process has registered with each descriptor in the epoll `instances`. Many a server has
    /// no other pointer to an idle connection.
    pub fn add_epoll_data(&mut self, tid: Pid, instances: &EpollInstances) {
        for descriptor in &instances.0 {
            // The program may have closed the descriptor since it was listed.
            let details = std::fs::read_to_string(proc::path(tid, &format!("fdinfo/{descriptor}"))).unwrap_or_default();
            let data = details.lines().filter_map(|line| line.split_once(" data:")?.1.split_whitespace().next());
            self.words.extend(data.filter_map(|digits| u64::from_str_radix(digits, 16).ok()));
        }
    }
}

/// The descriptors of a process's epoll instances. They are listed before it is halted, since it may have a great many
/// others.
pub struct EpollInstances(Vec<u64>);

impl EpollInstances {
    pub fn of(tid: Pid) -> Result<EpollInstances> {
        let mut descriptors = proc::descriptors(tid)?;
        descriptors.retain(|descriptor| {
            let name = proc::path(tid, &format!("fd/{descriptor}")).read_link();
            name.is_ok_and(|name| name == Path::new("anon_inode:[eventpoll]"))
        });
        Ok(EpollInstances(descriptors))
    }
}
