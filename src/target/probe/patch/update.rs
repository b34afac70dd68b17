//! Brings the patches of one body in line with the hooks that are wanted in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use iced_x86::Mnemonic;

use super::install::{self, Trampoline};
use super::patcher::{Patcher, Trampolines};
use super::rewrite;
use crate::base::address::Address;
use crate::target::probe::decode::{FlowKind, InstructionAddresses, Listing};
use crate::target::probe::plan::{self, Jumps, NO_ROOM, Pun, Requirement, Requirements, Window, linked_groups};
use crate::target::probe::{Body, Hook, INT3, PatchTarget, ProbeEngine, Retry};

/// The probes that the caller of [`Patcher::set`] wants in one function, or in one separate part of it.
#[derive(Clone, PartialEq)]
struct PatchRequest {
    hooks: Vec<Hook>,
    /// The jumps back to a function's entry, as from its `.cold` part, that are not calls and so must skip the probes
    /// at that entry. Each pair is the jump's address, and the address just past those probes in the entry's
    /// trampoline, where it is to go instead.
    bypasses: Vec<(Address, Address)>,
    /// The addresses in or just after this code, such as a debugger's breakpoints, that a probe's jump must neither
    /// overwrite nor use as part of its offset.
    avoid: Vec<Address>,
}

/// The disassembly and the trampolines of a function, or of a separate part of one, that has or has had probes.
#[derive(Clone)]
pub(super) struct PatchedBody {
    listing: Arc<Listing>,
    /// The probes that are installed in this code now, as they were requested. It is `None` if the last change failed,
    /// or the code was unmapped.
    request: Option<PatchRequest>,
    /// How many of the ever more restrictive strategies in [`Jumps`] have failed for this code, because there was no
    /// free memory where their jumps could lead. They are not tried again.
    failed_choices: usize,
    /// The trampolines to which the jumps and breakpoints in this code lead at present.
    current: Trampolines,
    /// Every trampoline that has been generated for this function, so that it can be reused if the same probes are
    /// wanted again. Trampolines that jump into each other are stored together, under the lowest address in the program
    /// that they replace.
    made: HashMap<Address, Vec<Vec<Arc<Trampoline>>>>,
}

impl PatchedBody {
    /// Forgets the probes in the address range `unmapped`, whose code is gone.
    pub(super) fn forget(&mut self, unmapped: &Range<Address>) {
        let count = self.current.len();
        self.current.retain(|address, _| !unmapped.contains(address));
        if self.current.len() < count {
            self.request = None;
        }
    }
}

/// A function whose probe had no room for a whole jump, so that the jump uses the first bytes of the following code as
/// the end of its offset. It must be patched again whenever those bytes change.
struct Borrower {
    listing: Arc<Listing>,
    request: PatchRequest,
    /// The address of the first byte after the function that the probe's jump uses as part of its offset.
    borrowed: Address,
}

impl Patcher {
    /// Installs the probes `hooks` in the function `body`, in place of those that it had. No probe's jump will
    /// overwrite an address in `avoid`, where a debugger has breakpoints. Other threads may be running, but their traps
    /// must not be handled until this returns.
    ///
    /// `retries` are the jumps from `body` back to a function's entry, as from its `.cold` part. They are not calls, so
    /// they are redirected past the probes at that entry. If there are any, call this again whenever those probes have
    /// been set.
    pub fn set(
        &mut self,
        target: &mut dyn PatchTarget,
        body: &Body,
        hooks: &[Hook],
        retries: &[Retry],
        avoid: &[Address],
    ) -> Result<()> {
        let Some(end) = body.address.checked_add(body.code.len() as u64).filter(|&end| end < Address::new(1 << 63))
        else {
            bail!("cannot probe {:#x}: it is outside the program's address space", body.address);
        };
        let nearby = body.address..end + Pun::MOST_BORROWED as u64;
        let avoid = avoid.iter().copied().filter(|address| nearby.contains(address)).collect();
        let bypasses = retries.iter().filter_map(|retry| Some((retry.jump, self.resume_after_hooks(retry.entry)?)));
        let request = PatchRequest { hooks: hooks.to_vec(), bypasses: bypasses.collect(), avoid };
        let is_current = match self.bodies.get(&body.address) {
            Some(patched) => patched.listing.body == *body && patched.request.as_ref() == Some(&request),
            None => hooks.is_empty() && retries.is_empty(),
        };
        if is_current {
            return Ok(());
        }
        // A probe's jump at the end of the preceding function may use this one's first bytes as part of its offset.
        // Such jumps are taken out while the bytes change, and are then planned again for the new bytes.
        let borrowers = self.borrowers_of(body.address..end);
        let mut outcome = self.stop_borrowing(target, &borrowers).and_then(|()| self.set_one(target, body, request));
        for Borrower { listing, request, .. } in borrowers {
            if let Some(patched) = self.bodies.get_mut(&listing.body.address) {
                patched.failed_choices = 0;
            }
            outcome = outcome.and(self.set_one(target, &listing.body, request));
        }
        outcome
    }

    /// Each function in `borrowers` ends in a probe's jump that did not fit, and so uses the first bytes of the next
    /// function as the end of its offset. This patches each again without such a jump, lowest address first, so that
    /// those bytes can change.
    fn stop_borrowing(&mut self, target: &mut dyn PatchTarget, borrowers: &[Borrower]) -> Result<()> {
        for borrower in borrowers.iter().rev() {
            let mut request = borrower.request.clone();
            request.avoid.push(borrower.borrowed);
            self.set_one(target, &borrower.listing.body, request)?;
        }
        Ok(())
    }

    /// A probe's jump that does not fit at the end of a function borrows the next bytes as the end of its offset. This
    /// finds the functions that borrow bytes from the address range `lender`, or in turn from such a borrower. The
    /// nearest comes first.
    fn borrowers_of(&self, mut lender: Range<Address>) -> Vec<Borrower> {
        let mut borrowers = Vec::new();
        for (&address, patched) in self.bodies.range(..lender.start).rev() {
            let borrowed = patched.current.values().next_back().map(|last| last.window.borrowed());
            match (borrowed, &patched.request) {
                (Some(borrowed), Some(request)) if !borrowed.is_empty() && borrowed.end > lender.start => {
                    borrowers.push(Borrower {
                        listing: patched.listing.clone(),
                        request: request.clone(),
                        borrowed: borrowed.start,
                    });
                    lender.start = address;
                }
                // A probe's jump that does not fit in its function uses the following bytes as the end of its offset.
                // Those can span a whole function of one or two bytes, so the search for such jumps goes on past a
                // function that short.
                _ if address + Pun::MOST_BORROWED as u64 > lender.start => {}
                _ => break,
            }
        }
        borrowers
    }

    /// Installs the probes of `request` in the function `body` alone. A probe's jump at the end of the preceding
    /// function may be using the first bytes of `body` as the end of its offset, and the caller must remove that jump
    /// first.
    fn set_one(&mut self, target: &mut dyn PatchTarget, body: &Body, request: PatchRequest) -> Result<()> {
        let mut patched = match self.bodies.remove(&body.address) {
            Some(patched) if patched.listing.body == *body => patched,
            Some(patched) => {
                PatchedBody { listing: Arc::new(Listing::new(body)), request: None, failed_choices: 0, ..patched }
            }
            None => PatchedBody {
                listing: Arc::new(Listing::new(body)),
                request: None,
                failed_choices: 0,
                current: BTreeMap::new(),
                made: HashMap::new(),
            },
        };
        let outcome = self.update(target, &mut patched, &request);
        patched.request = outcome.is_ok().then_some(request);
        self.bodies.insert(body.address, patched);
        outcome
    }

    /// Writes the trampolines that `request` needs, and swaps the function's old jumps and breakpoints for ones that
    /// lead to them. Then it puts `int3`s in the outdated trampolines, to drive out any thread that is still in one.
    fn update(
        &mut self,
        target: &mut dyn PatchTarget,
        patched: &mut PatchedBody,
        request: &PatchRequest,
    ) -> Result<()> {
        let listing = patched.listing.clone();
        let PatchRequest { hooks, bypasses, avoid } = request;
        let mut requirements = plan::requirements(&listing, hooks)?;
        for &(jump, bypass) in bypasses {
            if let Some(index) = listing.starting_at(jump) {
                requirements.entry(index).or_default().bypass = Some(bypass);
            }
        }
        let wanted = self.prepare(target, patched, &requirements, avoid)?;

        let old = difference(&patched.current, &wanted);
        let new = difference(&wanted, &patched.current);
        let moved = new.iter().flat_map(|trampoline| &trampoline.window.moved).map(|moved| &moved.instruction);
        // Record where the new probes put traps, so that a trap that is reported after its probe was removed is still
        // recognised. The program's own trapping instructions, such as `int3`, are left out, or their traps would be
        // mistaken for a probe's.
        let without_own_trap = moved.filter(|it| FlowKind::of(it) != FlowKind::Trap || it.mnemonic() == Mnemonic::Hlt);
        self.trapped.extend(without_own_trap.map(|instruction| instruction.start()));
        rewrite::replace(target, &old, &new)?;
        for address in patched.current.keys() {
            self.current.remove(address);
        }
        self.current.extend(wanted.clone());
        patched.current = wanted;

        let entry = listing.body.address;
        if hooks.iter().any(|hook| hook.address == entry) && listing.has_separable_endbr() {
            self.deferred.insert(entry, listing.instructions[0].end());
        } else {
            self.deferred.remove(&entry);
        }
        self.update_evictions(target, patched, &requirements)
    }

    /// Chooses which of the function's instructions to overwrite for its probes, and finds or writes the trampolines
    /// that will run them instead. If there is no free memory where the jumps to those trampolines could lead, it
    /// chooses again, with fewer jumps and more breakpoints.
    fn prepare(
        &mut self,
        target: &mut dyn PatchTarget,
        patched: &mut PatchedBody,
        requirements: &Requirements,
        avoid: &[Address],
    ) -> Result<Trampolines> {
        let listing = patched.listing.clone();
        let Body { address, code, .. } = &listing.body;
        // Symbols may overlap, so the probes of another function can have overwritten bytes of this one.
        let foreign: BTreeSet<_> = (self.overlapping(*address..*address + code.len() as u64))
            .filter(|trampoline| !patched.current.contains_key(&trampoline.window.address))
            .flat_map(|trampoline| Address::each_in(trampoline.window.patched()))
            .collect();
        let avoid: Vec<_> = avoid.iter().chain(&foreign).copied().collect();
        let choices = match self.engine {
            ProbeEngine::Auto => {
                let mut choices = puns(target, &listing, &avoid);
                choices.extend([Some(Jumps::Any), Some(Jumps::Near), Some(Jumps::Forbidden(NO_ROOM))]);
                choices
            }
            ProbeEngine::Trap => vec![Some(Jumps::Forbidden("the trap engine was chosen"))],
        };
        let mut refused = None;
        for (failed_choices, &jumps) in choices.iter().enumerate().skip(patched.failed_choices) {
            let Some(jumps) = jumps else { continue };
            let windows = plan::windows(&listing, requirements, &avoid, jumps);
            if refused.as_ref() == Some(&windows) {
                continue;
            }
            refused = Some(windows.clone());
            ensure!(
                !windows.iter().any(|window| foreign.contains(&window.address)),
                "cannot probe the function at {address:#x}: it shares code with another function that is probed"
            );
            if let Some(trampolines) = self.provide(target, patched, windows)? {
                patched.failed_choices = failed_choices;
                return Ok(trampolines);
            }
        }
        bail!("cannot probe the function at {address:#x}: there is no free memory within 2 GiB of it")
    }

    /// Returns a trampoline for each of `windows`, the runs of instructions to relocate. It reuses an earlier one for
    /// the same run, or else writes a new one. Returns `None` if there is no free memory in reach.
    fn provide(
        &mut self,
        target: &mut dyn PatchTarget,
        patched: &mut PatchedBody,
        windows: Vec<Window>,
    ) -> Result<Option<Trampolines>> {
        let mut provided = Trampolines::new();
        for group in linked_groups(windows) {
            let made = patched.made.entry(group[0].address).or_default();
            let known = made.iter().position(|old| old.iter().map(|it| &it.window).eq(&group));
            let index = known.unwrap_or(made.len());
            if known.is_none() {
                let Some(built) = install::trampolines(&group, self.directory, &mut self.arena, target)? else {
                    return Ok(None);
                };
                made.push(built.into_iter().map(Arc::new).collect());
                self.code.extend(made[index].iter().map(|it| (it.map.range.start, it.map.clone())));
            }
            provided.extend(made[index].iter().map(|it| (it.window.address, it.clone())));
        }
        Ok(Some(provided))
    }

    /// Makes threads leave the function's old trampolines, where they could miss a probe that is now wanted. In each
    /// trampoline, it puts an `int3` before every relocated instruction whose probes fall short of `requirements`, and
    /// removes it where they suffice again. If no probes are wanted any more, no `int3` is needed.
    fn update_evictions(
        &mut self,
        target: &mut dyn PatchTarget,
        patched: &PatchedBody,
        requirements: &Requirements,
    ) -> Result<()> {
        let idle = Requirement::default();
        for trampoline in patched.made.values().flatten().flatten() {
            for (index, moved) in trampoline.window.moved.iter().enumerate() {
                let original = moved.instruction.start();
                let address = trampoline.entries[index].before_hooks;
                let wanted = patched.listing.starting_at(original).and_then(|index| requirements.get(&index));
                let must_evict = !requirements.is_empty() && !moved.requirement.serves_for(wanted.unwrap_or(&idle));
                if must_evict && !self.evictions.contains_key(&address) {
                    target.patch(address, &[INT3])?;
                    target.serialise();
                    self.evictions.insert(address, original);
                    self.trapped.insert(address);
                } else if !must_evict && self.evictions.contains_key(&address) {
                    target.patch(address, &[trampoline.first_bytes[index]])?;
                    self.evictions.remove(&address);
                }
            }
        }
        Ok(())
    }
}

/// The ways to fit a probe's jump into fewer than five bytes at the end of a function, by letting its offset overlap
/// the bytes that follow. There is one for each number of no-op prefixes before the jump. If the following bytes are
/// unreadable or in `avoid`, each is `None`, because the caller remembers failed strategies by their index.
fn puns(target: &mut dyn PatchTarget, listing: &Listing, avoid: &[Address]) -> Vec<Option<Jumps>> {
    let end = listing.instructions.last().map_or(listing.body.address, |last| last.end());
    let mut following = [0; Pun::MOST_BORROWED];
    let is_avoided = avoid.iter().any(|address| (end..end + following.len() as u64).contains(address));
    let is_usable = !is_avoided && target.read(end, &mut following).is_ok();
    (0..=Pun::MOST_PREFIXES).map(|prefixes| is_usable.then_some(Jumps::Punned(Pun { prefixes, following }))).collect()
}

/// The trampolines in `these` that are not in `others`.
fn difference<'a>(these: &'a Trampolines, others: &Trampolines) -> Vec<&'a Trampoline> {
    let is_shared = |address, trampoline| others.get(address).is_some_and(|other| Arc::ptr_eq(other, trampoline));
    these.iter().filter(|(address, it)| !is_shared(*address, *it)).map(|(_, it)| it.as_ref()).collect()
}
