//! The patches of one address space, and the questions that the tracer asks about them.
//!
//! A thread can be in a trampoline that has just been retired: the step that asked for a new hook returns into one, and
//! a loop can stay in one for good. So where a retired trampoline would pass an instruction without doing what is now
//! wanted there, it gets an *eviction trap*: an `int3` that [`Patcher::redirect`] resolves like any other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::arena::Arena;
use super::install::{self, Trampoline};
use super::rewrite;
use super::update::PatchedBody;
use crate::base::address::Address;
use crate::target::probe::codegen::trampoline::EntryPoints;
use crate::target::probe::plan::Pun;
use crate::target::probe::stopped::CodeMap;
use crate::target::probe::{PatchTarget, ProbeEngine, ProbeKind, StackDirectory, TrampolinePosition};

/// Trampolines, by the address of the first of the program's instructions that each replaces.
pub(super) type Trampolines = BTreeMap<Address, Arc<Trampoline>>;

/// Puts probes in the code of one address space, and keeps track of the overwritten instructions and their trampolines.
/// [`Patcher::set`] changes the probes of one function.
#[derive(Clone)]
pub struct Patcher {
    pub(super) engine: ProbeEngine,
    pub(super) directory: StackDirectory,
    pub(super) arena: Arena,
    /// Every function, or separate part of one, that has ever had probes, by its start address.
    pub(super) bodies: BTreeMap<Address, PatchedBody>,
    /// The trampolines in use: those to which a jump or a breakpoint in the program's code leads at present.
    pub(super) current: Trampolines,
    /// The address map of every piece of generated code that has ever been written to the target, by its start address.
    /// Old ones are kept, because a thread may still be running in them.
    pub(super) code: BTreeMap<Address, Arc<CodeMap>>,
    /// The copies that were made for displaced single-stepping. The address of an instruction in a trampoline maps to
    /// that of its copy, which is followed by code that stops the thread for the tracer.
    displaced: HashMap<Address, Address>,
    /// For each `endbr64` at a function's entry whose probes were put on the next instruction, so that it need not be
    /// overwritten, the address of that next instruction.
    pub(super) deferred: HashMap<Address, Address>,
    /// The `int3`s that have been put in outdated trampolines to drive threads out of them. Each one's address maps to
    /// that of the program's instruction at which the thread is to go on.
    pub(super) evictions: BTreeMap<Address, Address>,
    /// Every address at which a probe has ever put a trapping opcode where the program has none, as
    /// [`Patcher::was_patched`] reports.
    pub(super) trapped: BTreeSet<Address>,
}

impl Patcher {
    pub fn new(engine: ProbeEngine, directory: StackDirectory) -> Self {
        Self {
            engine,
            directory,
            arena: Arena::default(),
            bodies: BTreeMap::new(),
            current: BTreeMap::new(),
            code: BTreeMap::new(),
            displaced: HashMap::new(),
            deferred: HashMap::new(),
            evictions: BTreeMap::new(),
            trapped: BTreeSet::new(),
        }
    }

    /// Writes the probes' jumps and breakpoints again wherever the program's original code has come back, as happens
    /// when it drops a page with `madvise`. Returns whether any probe was missing, even one that could not be rewritten
    /// because the program has modified that code.
    pub fn repair(&self, target: &mut dyn PatchTarget) -> Result<bool> {
        let mut is_any_missing = false;
        let mut reverted = Vec::new();
        for trampoline in self.current.values() {
            let mut bytes = vec![0; trampoline.patch.len()];
            if target.read(trampoline.window.address, &mut bytes).is_ok() && bytes != trampoline.patch {
                is_any_missing = true;
                // The probe is written again only if each byte is either the probe's or the original one. Any other
                // value means that the program has modified its own code, which is left alone.
                let mut known = bytes.iter().zip(trampoline.patch.iter().zip(&trampoline.window.original));
                if known.all(|(byte, (patched, original))| byte == patched || byte == original) {
                    reverted.push(trampoline.as_ref());
                }
            }
        }
        rewrite::replace(target, &[], &reverted)?;
        Ok(is_any_missing)
    }

    /// Forgets the patches in the range `unmapped`, whose code is gone, and writes nothing.
    pub fn forget(&mut self, unmapped: Range<Address>) {
        for patched in self.bodies.values_mut() {
            patched.forget(&unmapped);
        }
        self.current.retain(|address, _| !unmapped.contains(address));
        self.deferred.retain(|address, _| !unmapped.contains(address));
        self.trapped.retain(|address| !unmapped.contains(address));
    }

    /// Whether the probe at `hook_address` is reached by a jump or by a breakpoint, or `None` if there is no probe
    /// there.
    pub fn probe_kind(&self, hook_address: Address) -> Option<ProbeKind> {
        self.covering(self.where_hooks_run(hook_address)).map(|trampoline| trampoline.window.kind)
    }

    /// The address at which a thread that has trapped at `address` is to go on, so that it runs the probes there and
    /// then the relocated instruction. Returns `None` unless `address` is the start of an instruction that a probe has
    /// overwritten, or an `int3` that was put in an outdated trampoline.
    pub fn redirect(&self, address: Address) -> Option<Address> {
        match self.evictions.get(&address) {
            Some(&original) => Some(self.entries(original).map_or(original, |entries| entries.before_hooks)),
            None => self.entries(address).map(|entries| entries.before_hooks),
        }
    }

    /// The address in a trampoline at which a thread runs the instruction from `address`, but skips the probes on it.
    /// Returns `None` unless a probe has overwritten that instruction.
    pub fn resume_after_hooks(&self, address: Address) -> Option<Address> {
        self.entries(self.where_hooks_run(address)).map(|entries| entries.after_hooks)
    }

    /// Whether the patcher has ever put a trap at `address`, where the program has none of its own. A thread may report
    /// such a trap after the patch has been removed.
    pub fn was_patched(&self, address: Address) -> bool {
        self.trapped.contains(&address)
    }

    /// How the state of a thread that is stopped at `pc` relates to the program's own, if `pc` is in a trampoline.
    /// Trampolines that are no longer in use count too.
    pub fn locate(&self, pc: Address) -> Option<TrampolinePosition> {
        Some(self.code_at(pc)?.position(pc))
    }

    /// If `pc` is where a trampoline starts to save the program's registers, returns the address just after the first
    /// stage of that, which finds a save area and puts rax, r15, rsp and the flags in it. The tracer can do that stage
    /// for a stopped thread, and resume it at the returned address.
    pub fn frame_entry(&self, pc: Address) -> Option<Address> {
        self.code_at(pc)?.frame_entries.get(&pc).copied()
    }

    /// Prepares a displaced single step of the trampoline's instruction at `pc`, whose bytes are `code`. It finds or
    /// writes a copy that is followed by a stop for the tracer, and returns the copy's address. Returns `None` for a
    /// branch or the like, or if there is no free memory in reach.
    pub fn displace(&mut self, target: &mut dyn PatchTarget, pc: Address, code: &[u8]) -> Result<Option<Address>> {
        if !self.displaced.contains_key(&pc)
            && let Some(copy) = install::displaced_copy(code, pc, &mut self.arena, target)?
        {
            self.displaced.insert(pc, copy.range.start);
            self.code.insert(copy.range.start, Arc::new(copy));
        }
        Ok(self.displaced.get(&pc).copied())
    }

    /// Whether changing the byte at `address` would break a probe: either the probe has overwritten it, or the probe's
    /// jump uses that byte of the following code as part of its offset.
    pub fn relies_on(&self, address: Address) -> bool {
        let mut nearest = self.current.range(..=address).rev().take(Pun::MOST_BORROWED + 1);
        nearest.any(|(_, trampoline)| address < trampoline.window.borrowed().end)
    }

    /// Hides the probes in `bytes`, which were read from the traced process at `address`: their jumps and breakpoints
    /// are replaced by the program's original code.
    pub fn show_original(&self, address: Address, bytes: &mut [u8]) {
        for trampoline in self.overlapping(address..address.saturating_add(bytes.len() as u64)) {
            for (patched, &original) in Address::each_in(trampoline.window.patched()).zip(&trampoline.window.original) {
                if let Some(byte) = patched.offset_from(address).and_then(|offset| bytes.get_mut(offset as usize)) {
                    *byte = original;
                }
            }
        }
    }

    /// The mappings that hold the trampolines.
    pub fn regions(&self) -> impl Iterator<Item = Range<Address>> {
        self.arena.chunks.iter().cloned()
    }

    fn code_at(&self, pc: Address) -> Option<&CodeMap> {
        let (_, map) = self.code.range(..=pc).next_back()?;
        map.range.contains(&pc).then_some(map)
    }

    fn where_hooks_run(&self, address: Address) -> Address {
        self.deferred.get(&address).copied().unwrap_or(address)
    }

    /// The trampolines in use whose jump or breakpoint overwrites any of the program's code in `range`, from the
    /// highest address down.
    pub(super) fn overlapping(&self, range: Range<Address>) -> impl Iterator<Item = &Arc<Trampoline>> {
        let before_end = self.current.range(..range.end).rev().map(|(_, trampoline)| trampoline);
        before_end.take_while(move |trampoline| trampoline.window.patched().end > range.start)
    }

    fn covering(&self, address: Address) -> Option<&Arc<Trampoline>> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    fn entries(&self, address: Address) -> Option<EntryPoints> {
        self.covering(address)?.entries_for(address)
    }
}
