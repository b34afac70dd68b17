//! Chooses the windows for a body's hooks.
//!
//! Each instruction with a requirement takes the cheapest window that works, merged with the windows that it overlaps.
//! A window works if every direct branch into its interior gets a window too, from which it is linked to the moved
//! copy. That search has a fixed budget for each requirement, which keeps planning linear.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::Mnemonic;

use super::{Moved, Pun, Requirements, Window};
use crate::base::address::Address;
use crate::target::probe::decode::{FlowKind, InstructionAddresses, Listing, destination};
use crate::target::probe::{JUMP_LENGTH, ProbeKind};

const MAX_WINDOW_BYTES: usize = 256;
/// How many windows may be tried for one requirement, including those for the branches into its window.
const ATTEMPTS: usize = 200;
/// How long a chain of windows may be in which each exists only for a branch into the one before.
const MAX_DEPTH: usize = 4;

// What a window costs, in rough proportion to the time that it adds. Each plain instruction costs 1.
/// The cost of each earlier window that the new one swallows.
const MERGE_COST: usize = 2;
const ENDBR_COST: usize = 4;
/// The cost of a call, which is high because the processor mispredicts the return from an imitated one.
const CALL_COST: usize = 24;
/// The cost of each branch from outside into the window's interior, which needs a window of its own.
const BRANCH_COST: usize = 16;
/// The cost of an instruction that may be reached in a way that the listing does not show, and that then traps.
const HIDDEN_ENTRY_COST: usize = 1000;

/// Which jumps the planner may use. The patcher tries fewer each time that it finds no memory for the trampolines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jumps {
    /// Any whole jump, and this pun where the end of the body has no room for a whole one.
    Punned(Pun),
    /// Any whole jump.
    Any,
    /// Only jumps whose offset may have any top byte, so that the trampoline can be close by.
    Near,
    /// No jumps, for this reason.
    Forbidden(&'static str),
}

/// Chooses windows that hold every instruction in `requirements`, in ascending order. No jump covers an address in
/// `avoid`.
pub fn windows(listing: &Listing, requirements: &Requirements, avoid: &[Address], jumps: Jumps) -> Vec<Window> {
    let avoided = avoid.iter().filter_map(|&address| listing.holding(address)).collect();
    let mut planner = Planner { listing, avoided, jumps, runs: BTreeMap::new(), undo_log: Vec::new(), attempts: 0 };
    let mut refusals = Vec::new();
    for &index in requirements.keys() {
        planner.attempts = ATTEMPTS;
        planner.undo_log.clear();
        if let Err(reason) = planner.cover(index, MAX_DEPTH) {
            refusals.push((index, reason));
        }
    }
    let mut windows = Vec::new();
    for (&start, &end) in &planner.runs {
        windows.push(planner.window(start..end, ProbeKind::Jump, requirements));
    }
    for (index, reason) in refusals {
        // The window of a later instruction may have covered this one after all.
        if planner.run_holding(index).is_none() {
            windows.push(planner.window(index..index + 1, ProbeKind::Breakpoint(reason), requirements));
        }
    }
    windows.sort_by_key(|window| window.address);
    windows
}

/// A run of instructions, by their indices.
type Run = Range<usize>;
/// The reason why a jump is not possible, in words for the user.
type Refusal = &'static str;

pub const NO_ROOM: Refusal = "there is no free memory where a jump from here could lead";
const TOO_SHORT: Refusal = "there are fewer than five bytes of movable code here";
const BRANCHED_INTO: Refusal = "a branch leads into the bytes that a jump would cover";

struct Planner<'a> {
    listing: &'a Listing,
    /// The instructions that no jump may cover.
    avoided: BTreeSet<usize>,
    jumps: Jumps,
    /// The start and end of each run that gets a jump.
    runs: BTreeMap<usize, usize>,
    /// Each changed start in `runs` with the end that it had before, if any, so that a failed attempt can be taken
    /// back.
    undo_log: Vec<(usize, Option<usize>)>,
    /// The number of windows that may still be tried for the present requirement.
    attempts: usize,
}

impl Planner<'_> {
    fn run_holding(&self, index: usize) -> Option<Run> {
        self.runs.range(..=index).next_back().map(|(&start, &end)| start..end).filter(|run| run.contains(&index))
    }

    /// Puts the instruction `index` under a jump, or fails and changes nothing. `depth` limits the chain of further
    /// windows.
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
        for run in self.punned_runs(index) {
            if let Ok(cost) = self.cost(run.clone()) {
                candidates.push((cost, run));
            }
        }
        for (_, run) in candidates {
            self.attempts = self.attempts.checked_sub(1).ok_or(BRANCHED_INTO)?;
            if self.try_run(run, depth) {
                return Ok(());
            }
            refusal = Some(BRANCHED_INTO);
        }
        Err(refusal.unwrap_or(TOO_SHORT))
    }

    /// The runs that hold the instruction `index` and are just long enough for a jump, with the latest start first.
    fn shortest_runs(&self, index: usize) -> Vec<Run> {
        let has_room = |run: Run| self.listing.bytes(run).len() as u64 >= JUMP_LENGTH;
        let mut runs = Vec::new();
        for start in (0..=index).rev() {
            let end = (index + 1..=self.listing.instructions.len()).find(|&end| has_room(start..end));
            if let Some(end) = end {
                runs.push(start..end);
            }
            if end == Some(index + 1) {
                break;
            }
        }
        runs
    }

    /// The runs that hold the instruction `index`, reach the end of the body, and are too short for a whole jump.
    fn punned_runs(&self, index: usize) -> impl Iterator<Item = Run> {
        let end = self.listing.instructions.len();
        let runs = (0..=index).rev().map(move |start| start..end);
        let short = runs.take_while(|run| (self.listing.bytes(run.clone()).len() as u64) < JUMP_LENGTH);
        // The prefixes and the opcode must all lie in the first instruction, because the start of any other has to
        // trap.
        short.filter(
            |run| matches!(self.jumps, Jumps::Punned(pun) if pun.prefixes < self.listing.instructions[run.start].len()),
        )
    }

    /// Gives `run` a jump, and covers the branches into its interior. If one cannot be covered, all that is taken back.
    fn try_run(&mut self, run: Run, depth: usize) -> bool {
        let checkpoint = self.undo_log.len();
        let swallowed = self.runs.extract_if(run.clone(), |_, _| true);
        self.undo_log.extend(swallowed.map(|(start, end)| (start, Some(end))));
        self.undo_log.push((run.start, self.runs.insert(run.start, run.end)));

        let listing = self.listing;
        let mut branches = run.skip(1).flat_map(|target| listing.sources(target));
        let works = branches.all(|&branch| self.cover(branch, depth - 1).is_ok());
        if !works {
            for (start, end) in self.undo_log.drain(checkpoint..).rev() {
                match end {
                    Some(end) => self.runs.insert(start, end),
                    None => self.runs.remove(&start),
                };
            }
        }
        works
    }

    /// The cost of putting a jump over `run`, or the reason why that is not possible.
    fn cost(&self, run: Run) -> Result<usize, Refusal> {
        let listing = self.listing;
        if listing.bytes(run.clone()).len() > MAX_WINDOW_BYTES {
            return Err(TOO_SHORT);
        }
        if self.avoided.range(run.clone()).next().is_some() {
            return Err("a jump would cover another breakpoint");
        }
        let top_byte = listing.instructions[run.start].start() + JUMP_LENGTH - 1;
        let mut cost = MERGE_COST * self.runs.range(run.clone()).count();
        for index in run.clone().filter(|&index| !listing.is_filler(index)) {
            let instruction = &listing.instructions[index];
            if self.jumps == Jumps::Near && instruction.start() == top_byte {
                return Err(NO_ROOM);
            }
            if let Some(why) = listing.why_pinned(index) {
                return Err(why);
            }
            cost += match listing.flow(index) {
                _ if listing.is_split(index) => return Err(BRANCHED_INTO),
                FlowKind::Kernel | FlowKind::Trap => return Err("a jump would cover a system call or a trap"),
                flow if flow.is_call() && index + 1 < run.end => return Err("a jump would cover a return address"),
                flow if flow.is_call() => CALL_COST,
                _ if instruction.mnemonic() == Mnemonic::Endbr64 => ENDBR_COST,
                _ => 1,
            };
            if index > run.start {
                cost += self.interior_cost(index, &run)?;
            }
        }
        Ok(cost)
    }

    /// The cost of the ways to reach the instruction `index`, inside `run`, other than from the instruction before it.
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
            // A case of a switch may run far more often than the hook, and would trap each time. A breakpoint costs
            // less.
            (true, false, true) => return Err("a jump table may lead into the bytes that a jump would cover"),
            (true, false, false) | (true, true, true) => HIDDEN_ENTRY_COST,
            _ => 0,
        };
        Ok(hidden + BRANCH_COST * sources.iter().filter(|source| !run.contains(source)).count())
    }

    fn window(&self, run: Run, kind: ProbeKind, requirements: &Requirements) -> Window {
        let listing = self.listing;
        let requirement = |index| requirements.get(&index).cloned().unwrap_or_default();
        let moved = run.clone().filter(|&index| !listing.is_filler(index)).map(|index| {
            let instruction = listing.instructions[index];
            let own = requirement(index);
            let interior = destination(&instruction)
                .and_then(|address| listing.starting_at(address))
                .filter(|&target| self.run_holding(target).is_some_and(|run| run.start < target));
            Moved {
                instruction,
                link: own.looping.clone().or_else(|| interior.map(|target| requirement(target).steps)),
                requirement: own,
                jumps_out: listing.jumps_out(index),
                falls_out: listing.falls_out(index),
                live: listing.live_at(index),
            }
        });
        let address = listing.instructions[run.start].start();
        let original = listing.bytes(run).to_vec();
        let pun = match self.jumps {
            Jumps::Punned(pun) if kind == ProbeKind::Jump && (original.len() as u64) < JUMP_LENGTH => Some(pun),
            _ => None,
        };
        Window { address, moved: moved.collect(), original, kind, pun }
    }
}
