//! Recognises optimised code in which the passes through a region's entries may not be its executions, one for one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Site;
use super::flow::{Flow, Origin};
use super::operation::{Operation, is_packed};
use super::region::Region;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Vectorised,
    Duplicated,
    Moved,
    Unmarked,
}

impl Cause {
    /// The reason for a verdict. `subject` is a call or a line, and `function` has its code.
    pub fn explain(self, subject: &str, function: &str) -> String {
        let what = match self {
            Cause::Vectorised => "was vectorised",
            Cause::Duplicated => "was unrolled or duplicated",
            Cause::Moved => "was moved out of a loop",
            Cause::Unmarked => "was merged with the code around it",
        };
        format!("{subject} {what} in `{function}`, where it cannot be counted")
    }
}

/// A cause, and steps that show it. An execution may pass those without passing an entry.
pub struct Miscount {
    pub cause: Cause,
    pub steps: Vec<usize>,
}

impl Miscount {
    /// Gives `sites` the obstacle, and adds one for each step that shows the miscount.
    pub fn obstruct(&self, sites: &mut Vec<Site>, flow: &Flow, why: &str) {
        for address in self.steps.iter().map(|&step| flow.address(step)) {
            if let Some(model) = sites.first().filter(|_| sites.iter().all(|site| site.address != address)) {
                sites.push(Site { address, loops_from: Vec::new(), ..model.clone() });
            }
        }
        for site in sites {
            site.obstacle = Some(why.to_owned());
        }
    }
}

/// What the duplicates of an instruction have in common. The scale tells apart the steps of one multiplication.
type Signature = (Origin, Operation, u32);

impl Flow<'_> {
    pub fn signature(&self, step: usize) -> Signature {
        let scale = match self.instruction(step).mnemonic() {
            iced_x86::Mnemonic::Lea => self.instruction(step).memory_index_scale(),
            _ => 0,
        };
        (self.origin(step), self.operation(step), scale)
    }

    /// Whether the step does something that the source says at its position.
    pub fn is_telling(&self, step: usize) -> bool {
        self.operation(step) != Operation::Bookkeeping && self.position(step).1 != 0
    }

    /// Whether a loop does several rounds of the source at once: it calls nothing, and works largely on vectors.
    fn is_vectorised(&self, index: usize) -> bool {
        let loops = self.loops();
        let direct = loops.all[index].body.iter().copied().filter(|&step| loops.around(step).next() == Some(index));
        let (mut packed, mut scalar) = (0, 0);
        for step in direct {
            match self.operation(step) {
                Operation::Call => return false,
                Operation::Bookkeeping | Operation::Branch => {}
                _ if is_packed(self.instruction(step)) => packed += 1,
                _ => scalar += 1,
            }
        }
        // The counter and its test are always scalar.
        packed > 0 && 2 * packed + 2 >= scalar
    }

    fn multiplicities(&self, steps: impl Iterator<Item = usize>) -> HashMap<Signature, usize> {
        let mut counts = HashMap::new();
        for step in steps.filter(|&step| self.is_telling(step)) {
            *counts.entry(self.signature(step)).or_default() += 1;
        }
        counts
    }
}

impl Region<'_> {
    /// The telling steps that run at most once in an execution, as they are in no loop of the region's own.
    fn outside_own_loops(&self) -> impl Iterator<Item = usize> {
        let is_direct = |step: usize| self.flow.loops().around(step).next() == self.home(step);
        self.steps.iter().copied().filter(move |&step| self.flow.is_telling(step) && is_direct(step))
    }

    fn is_in_vectorised_loop(&self, step: usize) -> bool {
        self.home(step).is_some_and(|home| self.flow.is_vectorised(home))
    }

    /// Whether a pass through `site` stands for several executions, each in one lane of a vector.
    pub fn is_vectorised_at(&self, site: &Site) -> bool {
        let flow = self.flow;
        let Some(step) = flow.step_at(site.address) else { return false };
        // A short loop may have been vectorised and then unrolled. That loses the values which the region is given,
        // whereas vectors within one execution leave them alone.
        let has_lost_values = site.parameters.iter().any(|(_, parameter)| !parameter.place.is_complete());
        let works_on_vectors = |step| self.holds(step) && flow.is_telling(step) && is_packed(flow.instruction(step));
        self.is_in_vectorised_loop(step) || has_lost_values && flow.block(step).any(works_on_vectors)
    }

    /// The first branches and calls of this region that can run with none of the `marks` before them. `everywhere` is
    /// the code of all the copies that those mark, which may share their ends.
    pub fn unmarked_effects(&self, everywhere: &Region, marks: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let decides = |step| self.holds(step) && matches!(flow.operation(step), Operation::Branch | Operation::Call);
        if !self.effects.iter().any(|&step| decides(step)) {
            return Vec::new();
        }
        let is_call = |step: usize| flow.instruction(step).is_call_near() && !everywhere.holds(step);
        let starts =
            flow.entry.into_iter().chain((0..flow.len()).filter(|&it| is_call(it)).flat_map(|it| flow.successors(it)));
        let mut found = flow.reached(starts, |step| marks.contains(&step) || decides(step));
        found.retain(|&step| decides(step) && !marks.contains(&step));
        if found.is_empty() {
            return found;
        }
        // A step that a marked call runs too is an end which that shares with other code, unless it is the branch with
        // which that call begins.
        let continued = everywhere.continuation(marks);
        let beginnings = flow.reached(marks.iter().copied(), |step| flow.has_effect(step));
        let begins = |step: &usize| flow.operation(*step) == Operation::Branch && beginnings.contains(step);
        found.retain(|step| !continued.contains(step) || begins(step));
        found
    }

    /// The computations of this region that repeat those of a marked call, on a path that has none of the `marks`. They
    /// are all that is left of a call whose branches were decided at compile time.
    pub fn unmarked_remains(&self, everywhere: &Region, marks: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        if !self.effects.iter().any(|&step| flow.operation(step) == Operation::Branch) {
            return Vec::new();
        }
        let mut found = flow.reached(flow.entry, |step| marks.contains(&step));
        found.retain(|&step| self.holds(step) && flow.is_telling(step));
        if found.is_empty() {
            return found;
        }
        let continued = everywhere.continuation(marks);
        let marked = flow.multiplicities(self.steps.iter().copied().filter(|step| continued.contains(step)));
        // A computation may also have been done early, for a call that is still to come.
        let is_early = |step| {
            let ahead = flow.after(step, |next| flow.operation(next) == Operation::Call);
            ahead.iter().any(|next| marks.contains(next))
        };
        found.retain(|&it| !continued.contains(&it) && marked.contains_key(&flow.signature(it)) && !is_early(it));
        found
    }

    /// Checks `entries` that were inferred from this region's code.
    pub fn miscount(&self, entries: &[usize]) -> Option<Miscount> {
        let found = |cause, steps: Vec<usize>| (!steps.is_empty()).then_some(Miscount { cause, steps });
        let steps: Vec<_> = self.outside_own_loops().collect();
        let blocks: BTreeSet<_> = steps.iter().map(|&step| self.flow.block(step).start).collect();
        let first_steps = || blocks.iter().filter_map(|&block| self.flow.block(block).find(|&step| self.holds(step)));
        let vectorised = first_steps().filter(|&step| self.is_in_vectorised_loop(step));
        found(Cause::Vectorised, vectorised.collect())
            .or_else(|| found(Cause::Duplicated, self.bypassing(&steps, entries)))
            .or_else(|| found(Cause::Duplicated, self.restarting(&steps, entries)))
            .or_else(|| found(Cause::Duplicated, first_steps().filter(|&it| self.is_repeated(it, entries)).collect()))
    }

    /// Those of `steps` that can run with no entry before them: first thing in the function, or again in a loop.
    fn bypassing(&self, steps: &[usize], entries: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let unannounced: HashSet<_> = flow.reached(flow.entry, |step| entries.contains(&step)).into_iter().collect();
        let homes: Vec<_> = entries.iter().map(|&entry| self.home(entry)).collect();
        let counts = flow.multiplicities(steps.iter().copied());
        let mut found: Vec<usize> = Vec::new();
        for &step in steps {
            let block = flow.block(step);
            if entries.iter().any(|entry| block.contains(entry)) || found.last().is_some_and(|it| block.contains(it)) {
                continue;
            }
            // A computation that exists only once was merely done early or late.
            let twins_here = block.filter(|&other| flow.signature(other) == flow.signature(step)).count();
            let has_twin = counts.get(&flow.signature(step)).is_some_and(|&count| count > twins_here);
            let is_in_loop_without_entry = self.home(step).is_some() && !homes.contains(&self.home(step));
            if is_in_loop_without_entry || unannounced.contains(&step) && (has_twin || flow.has_effect(step)) {
                found.push(step);
            }
        }
        found
    }

    /// Those of `steps` that repeat the beginning of the region, after other code has run and with no entry between.
    fn restarting(&self, steps: &[usize], entries: &[usize]) -> Vec<usize> {
        let flow = self.flow;
        let first_effect =
            |&entry: &usize| flow.block(entry).find(|step| *step >= entry && self.effects.contains(step));
        let beginnings: HashSet<_> = entries.iter().filter_map(first_effect).map(|it| flow.origin(it)).collect();
        let has_entry = |step: usize| entries.iter().any(|entry| flow.block(step).contains(entry));
        let mut found: Vec<_> =
            steps.iter().copied().filter(|&step| beginnings.contains(&flow.origin(step)) && !has_entry(step)).collect();
        let (Some(&first), Some(&last), false) = (self.steps.first(), self.steps.last(), found.is_empty()) else {
            return Vec::new();
        };
        // The scheduler may mix any computation into an execution. One that is repeated too belongs to an unrolled loop.
        let others = || (first..last).filter(|&step| !self.holds(step) && flow.is_telling(step));
        let counts = flow.multiplicities(others());
        let separators = others().filter(|&step| flow.has_effect(step) || counts[&flow.signature(step)] > 1);
        let reached = flow.reached(separators, |step| entries.contains(&step));
        found.retain(|step| reached.contains(step));
        found
    }

    /// Whether the block around `step` has the region's code more often than it has entries. One statement may need
    /// several like instructions, and the region's own loop may have been unrolled, so there must be further evidence.
    fn is_repeated(&self, step: usize, entries: &[usize]) -> bool {
        let (flow, block) = (self.flow, self.flow.block(step));
        let executions = entries.iter().filter(|entry| block.contains(entry)).count().max(1);
        let own = flow.multiplicities(block.clone().filter(|&step| self.holds(step)));
        let others = flow.multiplicities(block.filter(|&step| !self.holds(step)));
        let is_excess = |count: &usize| *count > executions;
        let (own_excess, other_excess) =
            (own.values().filter(|it| is_excess(it)).count(), others.values().filter(|it| is_excess(it)).count());
        // Another copy of the region shows how many such effects one execution has.
        let is_single_elsewhere = |signature: &Signature| {
            let count = |entry| flow.block(entry).filter(|&step| flow.signature(step) == *signature).count();
            signature.1.has_effect() && entries.iter().any(|&entry| count(entry) == 1)
        };
        if own.iter().any(|(signature, count)| is_excess(count) && is_single_elsewhere(signature)) {
            return true;
        }
        let is_mostly_repeated = 2 * own_excess >= own.len() || 2 * other_excess >= others.len();
        own_excess > 0 && other_excess > 0 && is_mostly_repeated || self.effects.is_empty() && own_excess == own.len()
    }
}
