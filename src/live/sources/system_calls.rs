//! The entry and the return of a system call.
//!
//! The `syscall` instruction stays where it is, because the kernel restarts a call at that address, and the C library
//! cancels a thread by whether a signal finds it there. The entry is probed on the instructions that lead to it, and the
//! return on the one that follows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::{Definer, EventSource, Found, Search};
use crate::base::address::Address;
use crate::base::diagnostic::one_line_message;
use crate::check::bind::program::{LoadedModule, bind_system_call};
use crate::engine::EventId;
use crate::engine::bound::Expr;
use crate::lang::ir::{BinaryOp, Trigger};
use crate::live::instrument::{CheckId, Instrumentation, InternalProbe, Plan};
use crate::target::arch::SYSCALL_LENGTH;
use crate::target::arch::system_call::{ARGUMENTS, number_of};
use crate::target::probe::{Hook, Step, frame};
use crate::target::symbols::{Operator, SystemCallSite};

/// The system calls that can make memory executable, each with the flag in its third argument that does so.
pub const MAKING_CODE: [(i64, i32); 4] = [
    (libc::SYS_mmap, libc::PROT_EXEC),
    (libc::SYS_mprotect, libc::PROT_EXEC),
    (libc::SYS_pkey_mprotect, libc::PROT_EXEC),
    (libc::SYS_shmat, libc::SHM_EXEC),
];

#[derive(Default)]
pub struct SystemCalls {
    /// The steps to run before a system call, in order, each with the number of the call that it is for.
    before: Vec<(u32, Step)>,
    /// For each system call whose return is watched, the step that records its entry.
    recorders: BTreeMap<u32, Step>,
    users: BTreeSet<CheckId>,
}

impl EventSource for SystemCalls {
    fn handles(&self, trigger: &Trigger) -> bool {
        trigger.system_call().is_some()
    }

    fn resolve(&self, search: &mut Search, trigger: &Trigger) -> Result<Found> {
        let Instrumentation { engine, sites, .. } = &mut *search.instrumentation;
        let bound = bind_system_call(search.property, trigger, search.libraries, engine.has_record_ring());
        let (event, found) = match bound {
            Ok(event) => (Ok(engine.add_event(search.automaton, event)), Found::Somewhere),
            Err(error) => (Err(one_line_message(&error)), Found::Mismatch(Some(error), Definer::Exporter)),
        };
        sites.system_calls.events.insert((search.automaton, trigger.clone()), event);
        Ok(found)
    }

    fn finish(&mut self, plan: &mut Plan) -> Result<()> {
        let Instrumentation { sites, probes, given_up, .. } = &*plan.instrumentation;
        let mut armed = Vec::new();
        for ((automaton, trigger), event) in &sites.system_calls.events {
            if probes.armed.get(*automaton).is_none() || given_up.contains(automaton) {
                continue;
            }
            self.users.insert(CheckId::Automaton(*automaton));
            if probes.armed[*automaton].contains(trigger) {
                let number = trigger.system_call().and_then(number_of).context("there is no such system call")?;
                armed.push(Armed { automaton: *automaton, trigger: trigger.clone(), number, event: event.clone() });
            }
        }
        if self.users.is_empty() {
            return Ok(());
        }
        self.make_steps(plan, &armed)?;
        for (loaded, mapped) in plan.instrumentation.sites.system_calls.code.clone() {
            let calls = loaded.module.system_calls();
            for site in calls.sites.iter().filter(|site| mapped.contains(&loaded.at(site.address))) {
                self.hook(plan, &loaded, site)?;
            }
            for call in calls.unobservable.iter().filter(|call| mapped.contains(&loaded.at(call.witness))) {
                for event in armed.iter().filter(|event| call.obstacle.hides(event.number, event.trigger.is_return())) {
                    let why = format!("`{}` cannot be observed where {}", event.trigger, call.obstacle.reason());
                    let users = BTreeSet::from([CheckId::Automaton(event.automaton)]);
                    let address = loaded.at(call.witness);
                    plan.add_internal(event.unchecked(why), &Expr::Integer(1), address, Vec::new(), &users)?;
                }
            }
        }
        Ok(())
    }
}

/// An event on the system call `number` that an automaton waits for.
struct Armed {
    automaton: usize,
    trigger: Trigger,
    number: u32,
    event: Result<EventId, String>,
}

impl Armed {
    fn unchecked(&self, why: String) -> InternalProbe {
        InternalProbe::UncheckedEvent { automaton: self.automaton, trigger: self.trigger.clone(), why }
    }
}

impl SystemCalls {
    /// Generates the steps that all the instructions which can make a call share.
    fn make_steps(&mut self, plan: &mut Plan, armed: &[Armed]) -> Result<()> {
        let mut returns: BTreeMap<u32, Vec<EventId>> = BTreeMap::new();
        for each in armed {
            let step = match &each.event {
                Ok(event) if each.trigger.is_return() => {
                    returns.entry(each.number).or_default().push(*event);
                    continue;
                }
                Ok(event) => plan.instrumentation.engine.step(&plan.instrumentation.machine, *event)?,
                Err(why) => plan.internal_step(each.unchecked(why.clone()), &Expr::Integer(1))?,
            };
            self.before.push((each.number, step));
        }
        for (number, events) in returns {
            let step = plan.instrumentation.engine.system_call_record_step(&plan.instrumentation.machine, &events)?;
            self.recorders.insert(number, step);
        }

        let has_flag = |position: usize, flag: i32| {
            let argument = Expr::Frame(frame::register(ARGUMENTS[position]));
            Expr::word(Operator::And, argument, Expr::Integer(flag.into()))
        };
        for (number, flag) in MAKING_CODE {
            let mut condition = has_flag(2, flag);
            // A JIT compiler makes such calls all the time. After its first, only a new library is news.
            if plan.instrumentation.sites.system_calls.has_foreign_code {
                if number != libc::SYS_mmap {
                    continue;
                }
                let maps_file = Expr::Not(Box::new(has_flag(3, libc::MAP_ANONYMOUS)));
                condition = Expr::binary(BinaryOp::And, condition, maps_file);
            }
            self.before.push((number as u32, plan.internal_step(InternalProbe::SystemCall(number), &condition)?));
        }
        Ok(())
    }

    /// Adds the hooks around one `syscall` instruction, unless it makes none of the calls that are watched.
    fn hook(&self, plan: &mut Plan, loaded: &LoadedModule, site: &SystemCallSite) -> Result<()> {
        let address = loaded.at(site.address);
        let end = (address + SYSCALL_LENGTH).get();
        let recorders = self.recorders.iter().map(|(&number, &step)| (number, step)).filter(|_| site.next.is_some());
        let [before, recorders] = [self.before.clone(), recorders.collect()]
            .map(|steps| Vec::from_iter(steps.into_iter().filter(|&(number, _)| site.can_make(number))));
        if before.is_empty() && recorders.is_empty() {
            return Ok(());
        }

        let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
        let is_always_recorded = site.numbers.as_ref().is_some_and(|numbers| numbers.len() == recorders.len());
        let first = if recorders.is_empty() || is_always_recorded {
            None
        } else {
            Some(engine.system_call_record_step(machine, &[])?)
        };
        let step = engine.system_call_step(machine, end, first, &[&before[..], &recorders[..]].concat())?;
        match &site.predecessors {
            Some(predecessors) => {
                for &predecessor in predecessors {
                    self.add(plan, loaded.at(predecessor), Step { leads_to: Some(address), ..step })?;
                }
            }
            None => self.add(plan, address, step)?,
        }

        if let Some(next) = site.next.filter(|_| !recorders.is_empty()).map(|next| loaded.at(next)) {
            let runs_in_place = !plan.has_hook_at(address);
            let Instrumentation { engine, machine, .. } = &mut *plan.instrumentation;
            let step = engine.system_call_return_step(machine, end, runs_in_place)?;
            plan.explain(next, "the return of a system call");
            plan.add_first(Hook { address: next, step, loops_from: Vec::new() }, &self.users)?;
        }
        Ok(())
    }

    fn add(&self, plan: &mut Plan, address: Address, step: Step) -> Result<()> {
        plan.explain(address, "a system call");
        plan.add(Hook { address, step, loops_from: Vec::new() }, &self.users)
    }
}
