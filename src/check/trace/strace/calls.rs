//! Joins the lines of each system call, and derives from them when threads start, call `exec` and end.
//!
//! A call that a signal interrupts and the kernel restarts is one call to the program, so it is one call here. strace shows
//! it as ending in `ERESTARTSYS` or the like, and then as made again, or else a `rt_sigreturn` that gives `EINTR`.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use syscalls::Sysno;

use super::arguments::{Arguments, Lack};
use super::line::{Body, Ending, Line, Outcome, Part, SECOND, Stamp};
use super::queue::{Queue, Waiting};
use super::threads::{Origin, SharedThread, Threads};
use super::{Doubts, Item, Needs};
use crate::check::trace::recording::ProcessEnd;

const HOUR: u64 = 3600 * SECOND;
const DAY: u64 = 24 * HOUR;
const INTERRUPTED: i64 = -(libc::EINTR as i64);

pub(super) type SharedCall = Rc<RefCell<Call>>;

pub struct Call {
    pub arguments: Arguments,
    line: u64,
    start: Option<u64>,
    /// When the call started, or was last restarted.
    latest_start: Option<u64>,
    end: Option<u64>,
    /// The sum of what `-T` has said of its attempts.
    duration: Option<u64>,
    result: Option<i64>,
    /// Whether it is the `execve` by which strace starts the program, which is not the program's own.
    is_launch: bool,
}

impl Call {
    /// The kernel's result, which is `-2` for `ENOENT`.
    pub fn result(&self) -> Result<i64, Lack> {
        self.result.ok_or(Lack::UnknownError)
    }

    /// The time of the entry or the return, in nanoseconds.
    pub fn time(&self, is_return: bool) -> Result<u64, Lack> {
        if is_return { self.end } else { self.start }.ok_or(Lack::NoTime)
    }

    pub fn elapsed(&self) -> Result<u64, Lack> {
        let by_times = self.end.zip(self.start).map(|(end, start)| end.saturating_sub(start));
        by_times.or(self.duration).ok_or(Lack::NoDuration)
    }
}

fn is_cloning(call: Sysno) -> bool {
    matches!(call, Sysno::clone | Sysno::clone3 | Sysno::fork | Sysno::vfork)
}

fn is_exec(call: Sysno) -> bool {
    matches!(call, Sysno::execve | Sysno::execveat)
}

pub(super) struct Calls<'n> {
    needs: &'n Needs,
    threads: Threads,
    queue: Queue,
    /// How many calls that make a thread or a process are open.
    open_clones: usize,
    /// The thread whose last line broke off.
    broken: Option<SharedThread>,
    has_begun: bool,
    line: u64,
    /// The time on the latest line that had one.
    time: Option<u64>,
    /// The first line with a call that has returned, although the log does not show it, and whose return is needed.
    lost_return: Option<u64>,
}

impl<'n> Calls<'n> {
    pub fn new(needs: &'n Needs) -> Self {
        Calls {
            needs,
            threads: Threads::default(),
            queue: Queue::new(needs.thread),
            open_clones: 0,
            broken: None,
            has_begun: false,
            line: 0,
            time: None,
            lost_return: None,
        }
    }

    pub fn announce(&mut self, id: i32) {
        self.has_begun |= self.threads.all().next().is_none();
        self.threads.announce(id);
        self.start_new_threads();
    }

    fn start_new_threads(&mut self) {
        for thread in std::mem::take(&mut self.threads.new) {
            self.push(&thread, Waiting::Start);
        }
    }

    fn push(&mut self, thread: &SharedThread, waiting: Waiting) {
        self.queue.push(self.line, self.time, thread.clone(), waiting);
    }

    fn read_time(&mut self, stamp: Stamp) {
        let last = self.time.unwrap_or(0);
        self.time = Some(match stamp {
            Stamp::Unix(time) => time,
            Stamp::SincePreviousLine(delay) => last.saturating_add(delay),
            // A time of day that is far behind the last one is after midnight.
            Stamp::TimeOfDay(time) => {
                let days = last.saturating_sub(time).saturating_sub(2 * HOUR).div_ceil(DAY);
                days.saturating_mul(DAY).saturating_add(time)
            }
        });
    }

    pub fn take(&mut self, number: u64, line: Line) {
        self.line = number;
        self.broken = None;
        if let Some(stamp) = line.stamp.and_then(Stamp::parse) {
            self.read_time(stamp);
        }
        let is_sequel = matches!(line.body, Body::Resumed(..) | Body::Exited | Body::Killed | Body::Superseded(_));
        let thread = self.threads.of_line(line.thread, is_sequel);
        self.start_new_threads();
        match line.body {
            Body::Start(call, part) => self.start(&thread, call, part, !line.is_from_file),
            Body::Resumed(part) => self.resume(&thread, part, false),
            Body::Exited => self.end(&thread, ProcessEnd::Exit, false),
            Body::Killed => self.end(&thread, ProcessEnd::Signal, true),
            Body::Superseded(id) => self.supersede(&thread, id),
            Body::ChildSignal(id) => {
                if let Some(child) = self.threads.known(id) {
                    // Where the child is the first in the log, it is the parent that belongs to another process.
                    let is_first = matches!(child.borrow().origin, Origin::First);
                    if is_first { &thread } else { &child }.borrow_mut().is_process = true;
                }
            }
            Body::UnknownCall | Body::Signal => {}
        }
    }

    /// Whether the last line broke off, because the program wrote to the same stream.
    pub fn awaits_rest_of_line(&self) -> bool {
        self.broken.is_some()
    }

    pub fn take_rest_of_line(&mut self, number: u64, part: Part) {
        self.line = number;
        if let Some(thread) = self.broken.take() {
            self.resume(&thread, part, true);
        }
    }

    fn start(&mut self, thread: &SharedThread, call: Sysno, part: Part, shares_stream: bool) {
        if let Some(lost) = self.close(thread) {
            self.lose_return(&lost.borrow());
        }
        let is_launch = !std::mem::replace(&mut self.has_begun, true) && call == Sysno::execve;
        let mut arguments = Arguments::new(call, shares_stream);
        arguments.extend(part.arguments, part.ending == Ending::Broken);
        let is_restarted = |earlier: &mut SharedCall| {
            call == Sysno::restart_syscall || earlier.borrow().arguments.is_repeated_by(&arguments)
        };
        let restarted = thread.borrow_mut().interrupted.pop_if(is_restarted);
        let open = match restarted {
            Some(earlier) => {
                let mut restarted = earlier.borrow_mut();
                restarted.latest_start = self.time;
                if call != Sysno::restart_syscall {
                    restarted.arguments = arguments;
                }
                earlier.clone()
            }
            None => {
                let (line, start) = (self.line, self.time);
                let (end, duration, result) = (None, None, None);
                let open = Call { arguments, line, start, latest_start: start, end, duration, result, is_launch };
                let open = Rc::new(RefCell::new(open));
                if let Some(arguments) =
                    self.needs.calls.get(&call).and_then(|needs| needs.entry).filter(|_| !is_launch)
                {
                    self.push(thread, Waiting::Entry { call: open.clone(), arguments });
                }
                open
            }
        };
        self.open_clones += usize::from(is_cloning(call));
        thread.borrow_mut().open = Some(open);
        self.go_on(thread, part.ending, true);
    }

    /// Takes a further `part` of the call that `thread` is in. With `is_rest_of_line`, it is on no line of its own.
    fn resume(&mut self, thread: &SharedThread, part: Part, is_rest_of_line: bool) {
        // There is no open call if the log starts in the middle of one, which a live run would not see either.
        let Some(open) = thread.borrow().open.clone() else { return };
        open.borrow_mut().arguments.extend(part.arguments, part.ending == Ending::Broken);
        self.go_on(thread, part.ending, is_rest_of_line);
    }

    /// Takes the call that `thread` is in away from it.
    fn close(&mut self, thread: &SharedThread) -> Option<SharedCall> {
        let open = thread.borrow_mut().open.take()?;
        open.borrow_mut().arguments.close();
        self.open_clones = self.open_clones.saturating_sub(is_cloning(open.borrow().arguments.call).into());
        Some(open)
    }

    fn lose_return(&mut self, call: &Call) {
        if self.needs.calls.get(&call.arguments.call).is_some_and(|needs| needs.result) {
            self.lost_return.get_or_insert(call.line);
        }
    }

    /// Handles the `ending` of a line of the call that `thread` is in. The line's time is that of the call's start if it
    /// `is_first_line`, and else that of its end.
    fn go_on(&mut self, thread: &SharedThread, ending: Ending, is_first_line: bool) {
        let (outcome, duration) = match ending {
            Ending::Finished(outcome, duration) => (outcome, duration),
            Ending::Unfinished => return,
            Ending::Broken => return self.broken = Some(thread.clone()),
        };
        let Some(closed) = self.close(thread) else { return };
        let (call, end) = {
            let mut call = closed.borrow_mut();
            let by_duration = call.latest_start.zip(duration).map(|(start, duration)| start.saturating_add(duration));
            call.end = by_duration.or(self.time.filter(|_| !is_first_line));
            call.duration = duration.map(|duration| duration.saturating_add(call.duration.unwrap_or(0)));
            (call.arguments.call, call.end)
        };
        match (call, outcome) {
            (_, Outcome::Interrupted) => thread.borrow_mut().interrupted.push(closed),
            (Sysno::exit | Sysno::exit_group, _) => self.end(thread, ProcessEnd::Exit, call == Sysno::exit_group),
            (_, Outcome::NeverReturned) => {}
            (Sysno::rt_sigreturn, Outcome::Returned(result)) => {
                let failed = thread.borrow_mut().interrupted.pop_if(|_| result == Some(INTERRUPTED));
                if let Some(failed) = failed {
                    failed.borrow_mut().end = end.or(self.time);
                    self.leave(thread, failed, result);
                }
            }
            (_, Outcome::Returned(Some(0))) if is_exec(call) => self.exec(thread, closed.borrow().is_launch),
            (_, Outcome::Returned(result)) => self.leave(thread, closed, result),
        }
    }

    /// Handles the return of `call`.
    fn leave(&mut self, thread: &SharedThread, call: SharedCall, result: Option<i64>) {
        call.borrow_mut().result = result;
        let Call { arguments, is_launch, .. } = &*call.borrow();
        if is_cloning(arguments.call)
            && let Some(child @ 1..) = result.and_then(|id| i32::try_from(id).ok())
            && let Some(flags) = arguments.clone_flags()
        {
            self.threads.add_child(child, thread, flags);
            self.start_new_threads();
        }
        if !is_launch && self.needs.calls.get(&arguments.call).is_some_and(|needs| needs.result) {
            self.push(thread, Waiting::Return(call.clone()));
        }
    }

    fn exec(&mut self, thread: &SharedThread, is_launch: bool) {
        thread.borrow_mut().interrupted.clear();
        thread.borrow_mut().is_process = true;
        self.push(thread, if is_launch { Waiting::Launch } else { Waiting::Exec });
    }

    /// The thread `id` has called `execve`, and goes on as `leader`.
    fn supersede(&mut self, leader: &SharedThread, id: i32) {
        self.close(leader);
        let caller = self.threads.known(id).filter(|caller| !Rc::ptr_eq(caller, leader));
        let call = caller.as_ref().and_then(|caller| caller.borrow_mut().open.take());
        if let Some(caller) = caller {
            self.end(&caller, ProcessEnd::Exec, false);
        }
        match call {
            Some(call) => leader.borrow_mut().open = Some(call),
            None => self.exec(leader, false),
        }
    }

    fn end(&mut self, thread: &SharedThread, by: ProcessEnd, ends_process: bool) {
        self.close(thread);
        let interrupted = std::mem::take(&mut thread.borrow_mut().interrupted);
        if let (Some(call), ProcessEnd::Exit) = (interrupted.first(), by) {
            self.lose_return(&call.borrow());
        }
        if !std::mem::replace(&mut thread.borrow_mut().has_ended, true) {
            self.push(thread, Waiting::End { by, ends_process });
        }
    }

    /// Gives `sink` all that is understood by now, or with `is_last`, all that there is.
    pub fn release(&mut self, is_last: bool, sink: &mut impl FnMut(Item) -> Result<()>) -> Result<()> {
        self.queue.release(self.open_clones > 0, self.threads.has_ids, is_last, sink)
    }

    pub fn finish(mut self, sink: &mut impl FnMut(Item) -> Result<()>) -> Result<Doubts> {
        self.release(true, sink)?;
        let mut doubts = self.queue.finish(self.time, sink)?;
        if let Some(line) = self.lost_return {
            let advice = "run strace with -o FILE, and let it show rt_sigreturn";
            doubts.gap = Some(format!("the log does not show how the call on line {line} returned; {advice}"));
        }
        Ok(doubts)
    }
}
