//! Keeps the probes of an address space in line with the events that its instances are waiting for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::Agent;
use super::host::Host;
use super::modules::Modules;
use super::outside::Breakpoints;
use super::requests::{Notice, exits, own_probes};
use super::resolve::Duty;
use super::returns::Returns;
use super::space::{Checks, Space, SpaceId};

use crate::base::report::Verdict;
use crate::engine::Numbering;
use crate::engine::bound::Expr;
use crate::lang::ir::Trigger;
use crate::target::probe::{self, Body, Door, Hook, INT3, Patcher, Retry, Stacks, frame};
use crate::target::process;
use crate::target::symbols::{Convention, Extent, ExtentKind};

/// The most padding behind a function that a patch may use.
const PADDING: u64 = 32;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a process has one, and it is nearly always the larger")]
pub enum Doors {
    Patches(Patcher),
    Breakpoints(Breakpoints),
}

#[derive(Clone)]
pub struct Probes {
    pub doors: Doors,
    /// The stacks that steps run on, if they run in the program.
    pub stacks: Option<Stacks>,
    pub has_shadow_stack: bool,
    /// For each property, the triggers that have probes.
    pub armed: Vec<BTreeSet<Trigger>>,
    /// What was awaited at the last tick. A probe goes once it has been idle at two in a row.
    recently_awaited: Vec<BTreeSet<Trigger>>,
    bodies: BTreeMap<u64, Rc<Body>>,
    hooked: BTreeSet<u64>,
    /// Where open calls have gone by indirect tail calls.
    pub followed: BTreeMap<u64, Convention>,
    /// The places between the hook of a tail call and that of its callee, each with whether its own hooks are done.
    pub flights: BTreeSet<(u64, bool)>,
    pub notices: Numbering<Notice>,
    /// What the probes are for that are not the site of an event.
    pub purposes: BTreeMap<u64, &'static str>,
    /// The debugger's breakpoints, with the byte under each while it is in the code.
    pub breakpoints: BTreeMap<u64, Option<u8>>,
    /// Where the debugger has had breakpoints. It takes them out at every stop, and patches need not follow each time.
    pub avoided: BTreeSet<u64>,
    /// A `vfork` child is running in this memory, and the debugger knows nothing of it.
    pub is_lent: bool,
    /// There are checkpoints, which cannot be restored once the kernel has begun to end the process.
    pub stops_before_exit: bool,
}

/// The hooks that are wanted, by the address of their function.
pub struct Plan<'a> {
    pub checks: &'a mut Checks,
    pub host: &'a Host,
    pub modules: &'a Modules,
    hooks: BTreeMap<u64, Vec<Hook>>,
    /// By the address of the function that holds the jump.
    pub retries: BTreeMap<u64, BTreeSet<Retry>>,
    /// For each function, the properties that rely on its hooks.
    users: BTreeMap<u64, BTreeSet<usize>>,
    /// Properties that cannot have all their probes, and why.
    pub losses: Vec<(usize, String)>,
}

impl Probes {
    pub fn new(doors: Doors, properties: usize) -> Probes {
        let (bodies, hooked, followed, flights, notices, purposes, breakpoints, avoided) = Default::default();
        let armed = vec![BTreeSet::new(); properties];
        Probes {
            doors,
            stacks: None,
            has_shadow_stack: false,
            recently_awaited: armed.clone(),
            armed,
            bodies,
            hooked,
            followed,
            flights,
            notices,
            purposes,
            breakpoints,
            avoided,
            is_lent: false,
            stops_before_exit: false,
        }
    }

    /// Makes room for properties that were loaded late.
    pub fn resize(&mut self, properties: usize) {
        self.armed.resize(properties, BTreeSet::new());
        self.recently_awaited.resize(properties, BTreeSet::new());
    }

    pub fn patcher(&self) -> Option<&Patcher> {
        if let Doors::Patches(patcher) = &self.doors { Some(patcher) } else { None }
    }

    pub fn patcher_mut(&mut self) -> Option<&mut Patcher> {
        if let Doors::Patches(patcher) = &mut self.doors { Some(patcher) } else { None }
    }

    /// Whether a probe would break if a debugger put a breakpoint at this address.
    pub fn relies_on(&self, address: u64) -> bool {
        self.door(address).is_some() || self.patcher().is_some_and(|patcher| patcher.relies_on(address))
    }

    pub fn door(&self, address: u64) -> Option<Door> {
        match &self.doors {
            Doors::Patches(patcher) => patcher.door(address),
            Doors::Breakpoints(breakpoints) => breakpoints.door(address),
        }
    }

    /// Reads memory as the program itself has it, up to the first byte that is not mapped.
    pub fn read_original(&self, host: &Host, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let length = host.memory.read_some(address, bytes)?;
        for (&at, &under) in self.breakpoints.range(address..address.saturating_add(length as u64)) {
            bytes[(at - address) as usize] = under.unwrap_or(bytes[(at - address) as usize]);
        }
        match &self.doors {
            Doors::Patches(patcher) => patcher.show_original(address, &mut bytes[..length]),
            Doors::Breakpoints(breakpoints) => breakpoints.show_original(address, &mut bytes[..length]),
        }
        Ok(length)
    }

    /// The function around an address.
    pub fn body(&mut self, host: &Host, modules: &Modules, address: u64) -> Result<Rc<Body>> {
        let unknown = || format!("no symbol or unwind table says where the code at {address:#x} starts and ends");
        let loaded = modules.at(address).with_context(unknown)?;
        let Extent { range, kind } = loaded.module.extent(address.wrapping_sub(loaded.bias)).with_context(unknown)?;
        let start = loaded.at(range.start);
        if !self.bodies.contains_key(&start) {
            let padding = (0..PADDING).take_while(|offset| loaded.module.extent(range.end + offset).is_none()).count();
            let length = (range.end - range.start) as usize;
            let mut code = vec![0; length + padding];
            let readable = self.read_original(host, start, &mut code)?;
            code.truncate(readable);
            let length = length.min(readable);
            let sequences = probe::restartable_sequences(start, &code[..length], loaded.span(), |descriptor| {
                // The loader may not have relocated the library yet, so this goes by its file.
                let address = descriptor.wrapping_sub(loaded.bias);
                let &[flags, _, length, _] = loaded.module.bytes(address)?.as_chunks().0.first_chunk()?;
                let [flags, length] = [flags, length].map(u64::from_le_bytes);
                // Reading the relocations takes time, and most addresses lead to something else.
                let pointer = |offset| Some(loaded.at(loaded.module.pointer_at(address + offset)?));
                if length == 0 || length > code.len() as u64 {
                    return None;
                }
                Some([flags, pointer(8)?, length, pointer(24)?])
            });
            let (is_function, has_shadow_stack) = (kind == ExtentKind::Function, self.has_shadow_stack);
            self.bodies.insert(
                start,
                Rc::new(Body { address: start, code, length, is_function, sequences, has_shadow_stack }),
            );
        }
        Ok(self.bodies[&start].clone())
    }

    /// Takes the debugger's breakpoints out of the code, and keeps them in mind.
    pub fn lift_breakpoints(&mut self, host: &Host) {
        for (&address, under) in &mut self.breakpoints {
            // The code may have been unloaded since.
            _ = under.take().map(|byte| host.memory.write(address, &[byte]));
        }
    }

    pub fn plant_breakpoints(&mut self, host: &Host) {
        for (&address, under) in self.breakpoints.iter_mut().filter(|(_, under)| under.is_none() && !self.is_lent) {
            let byte = host.memory.read_vec(address, 1).ok().filter(|_| host.patch(address, &[INT3]).is_ok());
            *under = byte.map(|byte| byte[0]);
        }
    }

    /// Patches again where the program has got its original code back. Says whether any probe was missing.
    pub fn repair(&self, mut host: &Host) -> Result<bool> {
        match &self.doors {
            Doors::Patches(patcher) => patcher.repair(&mut host),
            Doors::Breakpoints(breakpoints) => breakpoints.repair(host),
        }
    }

    /// Has a function patched afresh from what is in memory, after `change` has altered its original code.
    pub fn around_change(
        &mut self,
        host: &Host,
        range: Range<u64>,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        // A punned jump relies on a few bytes behind its function.
        let overlaps = |body: &&Rc<Body>| {
            body.address < range.end && range.start < body.address + body.code.len() as u64 + probe::JUMP_LENGTH
        };
        let affected: Vec<_> = self.bodies.values().filter(overlaps).cloned().collect();
        self.lift_breakpoints(host);
        for body in &affected {
            self.set(host, body, &[], &[])?;
            self.bodies.remove(&body.address);
            self.hooked.remove(&body.address);
        }
        host.forget_patches(&range);
        let changed = change();
        self.plant_breakpoints(host);
        changed.map(|()| !affected.is_empty())
    }

    fn set(&mut self, mut host: &Host, body: &Body, hooks: &[Hook], retries: &[Retry]) -> Result<()> {
        match &mut self.doors {
            Doors::Patches(patcher) => {
                patcher.set(&mut host, body, hooks, retries, &Vec::from_iter(self.avoided.iter().copied()))
            }
            Doors::Breakpoints(breakpoints) => breakpoints.set(host, body, hooks, retries),
        }
    }
}

impl Checks {
    /// For a library that has been unloaded.
    pub fn forget_code(&mut self, span: &Range<u64>) {
        let probes = &mut self.probes;
        match &mut probes.doors {
            Doors::Patches(patcher) => patcher.forget(span.clone()),
            Doors::Breakpoints(breakpoints) => breakpoints.forget(span),
        }
        probes.bodies.retain(|address, _| !span.contains(address));
        probes.hooked.retain(|address| !span.contains(address));
        probes.breakpoints.retain(|address, _| !span.contains(address));
        for (address, _) in probes.followed.extract_if(.., |address, _| span.contains(address)) {
            self.engine.set_answer(&self.venue, address, 0);
        }
    }

    fn awaited(&self) -> Vec<BTreeSet<Trigger>> {
        let monitors = self.engine.monitors().iter().enumerate();
        monitors
            .map(|(number, monitor)| {
                match self.given_up.contains(&number) {
                    true => BTreeSet::new(),
                    // A recording waits for every event.
                    false if self.engine.has_tape() => monitor.automaton.triggers().into_iter().cloned().collect(),
                    false => monitor.awaited(&self.venue),
                }
            })
            .collect()
    }

    fn publish(&self, armed: &[BTreeSet<Trigger>]) {
        for (number, (monitor, armed)) in self.engine.monitors().iter().zip(armed).enumerate() {
            let all = || monitor.automaton.triggers().into_iter().cloned().collect();
            monitor.set_armed(&self.venue, &if self.given_up.contains(&number) { all() } else { armed.clone() });
        }
    }
}

impl Plan<'_> {
    pub fn body(&mut self, address: u64) -> Result<Rc<Body>> {
        self.checks.probes.body(self.host, self.modules, address)
    }

    /// Has the failure to patch a function count against these properties.
    pub fn rely_on(&mut self, function: u64, users: &BTreeSet<usize>) {
        self.users.entry(function).or_default().extend(users);
    }

    /// Asks for a hook on behalf of these properties.
    pub fn add(&mut self, mut hook: Hook, users: &BTreeSet<usize>) -> Result<()> {
        if hook.step.reads_destination
            && let Some(home) = self.modules.at(hook.address)
        {
            let extent = home.module.extent(hook.address.wrapping_sub(home.bias));
            hook.step.is_at_stub = extent.is_some_and(|extent| extent.kind == ExtentKind::Stub);
        }
        match self.body(hook.address) {
            Ok(body) => {
                self.hooks.entry(body.address).or_default().push(hook);
                self.rely_on(body.address, users);
            }
            Err(error) => self.lose(users, error)?,
        }
        Ok(())
    }

    pub fn lose(&mut self, users: &BTreeSet<usize>, error: anyhow::Error) -> Result<()> {
        if process::is_gone(&error) {
            return Err(error);
        }
        self.losses.extend(users.iter().map(|&user| (user, format!("{error:#}"))));
        Ok(())
    }

    fn notice(
        &mut self,
        notice: Notice,
        value: &Expr,
        address: u64,
        loops_from: Vec<Range<u64>>,
        users: &BTreeSet<usize>,
    ) -> Result<()> {
        let number = self.checks.probes.notices.number(notice) as u64;
        let step = self.checks.engine.notice_step(&self.checks.venue, number, value)?;
        self.add(Hook { address, step, loops_from }, users)
    }

    fn gather(&mut self) -> Result<()> {
        self.checks.probes.purposes.clear();
        self.checks.probes.flights.clear();
        let everyone = (0..self.checks.probes.armed.len()).collect();
        let probed: Vec<u64> = self.checks.sites.all().map(|(.., placement)| placement.address).collect();
        for (notice, condition, address) in own_probes(self.modules, &probed) {
            // From outside, each call would be a breakpoint, and nothing could be done about most of them.
            if matches!(notice, Notice::Call(_)) && self.checks.probes.patcher().is_none() {
                continue;
            }
            let body = self.body(address).map(|body| body.address..body.address + body.length as u64);
            self.checks.probes.purposes.insert(address, notice.purpose());
            self.notice(notice, &condition, address, body.into_iter().collect(), &everyone)?;
        }
        let (sites, mut returns) = (self.checks.sites.clone(), Returns::default());
        for (property, trigger, placement) in sites.all() {
            let (users, address, loops_from) =
                (BTreeSet::from([property]), placement.address, placement.loops_from.clone());
            let is_armed =
                self.checks.probes.armed[property].contains(trigger) && !self.checks.given_up.contains(&property);
            if is_armed {
                self.add_retries(address, &loops_from, &users);
            }
            match &placement.duty {
                Duty::AwaitChoice => {
                    let exits = self.body(address).map(|body| probe::exits(&body).returns);
                    for exit in exits.or_else(|error| self.lose(&users, error).map(|()| Vec::new()))? {
                        self.notice(
                            Notice::Choice(address),
                            &Expr::Frame(frame::register(0)),
                            exit,
                            Vec::new(),
                            &users,
                        )?;
                    }
                }
                _ if !is_armed => {}
                Duty::Unchecked(why) | Duty::Misfit(why) => {
                    self.notice(
                        Notice::Unchecked(property, trigger.clone(), why.clone()),
                        &Expr::Integer(1),
                        address,
                        loops_from,
                        &users,
                    )?;
                }
                Duty::Event(event) if matches!(trigger, Trigger::Return(_)) => returns.add(placement, *event),
                Duty::Event(event) => {
                    let step = self.checks.engine.step(&self.checks.venue, *event)?;
                    self.add(Hook { address, step, loops_from }, &users)?;
                }
            }
        }
        returns.plan(self)?;
        // This comes last, because a property may have an event there.
        for address in exits(self.modules).filter(|_| self.checks.probes.stops_before_exit).collect::<Vec<_>>() {
            self.checks.probes.purposes.insert(address, Notice::Exit.purpose());
            self.notice(Notice::Exit, &Expr::Integer(1), address, Vec::new(), &BTreeSet::new())?;
        }
        Ok(())
    }

    fn carry_out(&mut self) -> Result<()> {
        let wanted = self.hooks.keys().chain(self.retries.keys()).copied().collect();
        let before = std::mem::replace(&mut self.checks.probes.hooked, wanted);
        self.checks.probes.lift_breakpoints(self.host);
        let mut addresses = Vec::from_iter(&before | &self.checks.probes.hooked);
        // A retry leads into the trampoline of another function, which must be there first. A punned jump relies on the
        // first bytes of the next function, which are best settled first too.
        addresses.sort_by_key(|&address| (self.retries.contains_key(&address), Reverse(address)));
        for address in addresses {
            let retries = Vec::from_iter(self.retries.remove(&address).unwrap_or_default());
            let (body, hooks) = (self.body(address)?, self.hooks.remove(&address).unwrap_or_default());
            if let Err(error) = self.checks.probes.set(self.host, &body, &hooks, &retries) {
                let users = self.users.remove(&address).unwrap_or_default();
                self.checks.probes.hooked.insert(address);
                self.lose(&users, error)?;
            }
        }
        self.checks.probes.plant_breakpoints(self.host);
        Ok(())
    }
}

impl Space {
    /// Compiles what the first probes will call, and places none of them.
    pub fn compile_awaited_steps(&mut self) -> Result<()> {
        let Some(checks) = &mut self.checks else { return Ok(()) };
        checks.probes.armed = checks.awaited();
        let (hooks, retries, users, losses) = Default::default();
        Plan { checks, host: &self.host, modules: &self.modules, hooks, retries, users, losses }.gather()
    }
}

impl Agent {
    /// Makes the code and the debug registers match the triggers that are armed.
    pub(super) fn place_probes(&mut self, id: SpaceId) -> Result<()> {
        let losses = self.while_threads_run(id, |space| -> Result<_> {
            let Some(checks) = &mut space.checks else { return Ok(None) };
            let (hooks, retries, users, losses) = Default::default();
            let mut plan = Plan { checks, host: &space.host, modules: &space.modules, hooks, retries, users, losses };
            plan.gather()?;
            space.go.iter_mut().try_for_each(|go| plan.gather_go(go))?;
            plan.carry_out()?;
            Ok(Some(plan.losses))
        })??;
        let Some(losses) = losses else { return Ok(()) };
        self.update_watches(id)?;
        let checks = self.space(id)?.checks()?;
        checks.publish(&checks.probes.armed);
        self.count_threads(id);
        losses.into_iter().for_each(|(property, why)| self.give_up_on(id, property, why));
        self.list_probes(id)
    }

    /// Adds the probes that instances have come to need.
    pub(super) fn arm(&mut self, id: SpaceId) -> Result<()> {
        let checks = self.space(id)?.checks()?;
        let awaited = checks.awaited();
        checks.probes.recently_awaited.clone_from(&awaited);
        checks.probes.armed.iter_mut().zip(awaited).for_each(|(armed, awaited)| armed.extend(awaited));
        self.place_probes(id)
    }

    pub(super) fn remove_idle_probes(&mut self, id: SpaceId) -> Result<()> {
        let space = self.space(id)?;
        let (Some(checks), None, false) = (&mut space.checks, space.fork, space.is_halting) else {
            return Ok(());
        };
        let awaited = checks.awaited();
        let earlier = std::mem::replace(&mut checks.probes.recently_awaited, awaited.clone());
        let wanted = checks.probes.armed.iter().zip(awaited.iter().zip(&earlier));
        let kept: Vec<BTreeSet<_>> = wanted.map(|(armed, (now, before))| armed & &(now | before)).collect();
        if kept == checks.probes.armed {
            return Ok(());
        }
        // Only a fence orders a step with what follows here. By the next tick, every step has used one.
        if !checks.engine.demand_fences(&checks.venue) {
            return Ok(());
        }
        // An instance that starts to wait from now on asks for its probes. One that did so just before shows up here.
        checks.publish(&kept);
        let is_settled = checks.engine.monitors().iter().all(|monitor| monitor.steps_have_ended(&checks.venue));
        if !is_settled || checks.awaited().iter().zip(&kept).any(|(awaited, kept)| !awaited.is_subset(kept)) {
            checks.publish(&checks.probes.armed);
            return Ok(());
        }
        checks.probes.armed = kept;
        let Some(live) = self.threads.values().find(|thread| thread.space == id && thread.is_alive()) else {
            return Ok(());
        };
        self.spaces[&id].host.worker.set(live.tid);
        self.place_probes(id)
    }

    /// Stops checking a property in one space, where it has missed an event or is about to.
    pub(super) fn give_up_on(&mut self, id: SpaceId, property: usize, why: String) {
        self.record_giving_up(id, property);
        if let Some(checks) = self.spaces.get_mut(&id).and_then(|space| space.checks.as_mut()) {
            checks.given_up.insert(property);
        }
        self.qualify(property, Verdict::Unchecked, why);
    }

    fn list_probes(&mut self, id: SpaceId) -> Result<()> {
        if !self.options.verbose {
            return Ok(());
        }
        let space = self.space(id)?;
        let lines = space.checks.as_ref().map(|checks| super::listing::describe(checks, &space.modules));
        lines.into_iter().flatten().for_each(|line| self.say_once(line));
        Ok(())
    }
}
