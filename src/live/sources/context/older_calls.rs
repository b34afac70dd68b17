//! The calls that are open when the checks begin, as at an attach.
//!
//! A search finds those that still have their frames. One that has made a tail call has left no mark, so it is recognised
//! here, by the instruction that made the call.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use super::{caller_at, publish_callers};
use crate::base::address::Address;
use crate::check::bind::program::LoadedModule;
use crate::check::enclosing::inlined_obstacle;
use crate::engine::role;
use crate::live::instrument::{Caller, CheckId, Enclosing, Loss, Space};
use crate::live::remote::{Modules, Remote};
use crate::target::arch::Instruction;
use crate::target::process::{Pid, thread};
use crate::target::symbols::{ExtentKind, MOST_FRAMES, call_before, tail_jumps_around};

/// The most functions that are followed from one function by way of tail jumps.
const MOST_TAIL_CALLEES: usize = 1000;
/// The most PLT stubs that lie between a call and its function.
const MOST_STUBS: usize = 4;

/// Looks at the stacks of the stopped `threads` for the functions that `inside` asks about for the first time. Returns
/// the checks that cannot go on, because a thread may be in an inlined copy, or has too deep a stack.
pub fn note_older_calls(space: &mut Space, threads: &[Pid]) -> Result<Vec<Loss>> {
    let Space { remote, modules, instrumentation: Some(instrumentation), .. } = space else { return Ok(Vec::new()) };
    let mut stacks = None;
    let mut losses = Vec::new();
    for ((automaton, function), enclosing) in &mut instrumentation.sites.enclosing {
        if !std::mem::take(&mut enclosing.is_new) || enclosing.hidden.is_empty() && enclosing.tail_jumps.is_empty() {
            continue;
        }
        let unwind = |&tid: &Pid| Some(modules.unwind(remote, &thread::registers(tid).ok()?));
        let stacks = stacks.get_or_insert_with(|| Vec::from_iter(threads.iter().filter_map(unwind)));
        let code = Code { remote, modules };
        let holds_copy = |range: Range<Address>| enclosing.hidden.iter().any(|copy| range.contains(copy));
        if stacks.iter().flatten().filter_map(|&frame| code.function_at(inside(frame))).any(holds_copy) {
            losses.push(Loss { check: CheckId::Automaton(*automaton), why: inlined_obstacle(function) });
        }
        if stacks.iter().any(|stack| stack.len() == MOST_FRAMES) {
            let why = format!("a stack was too deep at the attach to tell whether a call of `{function}` is open");
            losses.push(Loss { check: CheckId::Automaton(*automaton), why });
        }
        if !enclosing.tail_jumps.is_empty() {
            code.note_tail_calls(enclosing, stacks);
        }
    }
    publish_callers(instrumentation)?;
    Ok(losses)
}

/// An address in the instruction that a frame is at, from its pc and whether that is a return address.
fn inside((pc, is_return_address): (Address, bool)) -> Address {
    pc.saturating_sub(is_return_address.into())
}

/// The code of a process, with the choices that its loader has made so far.
struct Code<'a> {
    remote: &'a Remote,
    modules: &'a Modules,
}

impl Code<'_> {
    fn note_tail_calls(&self, enclosing: &mut Enclosing, stacks: &[Vec<(Address, bool)>]) {
        let own = Vec::from_iter(enclosing.code().cloned());
        let is_own = |address: Address| own.iter().any(|range| range.contains(&address));
        let callees = self.tail_callees(own.iter().map(|range| range.start).collect());
        let leaves_by_pointer = own.iter().any(|range| self.jumps_by_pointer(range.start));
        let may_reach_anything = callees.iter().any(|&callee| self.jumps_by_pointer(callee));
        let main = self.modules.loaded.first().and_then(|home| Some(home.at(home.module.symbol("main")?.start)));
        for pair in stacks.iter().flat_map(|stack| stack.windows(2)) {
            let (return_address, true) = pair[1] else { continue };
            let running = self.behind_stubs(inside(pair[0]));
            let running = self.function_at(running).map_or(running, |code| code.start);
            let called = self.modules.at(return_address - 1).and_then(|home| {
                let call = call_before(&home.module, home.in_file(return_address))?;
                Some(self.behind_stubs(self.destination(home, &call)?))
            });
            let older_calls = match called {
                _ if is_own(running) => continue,
                Some(called) if is_own(called) => role::WAS_CALLING,
                _ if called == Some(running) => continue,
                _ if callees.contains(&running) => role::MAY_HAVE_CALLED,
                Some(called) if may_reach_anything && self.tail_callees(vec![called]).into_iter().any(is_own) => {
                    role::MAY_HAVE_CALLED
                }
                // The C library calls `main` through a pointer, in every program.
                None if leaves_by_pointer && main != Some(running) => role::MAY_HAVE_CALLED,
                _ => continue,
            };
            enclosing.callers.insert(return_address, Caller { older_calls, ..caller_at(self.modules, return_address) });
        }
    }

    fn function_at(&self, address: Address) -> Option<Range<Address>> {
        Some(self.modules.extent_at(address)?.range)
    }

    /// Where a call or a jump in `home` leads, if it is direct or goes through a word at a fixed address of the GOT.
    fn destination(&self, home: &LoadedModule, branch: &Instruction) -> Option<Address> {
        let is_in_got =
            |slot: &_| [".got", ".got.plt"].iter().filter_map(|it| home.module.section(it)).any(|it| it.contains(slot));
        match branch.relative_address() {
            Some(slot) => self.remote.memory.read_pointer(home.at(Some(slot).filter(is_in_got)?)).ok(),
            None => Some(home.at(branch.target()?)),
        }
    }

    fn tail_destinations(&self, address: Address) -> Vec<Address> {
        let Some(home) = self.modules.at(address) else { return Vec::new() };
        let jumps = tail_jumps_around(&home.module, home.in_file(address));
        jumps.iter().filter_map(|jump| self.destination(home, jump)).collect()
    }

    /// Whether the function around `address` has a tail jump whose destination is not fixed.
    fn jumps_by_pointer(&self, address: Address) -> bool {
        let Some(home) = self.modules.at(address) else { return false };
        tail_jumps_around(&home.module, home.in_file(address)).iter().any(|jump| self.destination(home, jump).is_none())
    }

    /// `address`, or if that is in a PLT stub, the function that the stub leads to.
    fn behind_stubs(&self, address: Address) -> Address {
        let is_stub = |address| self.modules.extent_at(address).is_some_and(|extent| extent.kind == ExtentKind::Stub);
        let next = |&address: &Address| if is_stub(address) { self.tail_destinations(address).pop() } else { None };
        std::iter::successors(Some(address), next).take(MOST_STUBS + 1).last().unwrap_or(address)
    }

    /// The starts of the functions that the code at `pending` can reach by tail jumps to fixed destinations.
    fn tail_callees(&self, mut pending: Vec<Address>) -> BTreeSet<Address> {
        let mut reached = BTreeSet::new();
        while let Some(address) = pending.pop().filter(|_| reached.len() < MOST_TAIL_CALLEES) {
            if self.function_at(address).is_some_and(|code| reached.insert(code.start)) {
                pending.extend(self.tail_destinations(address));
            }
        }
        reached
    }
}
