//! Holds what a log says until later lines have explained it, and then passes it on, with the threads sorted into
//! processes. As in a live run, each process has its own instances, a fork copies them, and an `exec` starts afresh.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;

use super::calls::SharedCall;
use super::threads::{Membership, Origin, SharedThread, Thread};
use super::{Doubts, Event, Item};
use crate::check::trace::recording::{ProcessEnd, ProcessStart};

/// How many entries can wait behind one that is not understood. After that it goes on with what is known.
const MAX_WAITING: usize = 500_000;
/// What stands for the id of a process whose id the log does not give.
const UNNAMED: i32 = -1;

/// Something that a thread has done.
pub enum Waiting {
    Start,
    /// The entry of a call, of which the first `arguments` are needed.
    Entry {
        call: SharedCall,
        arguments: usize,
    },
    Return(SharedCall),
    /// strace has started the program.
    Launch,
    Exec,
    End {
        by: ProcessEnd,
        ends_process: bool,
    },
}

struct Entry {
    line: u64,
    time: Option<u64>,
    thread: SharedThread,
    waiting: Waiting,
}

#[derive(Default)]
struct Process {
    living_threads: usize,
    /// How it has ended, if it has.
    fate: Option<ProcessEnd>,
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    needs_thread: bool,
    processes: BTreeMap<i32, Process>,
    /// The first process, to which threads of unknown origin are taken to belong.
    first: Option<i32>,
    /// Whether the log shows the start of the first process, and so all its threads. Otherwise one more can appear after
    /// the known ones have ended.
    is_launched: bool,
    /// The line and the time of the entry that is being passed on.
    line: u64,
    time: Option<u64>,
    doubts: Doubts,
}

type Sink<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

impl Queue {
    pub fn new(needs_thread: bool) -> Self {
        Queue { needs_thread, ..Queue::default() }
    }

    pub fn push(&mut self, line: u64, time: Option<u64>, thread: SharedThread, waiting: Waiting) {
        self.entries.push_back(Entry { line, time, thread, waiting });
    }

    /// Passes on the entries that are understood, or with `is_last`, all of them. `is_cloning` says that a call is open
    /// that may turn out to have made a thread, and `has_ids` that strace is known to follow children.
    pub fn release(&mut self, is_cloning: bool, has_ids: bool, is_last: bool, sink: Sink) -> Result<()> {
        let needs_thread = self.needs_thread;
        let is_understood = |entry: &Entry| {
            let thread = entry.thread.borrow();
            match (&entry.waiting, &thread.origin) {
                (Waiting::Start, Origin::First) => !needs_thread || thread.id.is_some(),
                (Waiting::Start, Origin::Unknown) => thread.is_process && !is_cloning,
                (Waiting::Start, Origin::Cloned { .. }) => has_ids,
                (Waiting::Entry { call, arguments }, _) => call.borrow().arguments.has_first(*arguments),
                _ => true,
            }
        };
        loop {
            let is_forced = is_last || self.entries.len() > MAX_WAITING;
            let Some(entry) = self.entries.pop_front_if(|entry| is_forced || is_understood(entry)) else {
                return Ok(());
            };
            if has_ids || entry.thread.borrow().is_traced {
                self.pass_on(entry, sink)?;
            } else {
                let gap =
                    format!("the log lacks the calls of the child that line {} starts; run strace with -f", entry.line);
                self.doubts.gap.get_or_insert(gap);
            }
        }
    }

    fn pass_on(&mut self, Entry { line, time, thread, waiting }: Entry, sink: Sink) -> Result<()> {
        (self.line, self.time) = (line, time);
        let thread = &mut *thread.borrow_mut();
        let membership = match thread.membership.filter(|it| self.processes.contains_key(&it.process)) {
            Some(membership) => membership,
            None => self.admit(thread, sink)?,
        };
        thread.membership = Some(membership);
        let process = membership.process;
        match &waiting {
            Waiting::Start => {}
            Waiting::Entry { call, .. } | Waiting::Return(call) => {
                if membership.is_assumed && self.doubts.assumption.is_none() {
                    self.doubts.assumption = Some(format!(
                        "the log does not show what started {}, so it was taken for a thread of the first process; \
                         to be sure, have strace trace %process as well",
                        thread.id.unwrap_or(UNNAMED)
                    ));
                }
                let is_return = matches!(waiting, Waiting::Return(_));
                sink(Item::Event(Event { line, process, thread: thread.id, is_return, call: &call.borrow() }))?;
            }
            Waiting::Launch => self.is_launched = true,
            Waiting::Exec if membership.is_guest => {
                self.leave(process, None, sink)?;
                thread.membership = Some(self.begin(thread.id.unwrap_or(UNNAMED), ProcessStart::Exec, None, sink)?);
            }
            Waiting::Exec => {
                sink(self.ending(process, ProcessEnd::Exec))?;
                sink(Item::Begin { process, by: ProcessStart::Exec, parent: None, line, time })?;
            }
            &Waiting::End { by, ends_process } => {
                let is_last = self.processes.get(&process).is_some_and(|it| it.living_threads == 1);
                self.leave(process, (is_last || ends_process && !membership.is_guest).then_some(by), sink)?;
            }
        }
        Ok(())
    }

    /// Finds or begins the process of a new `thread`.
    fn admit(&mut self, thread: &mut Thread, sink: Sink) -> Result<Membership> {
        let own = thread.id.unwrap_or(UNNAMED);
        let (shared, is_guest, is_assumed) = match &thread.origin {
            Origin::First => {
                self.first = Some(own);
                return self.begin(own, ProcessStart::Launch, None, sink);
            }
            Origin::Unknown => (self.first.filter(|_| !thread.is_process), false, true),
            Origin::Cloned { parent, flags } => {
                let (parent, flags) = (parent.borrow().membership.map(|it| it.process), *flags);
                // A long chain of ancestors would otherwise stay in memory.
                thread.origin = Origin::Unknown;
                let parent = parent.filter(|parent| self.processes.contains_key(parent));
                if flags & libc::CLONE_VM == 0 && parent.is_some_and(|parent| parent != own) {
                    return self.begin(own, ProcessStart::Fork, parent, sink);
                }
                (parent, flags & libc::CLONE_THREAD == 0, false)
            }
        };
        match shared.and_then(|id| Some((id, self.processes.get_mut(&id)?))) {
            Some((id, process)) => {
                if process.living_threads == 0 {
                    process.fate = None;
                }
                process.living_threads += 1;
                Ok(Membership { process: id, is_guest, is_assumed })
            }
            // What this process has inherited is unknown, just as after an attach.
            None => self.begin(own, ProcessStart::Attach, None, sink),
        }
    }

    fn begin(&mut self, process: i32, by: ProcessStart, parent: Option<i32>, sink: Sink) -> Result<Membership> {
        self.end(process, sink)?;
        self.processes.insert(process, Process { living_threads: 1, fate: None });
        sink(Item::Begin { process, by, parent, line: self.line, time: self.time })?;
        Ok(Membership { process, is_guest: false, is_assumed: false })
    }

    /// Takes a thread out of the process `id`, which thereby meets its `fate`, if there is one.
    fn leave(&mut self, id: i32, fate: Option<ProcessEnd>, sink: Sink) -> Result<()> {
        let Some(process) = self.processes.get_mut(&id) else { return Ok(()) };
        process.living_threads = process.living_threads.saturating_sub(1);
        process.fate = process.fate.or(fate);
        if process.living_threads == 0 && (self.is_launched || self.first != Some(id)) {
            self.end(id, sink)?;
        }
        Ok(())
    }

    fn end(&mut self, id: i32, sink: Sink) -> Result<()> {
        match self.processes.remove(&id) {
            Some(process) => sink(self.ending(id, process.fate.unwrap_or(ProcessEnd::Detach))),
            None => Ok(()),
        }
    }

    fn ending(&self, process: i32, by: ProcessEnd) -> Item<'static> {
        Item::End { process, by, line: self.line, time: self.time }
    }

    /// Ends the processes that are left when the log ends, at `time`.
    pub fn finish(&mut self, time: Option<u64>, sink: Sink) -> Result<Doubts> {
        self.time = time;
        while let Some(&id) = self.processes.keys().next() {
            self.end(id, sink)?;
        }
        Ok(std::mem::take(&mut self.doubts))
    }
}
