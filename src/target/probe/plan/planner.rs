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
/// The search budget for placing one probe's five-byte jump: the most ranges of instructions that are tried as the ones
/// to overwrite. Ranges that are tried for branches into the overwritten bytes, which must be relocated too, count as
/// well.
const ATTEMPTS: usize = 200;
/// A branch into the bytes that a probe's jump overwrites must be relocated too, under a jump of its own, which may
/// overwrite the target of yet another branch. This is the longest such chain.
const MAX_DEPTH: usize = 4;

/// A probe's jump overwrites whichever range of instructions is cheapest to relocate, at a cost of 1 for a plain
/// instruction, in rough proportion to the added run time. This is the cost of absorbing a range that was already
/// chosen for another jump.
const MERGE_COST: usize = 2;
const ENDBR_COST: usize = 4;
/// The planner's cost for relocating a call to a trampoline. It is high because the call is imitated with a push and a
/// jump, so the processor mispredicts the return.
const CALL_COST: usize = 24;
/// The planner's cost for each branch from elsewhere into the middle of the instructions that a probe's jump
/// overwrites. Such a branch has to be relocated too.
const BRANCH_COST: usize = 16;
/// The planner's cost for overwriting an instruction that may be reached in a way that the disassembly does not show,
/// as through a jump table. Each such arrival would trap to the tracer.
const HIDDEN_ENTRY_COST: usize = 1000;

/// Which kinds of jump may lead from the program's code to a trampoline. Each time that no memory is free where the
/// jumps could lead, planning is repeated with a more restrictive choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jumps {
    /// Any five-byte jump is allowed. At the end of a function, where five bytes do not fit, the jump's offset may also
    /// overlap the bytes after the function, in the way that the `Pun` describes.
    Punned(Pun),
    /// Any jump whose five bytes all fit in the function and its padding.
    Any,
    /// A probe's five-byte jump is allowed only if its last byte does not overwrite the start of an instruction. There,
    /// that byte would have to be an opcode that traps, and as the top byte of the offset it would force the trampoline
    /// to be far away.
    Near,
    /// No jumps, so that every probe is a breakpoint. The text gives the reason, for the user.
    Forbidden(&'static str),
}

/// Chooses the windows, the runs of instructions that are moved to trampolines, so that every instruction in
/// `requirements` is in one. Returns them in ascending order. No jump to a trampoline overwrites an address in `avoid`.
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
        // No jump to a trampoline could be fitted over this probed instruction, but the jump for a later probe may
        // overwrite it anyway, so that it is relocated after all. If not, its probe becomes a breakpoint.
        if planner.run_holding(index).is_none() {
            windows.push(planner.window(index..index + 1, ProbeKind::Breakpoint(reason), requirements));
        }
    }
    windows.sort_by_key(|window| window.address);
    windows
}

/// A range of consecutive instructions in a function, by their indices in its disassembly. It is what one probe's jump
/// may overwrite.
type Run = Range<usize>;
/// The reason why a probe cannot be a jump, and has to be a breakpoint, in words for the user.
type Refusal = &'static str;

pub const NO_ROOM: Refusal = "there is no free memory where a jump from here could lead";
const TOO_SHORT: Refusal = "there are fewer than five bytes of movable code here";
const BRANCHED_INTO: Refusal = "a branch leads into the bytes that a jump would cover";

struct Planner<'a> {
    listing: &'a Listing,
    /// The indices of the instructions that a probe's jump must not overwrite, such as those with a debugger's
    /// breakpoint.
    avoided: BTreeSet<usize>,
    jumps: Jumps,
    /// The runs of instructions that have been chosen so far to be replaced by a jump to a trampoline. The index of
    /// each run's first instruction maps to the index after its last.
    runs: BTreeMap<usize, usize>,
    /// The changes to `runs`, the map of the instruction ranges that probes' jumps will overwrite, so that a failed
    /// attempt to place a jump can be rolled back. Each is a key of that map with the value that it had before, if any.
    undo_log: Vec<(usize, Option<usize>)>,
    /// The remaining search budget for the present probe: how many more ranges of instructions may be tried as the ones
    /// that its jump overwrites.
    attempts: usize,
}

impl Planner<'_> {
    fn run_holding(&self, index: usize) -> Option<Run> {
        self.runs.range(..=index).next_back().map(|(&start, &end)| start..end).filter(|run| run.contains(&index))
    }

    /// Chooses consecutive instructions, including the one at `index`, to overwrite with a jump to a trampoline, or
    /// fails and changes nothing. A branch into the overwritten bytes must be relocated under a jump of its own, and
    /// `depth` limits that recursion.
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
        // A punned jump, whose offset overlaps the next function's bytes, is the last resort. It needs a mapping of its
        // own, and has to be redone whenever that function is patched.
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

    /// The runs of consecutive instructions that include the instruction `index`, and are just long enough to be
    /// overwritten by a five-byte jump. The run that starts latest comes first.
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

    /// The runs of instructions that include `index`, reach the end of the function, and are shorter than five bytes.
    /// Only a punned jump, whose offset runs on into the following bytes, can replace one.
    fn punned_runs(&self, index: usize) -> impl Iterator<Item = Run> {
        let end = self.listing.instructions.len();
        let runs = (0..=index).rev().map(move |start| start..end);
        let short = runs.take_while(|run| (self.listing.bytes(run.clone()).len() as u64) < JUMP_LENGTH);
        // The probe's jump may be padded with no-op prefixes. Those and its opcode must all lie within the first
        // instruction that it overwrites. A thread may branch to the start of any later one, so the byte there has to
        // be an opcode that traps.
        short.filter(
            |run| matches!(self.jumps, Jumps::Punned(pun) if pun.prefixes < self.listing.instructions[run.start].len()),
        )
    }

    /// Tries to plan a jump to a trampoline that overwrites the instructions whose indices are in `run`. Each branch
    /// into the middle of them must then be relocated too, under a jump of its own. If one of those jumps does not fit,
    /// this undoes its changes to the plan and returns false.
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

    /// The estimated run-time cost of moving the instructions in `run` to a trampoline and overwriting them with a
    /// jump, or the reason why that is not possible.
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

    /// A probe's jump is to overwrite the instructions in `run`, and the one at `index` is not the first of them. This
    /// is the extra cost that arises because branches or jump tables may lead straight to that instruction.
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
            // Nothing visible leads to this instruction, and the function has an indirect jump, so it may be a `case`
            // of a `switch`. That may run far more often than the probed instruction, and would trap each time if the
            // probe's jump overwrote it. A breakpoint for the probe costs less.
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
