//! Chooses the windows for a body's hooks.
//!
//! Each instruction with a duty takes the cheapest window that works, merged with the windows that it overlaps. A
//! window works if every direct branch into its interior gets a window too, from which it is linked to the moved copy.
//! That search has a fixed budget for each duty, which keeps planning linear.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use iced_x86::Mnemonic;

use super::listing::{Flow, Listing, destination};
use super::window::{Duty, Moved, Pun, Window};
use super::{Door, Hook, JUMP_LENGTH};

const MAX_WINDOW_BYTES: usize = 256;
/// How many windows may be tried for one duty, those of redirected branches included.
const ATTEMPTS: usize = 200;
/// How long a chain of windows may be in which each exists only for a branch into the one before.
const MAX_DEPTH: usize = 4;

// What a window costs, in rough proportion to the time that it adds. Each instruction costs 1.
const MERGE_COST: usize = 2;
const MARKER_COST: usize = 4;
/// The return from a moved call is mispredicted.
const CALL_COST: usize = 24;
const BRANCH_COST: usize = 16;
/// An instruction that may be reached in a way that cannot be seen here, and then traps.
const HIDDEN_ENTRY_COST: usize = 1000;

/// Which jumps may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jumps {
    /// Any, and this pun where the end of the body has no room for a whole one.
    Punned(Pun),
    Any,
    /// Only those whose offset has a free top byte, so that the trampoline may be close by.
    Near,
    /// None, for this reason.
    Forbidden(&'static str),
}

/// Duties by the index of their instruction.
pub type Duties = BTreeMap<usize, Duty>;

pub fn duties(listing: &Listing, hooks: &[Hook]) -> Result<Duties> {
    let mut hooked: BTreeMap<usize, Vec<&Hook>> = BTreeMap::new();
    for hook in hooks {
        let address = hook.address;
        let index = (listing.starting_at(address).filter(|&index| index < listing.own))
            .with_context(|| format!("cannot probe {address:#x}: no instruction of the function starts there"))?;
        let (flow, instruction) = (listing.flow(index), &listing.instructions[index]);
        let is_jump = matches!(flow, Flow::Jump | Flow::Conditional | Flow::IndirectJump);
        let counts = instruction.is_loop() || instruction.is_loopcc();
        ensure!(
            !hook.step.reads_destination
                || (is_jump && !counts)
                || (listing.falls_out(index) && !listing.jumps_out(index)),
            "cannot probe the destination of the instruction at {address:#x}: it is not a plain jump"
        );
        hooked.entry(index).or_default().push(hook);
    }
    if hooked.contains_key(&0) && listing.has_separable_marker() {
        let at_marker = hooked.remove(&0).unwrap_or_default();
        hooked.entry(1).or_default().splice(..0, at_marker);
    }

    let mut duties = Duties::new();
    for (&index, hooks) in &hooked {
        duties.entry(index).or_default().steps = hooks.iter().map(|hook| hook.step).collect();
        for &source in listing.sources(index) {
            let from = listing.instructions[source].ip();
            let runs = |hook: &&&Hook| !hook.loops_from.iter().any(|range| range.contains(&from));
            let remaining: Vec<_> = hooks.iter().filter(runs).map(|hook| hook.step).collect();
            if remaining.len() < hooks.len() && matches!(listing.flow(source), Flow::Jump | Flow::Conditional) {
                duties.entry(source).or_default().looping = Some(remaining);
            }
        }
    }
    for &index in duties.keys() {
        if let Some(why) = listing.why_pinned(index) {
            bail!("cannot probe {:#x}: {why}", listing.instructions[index].ip());
        }
    }
    Ok(duties)
}

/// Windows that hold every duty, in ascending order. No jump covers an address in `avoid`.
pub fn windows(listing: &Listing, duties: &Duties, avoid: &[u64], jumps: Jumps) -> Vec<Window> {
    let avoided = avoid.iter().filter_map(|&address| listing.holding(address)).collect();
    let mut planner = Planner { listing, avoided, jumps, runs: BTreeMap::new(), journal: Vec::new(), attempts: 0 };
    let mut refusals = Vec::new();
    for &index in duties.keys() {
        planner.attempts = ATTEMPTS;
        planner.journal.clear();
        refusals.extend(planner.cover(index, MAX_DEPTH).err().map(|reason| (index, reason)));
    }
    let breakpoints = (refusals.into_iter().filter(|&(index, _)| planner.run_holding(index).is_none()))
        .map(|(index, reason)| (index..index + 1, Door::Breakpoint(reason)));
    let mut windows: Vec<_> = (planner.runs.iter().map(|(&start, &end)| (start..end, Door::Jump)))
        .chain(breakpoints)
        .map(|(run, door)| planner.window(run, door, duties))
        .collect();
    windows.sort_by_key(|window| window.address);
    windows
}

/// A run of instructions, by their indices.
type Run = Range<usize>;
/// Why a jump is not possible.
type Refusal = &'static str;

pub const NO_ROOM: Refusal = "there is no free memory where a jump from here could lead";
const TOO_SHORT: Refusal = "there are fewer than five bytes of movable code here";
const BRANCHED_INTO: Refusal = "a branch leads into the bytes that a jump would cover";

struct Planner<'a> {
    listing: &'a Listing,
    avoided: BTreeSet<usize>,
    jumps: Jumps,
    /// The start and end of each run that gets a jump.
    runs: BTreeMap<usize, usize>,
    /// Former entries of `runs`, to take attempts back.
    journal: Vec<(usize, Option<usize>)>,
    attempts: usize,
}

impl Planner<'_> {
    fn run_holding(&self, index: usize) -> Option<Run> {
        self.runs.range(..=index).next_back().map(|(&start, &end)| start..end).filter(|run| run.contains(&index))
    }

    /// Puts the instruction under a jump, or changes nothing.
    fn cover(&mut self, index: usize, depth: usize) -> Result<(), Refusal> {
        if let Jumps::Forbidden(reason) = self.jumps {
            return Err(reason);
        }
        if self.run_holding(index).is_some() {
            return Ok(());
        }
        if depth == 0 {
            return Err(BRANCHED_INTO);
        }
        let mut refusal = None;
        let mut candidates = Vec::new();
        for shortest in self.shortest_runs(index) {
            let start = self.run_holding(shortest.start).map_or(shortest.start, |run| run.start);
            let end = self.run_holding(shortest.end - 1).map_or(shortest.end, |run| run.end);
            match self.cost(start..end) {
                Ok(cost) => candidates.push((cost, start..end)),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        candidates.sort_by_key(|(cost, _)| *cost);
        // A pun comes last, because it needs a mapping of its own, and changes with the next function's patches.
        candidates.extend(self.punned_runs(index).filter_map(|run| Some((self.cost(run.clone()).ok()?, run))));
        for (_, run) in candidates {
            self.attempts = self.attempts.checked_sub(1).ok_or(BRANCHED_INTO)?;
            if self.try_run(run, depth) {
                return Ok(());
            }
            refusal = Some(BRANCHED_INTO);
        }
        Err(refusal.unwrap_or(TOO_SHORT))
    }

    /// The runs that hold the instruction and just have room for a jump, latest first.
    fn shortest_runs(&self, index: usize) -> Vec<Run> {
        let has_room = |run: Run| self.listing.bytes(run).len() as u64 >= JUMP_LENGTH;
        let mut runs = Vec::new();
        for start in (0..=index).rev() {
            let end = (index + 1..=self.listing.instructions.len()).find(|&end| has_room(start..end));
            runs.extend(end.map(|end| start..end));
            if end == Some(index + 1) {
                break;
            }
        }
        runs
    }

    /// The runs from the instruction, or from one before it, to the end of the body that are too short for a jump.
    fn punned_runs(&self, index: usize) -> impl Iterator<Item = Run> {
        let end = self.listing.instructions.len();
        let runs = (0..=index).rev().map(move |start| start..end);
        let short = runs.take_while(|run| (self.listing.bytes(run.clone()).len() as u64) < JUMP_LENGTH);
        // The prefixes and the opcode must all lie in the first instruction, as the start of another has to trap.
        short.filter(
            |run| matches!(self.jumps, Jumps::Punned(pun) if pun.prefixes < self.listing.instructions[run.start].len()),
        )
    }

    fn try_run(&mut self, run: Run, depth: usize) -> bool {
        let checkpoint = self.journal.len();
        let swallowed = self.runs.extract_if(run.clone(), |_, _| true);
        self.journal.extend(swallowed.map(|(start, end)| (start, Some(end))));
        self.journal.push((run.start, self.runs.insert(run.start, run.end)));

        let listing = self.listing;
        let mut branches = run.skip(1).flat_map(|target| listing.sources(target));
        let works = branches.all(|&branch| self.cover(branch, depth - 1).is_ok());
        if !works {
            for (start, end) in self.journal.drain(checkpoint..).rev() {
                match end {
                    Some(end) => self.runs.insert(start, end),
                    None => self.runs.remove(&start),
                };
            }
        }
        works
    }

    fn cost(&self, run: Run) -> Result<usize, Refusal> {
        let listing = self.listing;
        if listing.bytes(run.clone()).len() > MAX_WINDOW_BYTES {
            return Err(TOO_SHORT);
        }
        if self.avoided.range(run.clone()).next().is_some() {
            return Err("a jump would cover another breakpoint");
        }
        let top_byte = listing.instructions[run.start].ip() + JUMP_LENGTH - 1;
        let mut cost = MERGE_COST * self.runs.range(run.clone()).count();
        for index in run.clone().filter(|&index| !listing.is_filler(index)) {
            let instruction = &listing.instructions[index];
            if self.jumps == Jumps::Near && instruction.ip() == top_byte {
                return Err(NO_ROOM);
            }
            if let Some(why) = listing.why_pinned(index) {
                return Err(why);
            }
            cost += match listing.flow(index) {
                _ if listing.is_split(index) => return Err(BRANCHED_INTO),
                Flow::Kernel | Flow::Trap => return Err("a jump would cover a system call or a trap"),
                flow if flow.is_call() && index + 1 < run.end => return Err("a jump would cover a return address"),
                flow if flow.is_call() => CALL_COST,
                _ if instruction.mnemonic() == Mnemonic::Endbr64 => MARKER_COST,
                _ => 1,
            };
            if index > run.start {
                cost += self.interior_cost(index, &run)?;
            }
        }
        Ok(cost)
    }

    /// The cost of the ways to reach an instruction other than from the one before it.
    fn interior_cost(&self, index: usize, run: &Run) -> Result<usize, Refusal> {
        let listing = self.listing;
        let sources = listing.sources(index);
        if sources.len() > ATTEMPTS {
            return Err(BRANCHED_INTO);
        }
        let is_nop = |index: usize| listing.instructions[index].mnemonic() == Mnemonic::Nop;
        let before = (index.saturating_sub(MAX_WINDOW_BYTES)..index).rfind(|&before| !is_nop(before));
        let starts_block = !is_nop(index) && before.is_some_and(|before| listing.flow(before).is_dead_end());
        let is_reached = before.is_some_and(|before| (before + 1..=index).any(|it| !listing.sources(it).is_empty()));
        let hidden = match (starts_block, is_reached, listing.has_indirect_jump) {
            // A case of a switch may run far more often than the hook, so a breakpoint is the smaller risk.
            (true, false, true) => return Err("a jump table may lead into the bytes that a jump would cover"),
            (true, false, false) | (true, true, true) => HIDDEN_ENTRY_COST,
            _ => 0,
        };
        Ok(hidden + BRANCH_COST * sources.iter().filter(|source| !run.contains(source)).count())
    }

    fn window(&self, run: Run, door: Door, duties: &Duties) -> Window {
        let listing = self.listing;
        let duty = |index| duties.get(&index).cloned().unwrap_or_default();
        let moved = run.clone().filter(|&index| !listing.is_filler(index)).map(|index| {
            let (instruction, own) = (listing.instructions[index], duty(index));
            let interior = destination(&instruction)
                .and_then(|address| listing.starting_at(address))
                .filter(|&target| self.run_holding(target).is_some_and(|run| run.start < target));
            Moved {
                instruction,
                link: own.looping.clone().or_else(|| interior.map(|target| duty(target).steps)),
                duty: own,
                jumps_out: listing.jumps_out(index),
                falls_out: listing.falls_out(index),
                live: listing.live_at(index),
            }
        });
        let address = listing.instructions[run.start].ip();
        let original = listing.bytes(run).to_vec();
        let pun = match self.jumps {
            Jumps::Punned(pun) if door == Door::Jump && (original.len() as u64) < JUMP_LENGTH => Some(pun),
            _ => None,
        };
        Window { address, moved: moved.collect(), original, door, pun }
    }
}
