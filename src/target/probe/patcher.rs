//! The patches of one address space.
//!
//! A thread can be in a trampoline that has just been retired: the step that asked for a new hook returns into one, and
//! a loop can stay in one for good. So where a retired trampoline would pass an instruction without doing what is now
//! wanted there, it gets a *fence*: an `int3` that [`Patcher::redirect`] resolves like any other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use iced_x86::Mnemonic;

use super::arena::Arena;
use super::listing::{Flow, Listing};
use super::plan::{self, Duties, Jumps, NO_ROOM};
use super::trampoline::{self, CodeMap, Entries, Trampoline};
use super::window::{Duty, Pun, Window, linked_groups};
use super::{Body, Directory, Door, Engine, Hook, INT3, Position, Retry, Target, displaced, rewrite};

/// Trampolines by an address.
type Trampolines = BTreeMap<u64, Arc<Trampoline>>;

/// What is wanted of a body.
#[derive(Clone, PartialEq)]
struct Request {
    hooks: Vec<Hook>,
    /// The jump of each retry, and where it is to lead.
    bypasses: Vec<(u64, u64)>,
    avoid: Vec<u64>,
}

/// What is known of a body that has had hooks.
#[derive(Clone)]
struct Site {
    listing: Arc<Listing>,
    /// What the code now reflects.
    request: Option<Request>,
    /// How many of the engine's choices of jumps have found no room.
    setbacks: usize,
    /// By the address of the window.
    current: Trampolines,
    /// Every group of linked trampolines made so far, by the address of its first window.
    made: HashMap<u64, Vec<Vec<Arc<Trampoline>>>>,
}

#[derive(Clone)]
pub struct Patcher {
    engine: Engine,
    directory: Directory,
    arena: Arena,
    sites: BTreeMap<u64, Site>,
    /// Those in use, by the address of the window.
    current: Trampolines,
    /// All the code that has been written, by its own address.
    code: BTreeMap<u64, Arc<CodeMap>>,
    /// The address of the copy of each instruction that has been stepped.
    displaced: HashMap<u64, u64>,
    /// Hooks at an `endbr64` that run behind it, with the address where they do.
    deferred: HashMap<u64, u64>,
    /// For each fence, the program's address that it stands for.
    fences: BTreeMap<u64, u64>,
    trapped: BTreeSet<u64>,
}

impl Patcher {
    pub fn new(engine: Engine, directory: Directory) -> Self {
        Self {
            engine,
            directory,
            arena: Arena::default(),
            sites: BTreeMap::new(),
            current: BTreeMap::new(),
            code: BTreeMap::new(),
            displaced: HashMap::new(),
            deferred: HashMap::new(),
            fences: BTreeMap::new(),
            trapped: BTreeSet::new(),
        }
    }

    /// Makes these the hooks of this body. No jump will cover an address in `avoid`, where a debugger has breakpoints.
    /// Other threads may be running, but their traps must wait until this returns.
    /// For a body with retries, call it again whenever the hooks at their entries have been set.
    pub fn set(
        &mut self,
        target: &mut dyn Target,
        body: &Body,
        hooks: &[Hook],
        retries: &[Retry],
        avoid: &[u64],
    ) -> Result<()> {
        let Some(end) = body.address.checked_add(body.code.len() as u64).filter(|&end| end < 1 << 63) else {
            bail!("cannot probe {:#x}: it is outside the program's address space", body.address);
        };
        let nearby = body.address..end + Pun::MOST_BORROWED as u64;
        let avoid = avoid.iter().copied().filter(|address| nearby.contains(address)).collect();
        let bypasses = retries.iter().filter_map(|retry| Some((retry.jump, self.resume_after_hooks(retry.entry)?)));
        let request = Request { hooks: hooks.to_vec(), bypasses: bypasses.collect(), avoid };
        let is_current = match self.sites.get(&body.address) {
            Some(site) => site.listing.body == *body && site.request.as_ref() == Some(&request),
            None => hooks.is_empty() && retries.is_empty(),
        };
        if is_current {
            return Ok(());
        }
        // The jumps that borrow this body's first bytes give way while those change, and are then planned for the new ones.
        let borrowers = self.borrowers_of(body.address..end);
        let mut outcome = borrowers.iter().rev().try_for_each(|(listing, request, borrowed)| {
            let avoid = request.avoid.iter().copied().chain([*borrowed]).collect();
            self.set_one(target, &listing.body, Request { avoid, ..request.clone() })
        });
        outcome = outcome.and_then(|()| self.set_one(target, body, request));
        for (listing, request, _) in borrowers {
            self.sites.entry(listing.body.address).and_modify(|site| site.setbacks = 0);
            outcome = outcome.and(self.set_one(target, &listing.body, request));
        }
        outcome
    }

    /// The bodies whose punned jumps rely on these bytes, or on the bytes of such a body, nearest first. Each comes with
    /// its request, and the first address that it borrows.
    fn borrowers_of(&self, mut lender: Range<u64>) -> Vec<(Arc<Listing>, Request, u64)> {
        let mut borrowers = Vec::new();
        for (&address, site) in self.sites.range(..lender.start).rev() {
            let borrowed = site.current.values().next_back().map(|last| last.window.borrowed());
            match (borrowed, &site.request) {
                (Some(borrowed), Some(request)) if !borrowed.is_empty() && borrowed.end > lender.start => {
                    borrowers.push((site.listing.clone(), request.clone(), borrowed.start));
                    lender.start = address;
                }
                // A jump may reach past a function of one or two bytes.
                _ if address + Pun::MOST_BORROWED as u64 > lender.start => {}
                _ => break,
            }
        }
        borrowers
    }

    fn set_one(&mut self, target: &mut dyn Target, body: &Body, request: Request) -> Result<()> {
        let mut site = match self.sites.remove(&body.address) {
            Some(site) if site.listing.body == *body => site,
            Some(site) => Site { listing: Arc::new(Listing::new(body)), request: None, setbacks: 0, ..site },
            None => Site {
                listing: Arc::new(Listing::new(body)),
                request: None,
                setbacks: 0,
                current: BTreeMap::new(),
                made: HashMap::new(),
            },
        };
        let outcome = self.update(target, &mut site, &request);
        site.request = outcome.is_ok().then_some(request);
        self.sites.insert(body.address, site);
        outcome
    }

    /// Patches again where the program has got its original code back, as by dropping a page. Says whether any patch was
    /// missing, for that reason or another.
    pub fn repair(&self, target: &mut dyn Target) -> Result<bool> {
        let (mut is_any_missing, mut reverted) = (false, Vec::new());
        for trampoline in self.current.values() {
            let mut bytes = vec![0; trampoline.patch.len()];
            if target.read(trampoline.window.address, &mut bytes).is_ok() && bytes != trampoline.patch {
                is_any_missing = true;
                // Anything but the original code is the program's own business, such as a patch of its own.
                let mut known = bytes.iter().zip(trampoline.patch.iter().zip(&trampoline.window.original));
                if known.all(|(byte, (patched, original))| byte == patched || byte == original) {
                    reverted.push(trampoline.as_ref());
                }
            }
        }
        rewrite::replace(target, &[], &reverted)?;
        Ok(is_any_missing)
    }

    /// Drops the patches in code that is gone, and writes nothing.
    pub fn forget(&mut self, unmapped: Range<u64>) {
        for site in self.sites.values_mut() {
            if site.current.extract_if(.., |address, _| unmapped.contains(address)).count() > 0 {
                site.request = None;
            }
        }
        self.current.retain(|address, _| !unmapped.contains(address));
        self.deferred.retain(|address, _| !unmapped.contains(address));
        self.trapped.retain(|address| !unmapped.contains(address));
    }

    pub fn door(&self, hook_address: u64) -> Option<Door> {
        self.covering(self.where_hooks_run(hook_address)).map(|trampoline| trampoline.window.door)
    }

    /// For an instruction start under a current patch, or a fence, where to go on so that its hooks run and then it.
    pub fn redirect(&self, address: u64) -> Option<u64> {
        match self.fences.get(&address) {
            Some(&original) => Some(self.entries(original).map_or(original, |entries| entries.before_hooks)),
            None => self.entries(address).map(|entries| entries.before_hooks),
        }
    }

    /// For an instruction start under a current patch, where to go on so that it runs without its hooks.
    pub fn resume_after_hooks(&self, address: u64) -> Option<u64> {
        self.entries(self.where_hooks_run(address)).map(|entries| entries.after_hooks)
    }

    /// Whether this instruction start has held a trap at some time, and the program has none of its own there.
    pub fn was_patched(&self, address: u64) -> bool {
        self.trapped.contains(&address)
    }

    /// What an address means, if it is in any trampoline, current or retired.
    pub fn locate(&self, pc: u64) -> Option<Position> {
        Some(self.code_at(pc)?.position(pc))
    }

    /// If a call of steps starts at this address, where it goes on once the thread has a frame.
    pub fn frame_entry(&self, pc: u64) -> Option<u64> {
        self.code_at(pc)?.frame_entries.iter().find(|&&(start, _)| start == pc).map(|&(_, framed)| framed)
    }

    /// The address of a copy of the instruction in a trampoline that `code` starts with, and of a stop behind it.
    pub fn displace(&mut self, target: &mut dyn Target, pc: u64, code: &[u8]) -> Result<Option<u64>> {
        if !self.displaced.contains_key(&pc)
            && let Some(copy) = displaced::build(code, pc, &mut self.arena, target)?
        {
            self.displaced.insert(pc, copy.range.start);
            self.code.insert(copy.range.start, Arc::new(copy));
        }
        Ok(self.displaced.get(&pc).copied())
    }

    /// Whether a jump covers this address, or relies on the byte there.
    pub fn relies_on(&self, address: u64) -> bool {
        let mut nearest = self.current.range(..=address).rev().take(Pun::MOST_BORROWED + 1);
        nearest.any(|(_, trampoline)| address < trampoline.window.borrowed().end)
    }

    /// Replaces patches by the original code in bytes that were read from `address`.
    pub fn show_original(&self, address: u64, bytes: &mut [u8]) {
        for trampoline in self.overlapping(address..address.saturating_add(bytes.len() as u64)) {
            for (patched, &original) in trampoline.window.patched().zip(&trampoline.window.original) {
                if let Some(byte) = patched.checked_sub(address).and_then(|offset| bytes.get_mut(offset as usize)) {
                    *byte = original;
                }
            }
        }
    }

    /// The mappings that it has made.
    pub fn regions(&self) -> impl Iterator<Item = Range<u64>> {
        self.arena.chunks.iter().cloned()
    }

    fn code_at(&self, pc: u64) -> Option<&CodeMap> {
        let (_, map) = self.code.range(..=pc).next_back()?;
        map.range.contains(&pc).then_some(map)
    }

    fn where_hooks_run(&self, address: u64) -> u64 {
        self.deferred.get(&address).copied().unwrap_or(address)
    }

    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Arc<Trampoline>> {
        let before_end = self.current.range(..range.end).rev().map(|(_, trampoline)| trampoline);
        before_end.take_while(move |trampoline| trampoline.window.patched().end > range.start)
    }

    fn covering(&self, address: u64) -> Option<&Arc<Trampoline>> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    fn entries(&self, address: u64) -> Option<Entries> {
        self.covering(address)?.entries_for(address)
    }

    fn update(&mut self, target: &mut dyn Target, site: &mut Site, request: &Request) -> Result<()> {
        let (listing, Request { hooks, bypasses, avoid }) = (site.listing.clone(), request);
        let mut duties = plan::duties(&listing, hooks)?;
        for &(jump, bypass) in bypasses {
            if let Some(index) = listing.starting_at(jump) {
                duties.entry(index).or_default().bypass = Some(bypass);
            }
        }
        let wanted = self.prepare(target, site, &duties, avoid)?;

        let (old, new) = (difference(&site.current, &wanted), difference(&wanted, &site.current));
        let moved = new.iter().flat_map(|trampoline| &trampoline.window.moved).map(|moved| &moved.instruction);
        let quiet = moved.filter(|it| Flow::of(it) != Flow::Trap || it.mnemonic() == Mnemonic::Hlt);
        self.trapped.extend(quiet.map(|instruction| instruction.ip()));
        rewrite::replace(target, &old, &new)?;
        for address in site.current.keys() {
            self.current.remove(address);
        }
        self.current.extend(wanted.clone());
        site.current = wanted;

        let entry = listing.body.address;
        if hooks.iter().any(|hook| hook.address == entry) && listing.has_separable_marker() {
            self.deferred.insert(entry, listing.instructions[0].next_ip());
        } else {
            self.deferred.remove(&entry);
        }
        self.update_fences(target, site, &duties)
    }

    /// Plans windows and sees that they have trampolines, with fewer jumps each time that there is no room.
    fn prepare(
        &mut self,
        target: &mut dyn Target,
        site: &mut Site,
        duties: &Duties,
        avoid: &[u64],
    ) -> Result<Trampolines> {
        let listing = site.listing.clone();
        let Body { address, code, .. } = &listing.body;
        // Symbols may overlap, and then another body's patches can lie in this one.
        let foreign: BTreeSet<_> = (self.overlapping(*address..address + code.len() as u64))
            .filter(|trampoline| !site.current.contains_key(&trampoline.window.address))
            .flat_map(|trampoline| trampoline.window.patched())
            .collect();
        let avoid: Vec<_> = avoid.iter().chain(&foreign).copied().collect();
        let choices = match self.engine {
            Engine::Auto => {
                let mut choices = puns(target, &listing, &avoid);
                choices.extend([Some(Jumps::Any), Some(Jumps::Near), Some(Jumps::Forbidden(NO_ROOM))]);
                choices
            }
            Engine::Trap => vec![Some(Jumps::Forbidden("the trap engine was chosen"))],
        };
        let mut refused = None;
        for (setbacks, &jumps) in choices.iter().enumerate().skip(site.setbacks) {
            let Some(jumps) = jumps else { continue };
            let windows = plan::windows(&listing, duties, &avoid, jumps);
            if refused.replace(windows.clone()).as_ref() == Some(&windows) {
                continue;
            }
            ensure!(
                !windows.iter().any(|window| foreign.contains(&window.address)),
                "cannot probe the function at {address:#x}: it shares code with another function that is probed"
            );
            if let Some(trampolines) = self.provide(target, site, windows)? {
                site.setbacks = setbacks;
                return Ok(trampolines);
            }
        }
        bail!("cannot probe the function at {address:#x}: there is no free memory within 2 GiB of it")
    }

    /// Finds or builds the trampolines of these windows. `None` if there is no room.
    fn provide(
        &mut self,
        target: &mut dyn Target,
        site: &mut Site,
        windows: Vec<Window>,
    ) -> Result<Option<Trampolines>> {
        let mut provided = Trampolines::new();
        for group in linked_groups(windows) {
            let made = site.made.entry(group[0].address).or_default();
            let known = made.iter().position(|old| old.iter().map(|it| &it.window).eq(&group));
            let index = known.unwrap_or(made.len());
            if known.is_none() {
                let Some(built) = trampoline::build(&group, self.directory, &mut self.arena, target)? else {
                    return Ok(None);
                };
                made.push(built.into_iter().map(Arc::new).collect());
                self.code.extend(made[index].iter().map(|it| (it.map.range.start, it.map.clone())));
            }
            provided.extend(made[index].iter().map(|it| (it.window.address, it.clone())));
        }
        Ok(Some(provided))
    }

    fn update_fences(&mut self, target: &mut dyn Target, site: &Site, duties: &Duties) -> Result<()> {
        let idle = Duty::default();
        for trampoline in site.made.values().flatten().flatten() {
            for (moved, entries) in trampoline.window.moved.iter().zip(&trampoline.entries) {
                let (original, address) = (moved.instruction.ip(), entries.before_hooks);
                let wanted = site.listing.starting_at(original).and_then(|index| duties.get(&index));
                let needs_fence = !duties.is_empty() && !moved.duty.serves_for(wanted.unwrap_or(&idle));
                if needs_fence && !self.fences.contains_key(&address) {
                    target.patch(address, &[INT3])?;
                    target.serialise();
                    self.fences.insert(address, original);
                    self.trapped.insert(address);
                } else if !needs_fence && self.fences.contains_key(&address) {
                    target.patch(address, &[entries.first_byte])?;
                    self.fences.remove(&address);
                }
            }
        }
        Ok(())
    }
}

/// A pun for each number of prefixes. They are all `None` if the bytes behind the body cannot be relied on.
fn puns(target: &mut dyn Target, listing: &Listing, avoid: &[u64]) -> Vec<Option<Jumps>> {
    let end = listing.instructions.last().map_or(listing.body.address, |last| last.next_ip());
    let mut following = [0; Pun::MOST_BORROWED];
    let is_avoided = avoid.iter().any(|address| (end..end + following.len() as u64).contains(address));
    let is_usable = !is_avoided && target.read(end, &mut following).is_ok();
    (0..=Pun::MOST_PREFIXES).map(|prefixes| is_usable.then_some(Jumps::Punned(Pun { prefixes, following }))).collect()
}

/// Those of `these` that are not among `others`.
fn difference<'a>(these: &'a Trampolines, others: &Trampolines) -> Vec<&'a Trampoline> {
    let is_shared = |address, trampoline| others.get(address).is_some_and(|other| Arc::ptr_eq(other, trampoline));
    these.iter().filter(|(address, it)| !is_shared(*address, *it)).map(|(_, it)| it.as_ref()).collect()
}
