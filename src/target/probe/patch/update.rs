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

/// What the caller of [`Patcher::set`] wants of a body.
#[derive(Clone, PartialEq)]
struct PatchRequest {
    hooks: Vec<Hook>,
    /// For each retry, the address of its jump, and the address that the jump is to lead to.
    bypasses: Vec<(Address, Address)>,
    /// The addresses in or just behind the body that no jump may cover or borrow.
    avoid: Vec<Address>,
}

/// What the patcher knows of a body that has had hooks.
#[derive(Clone)]
pub(super) struct PatchedBody {
    listing: Arc<Listing>,
    /// The request that the code now meets, or `None` if the last change failed or its code was unmapped.
    request: Option<PatchRequest>,
    /// How many of the choices of [`Jumps`] have found no memory for their trampolines. They are not tried again.
    failed_choices: usize,
    /// The body's trampolines whose patches are in place.
    current: Trampolines,
    /// Every group of linked trampolines that has been made for the body, by the address of the group's first window.
    made: HashMap<Address, Vec<Vec<Arc<Trampoline>>>>,
}

impl PatchedBody {
    /// Forgets the patches in the range `unmapped`.
    pub(super) fn forget(&mut self, unmapped: &Range<Address>) {
        let count = self.current.len();
        self.current.retain(|address, _| !unmapped.contains(address));
        if self.current.len() < count {
            self.request = None;
        }
    }
}

/// A body whose punned jump borrows bytes from the code behind it.
struct Borrower {
    listing: Arc<Listing>,
    request: PatchRequest,
    /// The address of the first byte that the jump borrows.
    borrowed: Address,
}

impl Patcher {
    /// Makes `hooks` the hooks of `body`, in place of those that it had. No jump will cover an address in `avoid`,
    /// where a debugger has breakpoints. Other threads may be running, but their traps must wait until this returns.
    ///
    /// For a body with `retries`, call this again whenever the hooks at their entries have been set.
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
        // The jumps that borrow this body's first bytes give way while those change, and are then planned for the new
        // ones.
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

    /// Patches each of `borrowers` anew so that it borrows nothing, the farthest first.
    fn stop_borrowing(&mut self, target: &mut dyn PatchTarget, borrowers: &[Borrower]) -> Result<()> {
        for borrower in borrowers.iter().rev() {
            let mut request = borrower.request.clone();
            request.avoid.push(borrower.borrowed);
            self.set_one(target, &borrower.listing.body, request)?;
        }
        Ok(())
    }

    /// The bodies whose punned jumps borrow from the range `lender`, or from another such body, the nearest first.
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
                // A jump may reach past a function of one or two bytes, so the search goes on before such a function.
                _ if address + Pun::MOST_BORROWED as u64 > lender.start => {}
                _ => break,
            }
        }
        borrowers
    }

    /// Makes `body` meet `request`, with no regard for the bodies that borrow from it.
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

    /// Writes the trampolines that `request` needs, swaps the body's old patches for theirs, and then updates the
    /// eviction traps.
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
        // A trap that the program has itself must never be taken for a patch that has just been removed.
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

    /// Plans the windows, and finds or writes their trampolines. Each time that there is no room, it plans with fewer
    /// jumps.
    fn prepare(
        &mut self,
        target: &mut dyn PatchTarget,
        patched: &mut PatchedBody,
        requirements: &Requirements,
        avoid: &[Address],
    ) -> Result<Trampolines> {
        let listing = patched.listing.clone();
        let Body { address, code, .. } = &listing.body;
        // Symbols may overlap, so another body's patches can lie in this one.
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

    /// Finds or writes the trampolines of `windows`. Returns `None` if there is no room.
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

    /// Puts an eviction trap at each instruction of the body's trampolines that does not meet `requirements`, and takes
    /// the traps away from those that do. If there are no hooks left, any trampoline will do.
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

/// The choices of a punned jump at the end of a body, one for each number of prefixes. If the bytes behind the body
/// cannot be relied on, each is `None`, so that the later choices keep their indices.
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
