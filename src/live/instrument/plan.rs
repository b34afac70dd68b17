//! The hooks that an address space should have.
//!
//! A plan is made afresh whenever anything changes, and lists all hooks. Applying it patches the functions that are in
//! it, and restores those that were in the last plan only. So to disarm an event is to leave it out of the next plan.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;

use super::internal::{self, InternalProbe};
use super::{Instrumentation, Space, range_of};
use crate::base::address::Address;
use crate::engine::bound::Expr;
use crate::live::remote::{Modules, Remote};
use crate::target::probe::{self, Body, Hook, Retry, Step};
use crate::target::process;
use crate::target::symbols::ExtentKind;

/// Identifies one thing that a run checks: the goroutines of a Go program, or one automaton of a property.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckId {
    Choreography,
    /// One automaton of a property, by its index, which is the same in every monitored process.
    Automaton(usize),
}

/// A check that must be given up in one address space because it would miss events there, as when a probe cannot be
/// placed, with the reason.
pub struct Loss {
    pub check: CheckId,
    pub why: String,
}

pub struct Plan<'a> {
    pub instrumentation: &'a mut Instrumentation,
    pub remote: &'a Remote,
    pub modules: &'a Modules,
    functions: BTreeMap<Address, FunctionPlan>,
    /// The semaphores of static probes that should be raised, each with the checks that depend on it.
    semaphores: BTreeMap<Address, BTreeSet<CheckId>>,
    losses: Vec<Loss>,
}

/// The probes that one function of the program should have, and the checks that depend on them.
#[derive(Default)]
struct FunctionPlan {
    hooks: Vec<Hook>,
    retries: BTreeSet<Retry>,
    /// The checks that miss events if the function cannot be patched.
    users: BTreeSet<CheckId>,
}

impl<'a> Plan<'a> {
    /// Starts an empty list of the probes that `space` should have. Returns `None` if the monitor is not installed in
    /// that address space.
    pub fn new(space: &'a mut Space) -> Option<Plan<'a>> {
        let instrumentation = space.instrumentation.as_mut()?;
        instrumentation.probes.purposes.clear();
        instrumentation.probes.within_tail_calls.clear();
        Some(Plan {
            instrumentation,
            remote: &space.remote,
            modules: &space.modules,
            functions: BTreeMap::new(),
            semaphores: BTreeMap::new(),
            losses: Vec::new(),
        })
    }

    /// The original code of the function around an address.
    pub fn body(&mut self, address: Address) -> Result<Rc<Body>> {
        self.instrumentation.probes.body(self.remote, self.modules, address)
    }

    /// The address range of the whole function at `entry`, or nothing if its code cannot be read. A probe on the entry
    /// takes this as its `loops_from`, so that a jump back to the entry from within the function counts as a loop and
    /// not as a new call.
    pub fn whole_function(&mut self, entry: Address) -> Vec<Range<Address>> {
        self.body(entry).map_or_else(|_| Vec::new(), |body| vec![range_of(&body)])
    }

    /// Asks for a `hook`, which runs generated code before one instruction of the program, on behalf of the checks in
    /// `users`. Hooks at one address run in the order in which they are added.
    pub fn add(&mut self, mut hook: Hook, users: &BTreeSet<CheckId>) -> Result<()> {
        if hook.step.reads_destination {
            let extent = self.modules.extent_at(hook.address);
            hook.step.is_at_stub = extent.is_some_and(|extent| extent.kind == ExtentKind::Stub);
        }
        match self.body(hook.address) {
            Ok(body) => {
                let function = self.functions.entry(body.address).or_default();
                function.hooks.push(hook);
                function.users.extend(users);
                Ok(())
            }
            Err(error) => self.lose(users, error),
        }
    }

    /// Asks for a `hook` as [`Plan::add`] does, but one that runs before all others at its address.
    pub fn add_first(&mut self, hook: Hook, users: &BTreeSet<CheckId>) -> Result<()> {
        let body = self.body(hook.address);
        self.add(hook, users)?;
        if let Some(function) = body.ok().and_then(|body| self.functions.get_mut(&body.address)) {
            function.hooks.rotate_right(1);
        }
        Ok(())
    }

    pub fn has_hook_at(&mut self, address: Address) -> bool {
        let function = self.body(address).ok().and_then(|body| self.functions.get(&body.address));
        function.is_some_and(|function| function.hooks.iter().any(|hook| hook.address == address))
    }

    /// Asks for the `semaphore` of a static probe to be raised, on behalf of `user`.
    pub fn raise(&mut self, semaphore: Address, user: CheckId) {
        self.semaphores.entry(semaphore).or_default().insert(user);
    }

    /// Records, for the listing of `--verbose`, the `purpose` of a helper probe at an address where no event of a
    /// property happens, such as "a tail call".
    pub fn explain(&mut self, address: Address, purpose: &'static str) {
        self.instrumentation.probes.purposes.insert(address, purpose);
    }

    /// Notes that the checks in `users` will miss events because of an `error` in placing a probe. If the error means
    /// that the process has died, it is returned instead.
    pub fn lose(&mut self, users: &BTreeSet<CheckId>, error: anyhow::Error) -> Result<()> {
        if process::is_gone(&error) {
            return Err(error);
        }
        self.losses.extend(users.iter().map(|&check| Loss { check, why: format!("{error:#}") }));
        Ok(())
    }

    /// Asks for one of the tracer's own probes at `address`. It evaluates `condition` in the program, and if the value
    /// is not zero, traps to the tracer with that value and the number of `probe`.
    pub fn add_internal(
        &mut self,
        probe: InternalProbe,
        condition: &Expr,
        address: Address,
        loops_from: Vec<Range<Address>>,
        users: &BTreeSet<CheckId>,
    ) -> Result<()> {
        let step = self.internal_step(probe, condition)?;
        self.add(Hook { address, step, loops_from }, users)
    }

    /// The step of a probe that [`Plan::add_internal`] would place.
    pub fn internal_step(&mut self, probe: InternalProbe, condition: &Expr) -> Result<Step> {
        let Instrumentation { engine, machine, probes, .. } = &mut *self.instrumentation;
        let (number, _) = probes.internal.insert_full(probe);
        engine.internal_probe_step(machine, number as u64, condition)
    }

    /// Adds the probes by which the tracer follows the loader, forks and the like. Every automaton relies on them.
    pub fn add_runtime_probes(&mut self) -> Result<()> {
        let everyone = (0..self.instrumentation.probes.armed.len()).map(CheckId::Automaton).collect();
        let sites = &self.instrumentation.sites;
        let probed: Vec<_> = sites.all().map(|(.., site)| site.address).chain(sites.system_calls.samples()).collect();
        let runs_in_tracer = self.instrumentation.probes.patcher().is_none();
        for (probe, condition, address) in internal::find(self.modules, &probed) {
            // If no code can be added to the process, the probes on `madvise`, `sigaction` and the like are left out.
            // Each such call would stop at a breakpoint, and the tracer could do nothing about most of them.
            if runs_in_tracer && matches!(probe, InternalProbe::SystemCall(_)) {
                continue;
            }
            let loops_from = self.whole_function(address);
            self.explain(address, probe.purpose());
            self.add_internal(probe, &condition, address, loops_from, &everyone)?;
        }
        Ok(())
    }

    /// Has `step` run when the process is about to exit. If that cannot be arranged, no check is given up for it.
    pub fn add_at_exits(&mut self, step: Step, purpose: &'static str) -> Result<()> {
        for address in internal::exits(self.modules) {
            self.explain(address, purpose);
            self.add(Hook { address, step, loops_from: Vec::new() }, &BTreeSet::new())?;
        }
        Ok(())
    }

    /// Adds a probe on `_exit` if the process has checkpoints, so that it stops while they can still be restored. A
    /// search of the heap needs it too, since the exit takes the other threads' registers with it. Call this after the
    /// properties' probes have been added, because one of those may be at `_exit` too and must run first.
    pub fn add_exit_probes(&mut self) -> Result<()> {
        let is_searched =
            self.instrumentation.engine.monitors().iter().any(|it| it.automaton.property.asks_reachability());
        if !self.instrumentation.probes.stops_before_exit && !is_searched {
            return Ok(());
        }
        for address in internal::exits(self.modules) {
            self.explain(address, InternalProbe::Exit.purpose());
            self.add_internal(InternalProbe::Exit, &Expr::Integer(1), address, Vec::new(), &BTreeSet::new())?;
        }
        Ok(())
    }

    /// Makes the jumps from the ranges `loops_from` back to a function's `entry` skip the probes there, since they are
    /// not calls.
    ///
    /// The patcher sees one function at a time, and does this itself for the loops within it. But a `.cold` part that
    /// the compiler has split off, or a helper of the function, can jump back to the entry too.
    pub fn add_retries(&mut self, entry: Address, loops_from: &[Range<Address>], users: &BTreeSet<CheckId>) {
        if !self.body(entry).is_ok_and(|body| body.address == entry) {
            return;
        }
        for range in loops_from {
            let Some(body) = self.body(range.start).ok().filter(|body| body.address != entry) else { continue };
            for (jump, destination) in probe::branches(&body) {
                if destination == entry && range.contains(&jump) {
                    let function = self.functions.entry(body.address).or_default();
                    function.retries.insert(Retry { jump, entry });
                    function.users.extend(users);
                }
            }
        }
    }

    pub fn is_retry(&self, jump: Address) -> bool {
        self.functions.values().flat_map(|function| &function.retries).any(|retry| retry.jump == jump)
    }

    /// Patches the program's code so that it has exactly the probes that were asked for. Returns the checks for which
    /// some probe could not be placed.
    pub fn apply(mut self) -> Result<Vec<Loss>> {
        let mut functions = std::mem::take(&mut self.functions);
        let probes = &mut self.instrumentation.probes;
        let hooked_before = std::mem::replace(&mut probes.hooked, functions.keys().copied().collect());
        probes.debugger.lift(self.remote);
        let mut addresses = Vec::from_iter(&hooked_before | &probes.hooked);
        // A function that jumps back to another function's entry (a "retry", as from a `.cold` part) is patched last,
        // since that jump leads into a trampoline that must exist first. The rest go by descending address: the jump
        // patch in a tiny function borrows the first bytes of the next function, so that one is best patched before it.
        let has_retries = |address| functions.get(&address).is_some_and(|function| !function.retries.is_empty());
        addresses.sort_by_key(|&address| (has_retries(address), Reverse(address)));
        for address in addresses {
            let FunctionPlan { hooks, retries, users } = functions.remove(&address).unwrap_or_default();
            let body = self.body(address)?;
            let probes = &mut self.instrumentation.probes;
            if let Err(error) = probes.set(self.remote, &body, &hooks, &Vec::from_iter(retries)) {
                probes.hooked.insert(address);
                self.lose(&users, error)?;
            }
        }
        self.instrumentation.probes.debugger.plant(self.remote);
        self.set_semaphores()?;
        Ok(self.losses)
    }

    fn set_semaphores(&mut self) -> Result<()> {
        let (wanted, remote) = (std::mem::take(&mut self.semaphores), self.remote);
        let semaphores = &mut remote.journal.borrow_mut().semaphores;
        semaphores.lower_others(&remote.memory, |address| wanted.contains_key(address));
        for (address, users) in wanted {
            if let Err(error) = semaphores.raise(&remote.memory, address) {
                self.lose(&users, anyhow::Error::new(error).context("cannot raise the semaphore of a static probe"))?;
            }
        }
        Ok(())
    }
}
