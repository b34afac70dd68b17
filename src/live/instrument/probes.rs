//! The probes that are in the code of one address space.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::breakpoints::DebuggerBreakpoints;
use super::internal::InternalProbe;
use super::tracer_hooks::TracerHooks;
use crate::base::Interner;
use crate::base::address::Address;
use crate::check::bind::program::LoadedModule;
use crate::lang::ir::Trigger;
use crate::live::remote::{Modules, Remote};
use crate::target::probe::{self, Body, Hook, Patcher, ProbeKind, Retry, SideStacks};
use crate::target::symbols::{Convention, Extent, ExtentKind};

/// The most bytes of padding behind a function that a patch may use.
const PADDING: u64 = 32;

/// How probes are implemented in a process: by patches that lead to generated code inside it, or by plain breakpoints
/// whose checks run in the tracer.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a process has one, and it is nearly always the larger")]
pub enum Backend {
    Patches(Patcher),
    TracerHooks(TracerHooks),
}

#[derive(Clone)]
pub struct Probes {
    backend: Backend,
    /// The separate stacks on which generated code runs, so that it needs no room on the program's own. `None` if the
    /// checks run in the tracer.
    pub stacks: Option<SideStacks>,
    pub has_shadow_stack: bool,
    /// For each automaton, the triggers that are being probed now. A trigger is what causes an event, such as the call
    /// of a function.
    pub armed: Vec<BTreeSet<Trigger>>,
    /// For each automaton, the events that it was in a state to react to at the last periodic check. A probe is removed
    /// once it has been unneeded at two checks in a row.
    pub(super) recently_awaited: Vec<BTreeSet<Trigger>>,
    /// The original code of the functions that have been looked at, by their addresses.
    bodies: BTreeMap<Address, Rc<Body>>,
    /// The start addresses of the functions that have probes in them, so that those which no longer need any can be
    /// restored.
    pub(super) hooked: BTreeSet<Address>,
    /// The functions that indirect tail calls have been seen to reach, whose returns are probed from then on.
    pub tail_callees: BTreeMap<Address, Convention>,
    /// The places between the probe on a tail call's jump and the probe on the callee's entry, each as an address and
    /// whether the probe at it has already run. The tracer delays a signal that arrives there, because the handler
    /// might never return, which would leave the tail call half recorded.
    pub within_tail_calls: BTreeSet<(Address, bool)>,
    /// The probes that the tracer has placed for its own needs, as on `fork`. When one traps to the tracer, it
    /// identifies itself by its index in here.
    pub internal: Interner<InternalProbe>,
    /// For `--verbose`, what each helper probe is for, such as "a tail call", by its address. The probes of the
    /// properties' own events are not in here.
    pub purposes: BTreeMap<Address, &'static str>,
    pub debugger: DebuggerBreakpoints,
    /// Whether `_exit` has a probe. Checkpoints need one, since they cannot be restored once the kernel has begun to
    /// end the process.
    pub stops_before_exit: bool,
}

/// The addresses of a function's code, without the padding behind it.
pub fn range_of(body: &Body) -> Range<Address> {
    body.address..body.address + body.length as u64
}

impl Probes {
    pub fn new(backend: Backend, automata: usize) -> Probes {
        Probes {
            backend,
            stacks: None,
            has_shadow_stack: false,
            armed: vec![BTreeSet::new(); automata],
            recently_awaited: vec![BTreeSet::new(); automata],
            bodies: BTreeMap::new(),
            hooked: BTreeSet::new(),
            tail_callees: BTreeMap::new(),
            within_tail_calls: BTreeSet::new(),
            internal: Interner::default(),
            purposes: BTreeMap::new(),
            debugger: DebuggerBreakpoints::default(),
            stops_before_exit: false,
        }
    }

    /// Extends the per-automaton tables to this many `automata`, after more properties have been loaded from the
    /// debugger.
    pub fn resize(&mut self, automata: usize) {
        self.armed.resize(automata, BTreeSet::new());
        self.recently_awaited.resize(automata, BTreeSet::new());
    }

    pub fn patcher(&self) -> Option<&Patcher> {
        if let Backend::Patches(patcher) = &self.backend { Some(patcher) } else { None }
    }

    pub fn patcher_mut(&mut self) -> Option<&mut Patcher> {
        if let Backend::Patches(patcher) = &mut self.backend { Some(patcher) } else { None }
    }

    pub fn tracer_hooks(&self) -> Option<&TracerHooks> {
        if let Backend::TracerHooks(hooks) = &self.backend { Some(hooks) } else { None }
    }

    /// Whether a probe would break if a debugger put a breakpoint at this address.
    pub fn relies_on(&self, address: Address) -> bool {
        self.kind_at(address).is_some() || self.patcher().is_some_and(|patcher| patcher.relies_on(address))
    }

    /// Whether the probe at this address is a jump or a breakpoint, or `None` if there is no probe.
    pub fn kind_at(&self, address: Address) -> Option<ProbeKind> {
        match &self.backend {
            Backend::Patches(patcher) => patcher.probe_kind(address),
            Backend::TracerHooks(hooks) => hooks.kind_at(address),
        }
    }

    /// Reads memory as it would be without our changes, up to the first byte that is not mapped. Returns the number of
    /// bytes read.
    pub fn read_original(&self, remote: &Remote, address: Address, bytes: &mut [u8]) -> Result<usize> {
        let length = remote.memory.read_some(address, bytes)?;
        let bytes = &mut bytes[..length];
        self.debugger.show_original(address, bytes);
        match &self.backend {
            Backend::Patches(patcher) => patcher.show_original(address, bytes),
            Backend::TracerHooks(hooks) => hooks.breakpoints.show_original(address, bytes),
        }
        Ok(length)
    }

    /// The original code of the function around an address.
    pub fn body(&mut self, remote: &Remote, modules: &Modules, address: Address) -> Result<Rc<Body>> {
        let unknown = || format!("no symbol or unwind table says where the code at {address:#x} starts and ends");
        let loaded = modules.at(address).with_context(unknown)?;
        let extent_at =
            |address| loaded.module.extent(address).or_else(|| loaded.module.extent_of_system_call(address));
        let Extent { range, kind } = extent_at(loaded.in_file(address)).with_context(unknown)?;
        let start = loaded.at(range.start);
        if let Some(body) = self.bodies.get(&start) {
            return Ok(body.clone());
        }
        let padding = (0..PADDING).take_while(|&offset| extent_at(range.end + offset).is_none()).count();
        let length = (range.end - range.start) as usize;
        let mut code = vec![0; length + padding];
        let readable = self.read_original(remote, start, &mut code)?;
        code.truncate(readable);
        let length = length.min(readable);
        let read_descriptor = |descriptor| read_rseq_descriptor(loaded, descriptor, readable as u64);
        let body = Rc::new(Body {
            sequences: probe::restartable_sequences(start, &code[..length], loaded.span(), read_descriptor),
            address: start,
            code,
            length,
            is_function: kind == ExtentKind::Function,
            has_shadow_stack: self.has_shadow_stack,
        });
        self.bodies.insert(start, body.clone());
        Ok(body)
    }

    /// Puts back the probes whose bytes have reverted to the program's original code, as after `madvise` has dropped a
    /// patched page. Returns true if any was missing.
    pub fn repair(&self, mut remote: &Remote) -> Result<bool> {
        match &self.backend {
            Backend::Patches(patcher) => patcher.repair(&mut remote),
            Backend::TracerHooks(hooks) => hooks.breakpoints.repair(remote),
        }
    }

    /// Writes to the program's own memory for a debugger. The functions that this touches lose their probes first.
    /// Returns true if there were any such functions, which the caller must then probe afresh.
    pub fn write_original(&mut self, remote: &Remote, address: Address, bytes: &[u8]) -> Result<bool> {
        let range = address..address.saturating_add(bytes.len() as u64);
        // The range is widened, because the 5-byte jump that probes a tiny function also depends on a few bytes after
        // that function's end.
        let overlaps = |body: &&Rc<Body>| {
            body.address < range.end && range.start < body.address + body.code.len() as u64 + probe::JUMP_LENGTH
        };
        let affected: Vec<_> = self.bodies.values().filter(overlaps).cloned().collect();
        self.debugger.lift(remote);
        for body in &affected {
            self.set(remote, body, &[], &[])?;
            self.bodies.remove(&body.address);
            self.hooked.remove(&body.address);
        }
        remote.forget_patches(&range);
        let written = remote.memory.write(address, bytes);
        self.debugger.plant(remote);
        written?;
        Ok(!affected.is_empty())
    }

    /// Replaces all probes in the function `body` by these `hooks`. `retries` are its jumps back to another function's
    /// entry, which must skip the probes there because they are not calls.
    pub(super) fn set(&mut self, mut remote: &Remote, body: &Body, hooks: &[Hook], retries: &[Retry]) -> Result<()> {
        match &mut self.backend {
            Backend::Patches(patcher) => patcher.set(&mut remote, body, hooks, retries, &self.debugger.avoided()),
            Backend::TracerHooks(tracer_hooks) => tracer_hooks.set(remote, body, hooks, retries),
        }
    }

    /// Drops the probes in code that has been unloaded.
    pub(super) fn forget(&mut self, span: &Range<Address>) {
        match &mut self.backend {
            Backend::Patches(patcher) => patcher.forget(span.clone()),
            Backend::TracerHooks(hooks) => hooks.forget(span),
        }
        self.bodies.retain(|address, _| !span.contains(address));
        self.hooked.retain(|address| !span.contains(address));
        self.debugger.forget(span);
    }
}

/// The four words of the kernel's `struct rseq_cs` at `descriptor`, if that could describe a restartable sequence of at
/// most `longest` bytes. The loader may not have relocated the library yet, so they are read from its file.
fn read_rseq_descriptor(loaded: &LoadedModule, descriptor: Address, longest: u64) -> Option<[u64; 4]> {
    let address = loaded.in_file(descriptor);
    let &[flags, _, length, _] = loaded.module.bytes(address)?.as_chunks().0.first_chunk()?;
    let [flags, length] = [flags, length].map(u64::from_le_bytes);
    // Test the sequence's length first. Most candidate addresses hold no `rseq_cs` at all, and reading the relocations
    // for its other fields takes time.
    if length == 0 || length > longest {
        return None;
    }
    let pointer = |offset| Some(loaded.at(loaded.module.pointer_at(address + offset)?).get());
    Some([flags, pointer(8)?, length, pointer(24)?])
}
