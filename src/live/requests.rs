//! What generated code asks of the agent, and the probes that the agent places for itself.

use anyhow::{Result, bail};

use super::handlers::RAISED_BY_CHECKS;
use super::modules::Modules;
use super::returns::is_lazy_binding;
use super::space::SpaceId;
use super::stacks::STACKS_FOR_SANDBOX;
use super::thread::Followed;
use super::{Agent, Cause};
use crate::check::bind::program::Loaded;
use crate::engine::bound::{Expr, View};
use crate::engine::{Ask, LAYOVER};
use crate::lang::ir::{BinaryOp, Trigger};
use crate::target::probe::frame;
use crate::target::process::{Pid, loader};
use crate::target::symbols::{Convention, Operator};

/// The DWARF numbers of the first three arguments.
const ARGUMENTS: [u8; 3] = [5, 4, 1];
/// LeakSanitizer stops the other threads by tracing them, which fails if we do.
const STOP_THE_WORLD: &str = "_ZN11__sanitizer12StopTheWorldEPFvRKNS_20SuspendedThreadsListEPvES3_";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Notice {
    Loader,
    Fork,
    Sandbox,
    /// The C library is about to make the system call of this number.
    Call(i64),
    LeakCheck,
    Exit,
    /// The resolver at this address returns its choice.
    Choice(u64),
    /// A property's event has happened where it cannot be checked, for this reason.
    Unchecked(usize, Trigger, String),
}

impl Notice {
    pub fn purpose(&self) -> &'static str {
        match self {
            Notice::Loader => "the loading of libraries",
            Notice::Fork => "a fork",
            Notice::Sandbox => "a new seccomp filter",
            Notice::Call(libc::SYS_mlockall) => "the locking of all memory",
            Notice::Call(libc::SYS_rt_sigaction) => "a new handler for a trap or a fault",
            Notice::Call(_) => "the dropping of pages of code",
            Notice::LeakCheck => "a sanitizer's leak check",
            Notice::Exit => "the exit, while there are checkpoints",
            Notice::Choice(_) => "the choice of an indirect function",
            Notice::Unchecked(..) => "an event that cannot be checked",
        }
    }
}

/// The agent's own probes, each with its condition and address. `probed` has the addresses of the properties' sites.
pub fn own_probes(modules: &Modules, probed: &[u64]) -> Vec<(Notice, Expr, u64)> {
    let [first, second, third] = ARGUMENTS.map(|number| Expr::Frame(frame::register(number)));
    let first_argument_is = |value: i64| {
        let argument = first.clone().viewed(View::Integer { bits: 32, signed: true });
        Expr::binary(BinaryOp::Equal, argument, Expr::Integer(value.into()))
    };
    // Allocators give advice all the time, so only that on a module with probes is worth a stop.
    let touches_probes = |start: &Expr, length: &Expr| {
        let mut touches = Expr::Integer(0);
        for span in modules.loaded.iter().map(Loaded::span).filter(|span| probed.iter().any(|it| span.contains(it))) {
            let end = Expr::word(Operator::Add, start.clone(), length.clone());
            let starts_before = Expr::binary(BinaryOp::Less, start.clone(), Expr::Integer(span.end.into()));
            let ends_behind = Expr::binary(BinaryOp::Greater, end, Expr::Integer(span.start.into()));
            touches = Expr::binary(BinaryOp::Or, touches, Expr::binary(BinaryOp::And, starts_before, ends_behind));
        }
        touches
    };
    let is_advice = Expr::binary(BinaryOp::And, first_argument_is(libc::SYS_madvise), touches_probes(&second, &third));
    let is_raised = RAISED_BY_CHECKS.map(|signal| first_argument_is(signal.into()));
    let is_raised = is_raised.into_iter().fold(Expr::Integer(0), |any, next| Expr::binary(BinaryOp::Or, any, next));
    let sets_action = Expr::binary(BinaryOp::NotEqual, second.clone(), Expr::Integer(0));
    let sets_handler = Expr::binary(BinaryOp::And, is_raised, sets_action);
    // Of each list of names, the first that a module has is the one.
    let wanted: [(&[&str], _, _); 10] = [
        (&["_dl_debug_state"], Notice::Loader, Expr::Integer(1)),
        (&["_Fork", "fork"], Notice::Fork, Expr::Integer(1)),
        (&["prctl"], Notice::Sandbox, first_argument_is(libc::PR_SET_SECCOMP.into())),
        (&["syscall"], Notice::Sandbox, first_argument_is(libc::SYS_seccomp)),
        (&["madvise"], Notice::Call(libc::SYS_madvise), touches_probes(&first, &second)),
        (&["syscall"], Notice::Call(libc::SYS_madvise), is_advice),
        (&["mlockall"], Notice::Call(libc::SYS_mlockall), Expr::Integer(1)),
        (&["syscall"], Notice::Call(libc::SYS_mlockall), first_argument_is(libc::SYS_mlockall)),
        (&["__libc_sigaction", "sigaction"], Notice::Call(libc::SYS_rt_sigaction), sets_handler),
        (&[STOP_THE_WORLD], Notice::LeakCheck, Expr::Integer(1)),
    ];
    let in_module = |loaded: &Loaded| {
        let find = |names: &[&str]| {
            let start = names.iter().find_map(|name| loaded.module.symbol(name))?.start;
            loaded.module.extent(start).map(|_| loaded.at(start))
        };
        // Any program can have a function of its own that is called `fork`.
        let is_c_library = loaded.module.symbol("__libc_start_main").is_some();
        wanted
            .iter()
            .filter(|(_, notice, _)| is_c_library || matches!(notice, Notice::Loader | Notice::LeakCheck))
            .filter_map(|(names, notice, condition)| Some((notice.clone(), condition.clone(), find(names)?)))
            .collect::<Vec<_>>()
    };
    modules.loaded.iter().flat_map(in_module).collect()
}

/// The C library's `_exit`.
pub fn exits(modules: &Modules) -> impl Iterator<Item = u64> {
    let libraries = modules.loaded.iter().filter(|loaded| loaded.module.symbol("__libc_start_main").is_some());
    libraries.filter_map(|loaded| Some(loaded.at(loaded.module.symbol("_exit")?.start)))
}

impl Agent {
    /// Answers a step of this stopped thread. Zero is a refusal.
    pub(super) fn answer(&mut self, tid: Pid, ask: Ask, first: u64, second: u64) -> Result<u64> {
        let is_failing = matches!(self.ending, Some(super::Ending::Failure(_)));
        let (thread, space) = self.thread_and_space(tid)?;
        let id = thread.space;
        space.host.worker.set(tid);
        space.print();
        // Of the processes that borrow another's memory, only a `vfork` child goes by its parent's identity.
        let is_vfork_child = thread.process != space.owner && thread.identity != tid.as_raw() as u64;
        let checks = space.checks()?;
        match ask {
            Ask::Drain => {}
            Ask::Fence => self.while_threads_run(id, |space| {
                space.checks.iter().for_each(|checks| checks.engine.fence_lanes(&checks.venue));
            })?,
            // This answer is not kept, because the parent has the same thread pointer.
            Ask::Thread if is_vfork_child => return Ok(thread.identity | (tid.as_raw() as u64) << 32),
            Ask::Thread => {
                if !thread.shares_pointer {
                    checks.engine.set_answer(&checks.venue, first, thread.identity);
                    thread.pointer = Some(first);
                }
                return Ok(thread.identity);
            }
            _ if is_failing => return Ok(0),
            Ask::Memory => checks.engine.grow(&checks.venue, first)?,
            Ask::Judge => return self.judge(tid, first as usize, second),
            Ask::GoMove => return self.rule_on_move(tid, first, second),
            Ask::GoAlarm => self.on_go_alarm(tid, first, second)?,
            Ask::Order => self.take_order(tid, first as usize, second)?,
            Ask::Store => return self.store(tid, first as usize, second),
            Ask::Confusion => self.doubt_returns(),
            Ask::Arm => self.arm(id)?,
            Ask::Follow => return self.follow(id, first),
            Ask::Notice => match checks.probes.notices.items().get(first as usize).cloned() {
                Some(notice) => self.take_notice(tid, id, notice, second)?,
                None => bail!("the program has overwritten the monitor's memory"),
            },
            Ask::Read | Ask::ReadText => return Ok(0),
        }
        Ok(1)
    }

    fn follow(&mut self, id: SpaceId, destination: u64) -> Result<u64> {
        let space = self.space(id)?;
        let answer = if is_lazy_binding(&space.modules, destination) { LAYOVER } else { 1 };
        let is_go = space.modules.at(destination).is_some_and(|loaded| loaded.module.is_go());
        let home = space.modules.at(destination).filter(|_| is_go);
        let site = home.map(|home| home.module.site_at(destination.wrapping_sub(home.bias))).transpose()?;
        let convention = site.map_or(Convention::SystemV, |site| site.convention);
        if space.checks()?.probes.followed.insert(destination, convention).is_none() {
            self.place_probes(id)?;
        }
        let checks = self.space(id)?.checks()?;
        checks.engine.set_answer(&checks.venue, destination, answer);
        Ok(answer)
    }

    fn take_notice(&mut self, tid: Pid, id: SpaceId, notice: Notice, value: u64) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let host = space.host.clone();
        let checks = space.checks()?;
        match notice {
            Notice::Loader if checks.sites.is_ready => self.update_modules(id, false)?,
            Notice::Loader => {
                // The loader also calls when it starts on the first libraries, which can be searched once all are there.
                let rendezvous = loader::find_rendezvous(&host.memory, &host.auxv)?;
                if rendezvous
                    .map(|address| loader::Rendezvous::read(&host.memory, address))
                    .transpose()?
                    .is_none_or(|state| state.consistent)
                {
                    self.update_modules(id, true)?;
                }
            }
            Notice::Fork if !host.can_reach_child_of(tid)? => {
                // The probes could not be taken out of the child, so they must go before it is made.
                self.begin_halt(id);
                bail!("the program is about to fork, but is not dumpable and has a seccomp filter");
            }
            Notice::Fork => thread.followed = Some(Followed::ToFork),
            Notice::Call(number) => thread.followed = Some(Followed::ToCall(number)),
            Notice::Sandbox => {
                checks.engine.allow_system_calls(&checks.venue, false);
                if !crate::target::process::can_suspend_seccomp(tid) {
                    // If even this is refused, what is mapped already may well be enough.
                    _ = checks.engine.grow_to_limit(&checks.venue);
                    _ = checks.stacks().and_then(|stacks| stacks.grow(&mut &*host, STACKS_FOR_SANDBOX));
                }
            }
            Notice::LeakCheck => self.raise(tid, Cause::LeakCheck)?,
            Notice::Exit => {
                // As the exit itself would.
                self.pause(id, |_| true);
                self.accuse_pending(tid)?;
            }
            Notice::Choice(resolver) => {
                checks.sites.record_choice(resolver, value);
                self.resolve(id, false)?;
            }
            Notice::Unchecked(property, trigger, why) => {
                if checks.engine.monitors()[property].awaited(&checks.venue).contains(&trigger) {
                    self.give_up_on(id, property, why);
                    self.place_probes(id)?;
                }
            }
        }
        Ok(())
    }
}
