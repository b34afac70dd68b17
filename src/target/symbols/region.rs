//! Finds where a region of optimised code, an inlined copy or a line, is entered.
//!
//! Only GCC marks such entries. LLVM and Go just say which instructions belong to the region, and its lowest address
//! need not be its entry: blocks are reordered, and unrolling or jump threading leaves several copies of the code under
//! one description. So the entries are worked out from the flow of control.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use iced_x86::FlowControl;

use super::flow::{Flow, Origin};
use super::miscount::{Cause, Miscount};
use super::operation::Operation;
use super::{Place, Site};

/// The places of the variables at some address, which tell whose loop was unrolled.
#[derive(Default)]
pub struct Variables {
    /// Those that the region is given.
    pub given: Vec<Place>,
    /// Those that it declares.
    pub own: Vec<Place>,
}

/// What the duplicates of an effect have in common.
#[derive(PartialEq)]
struct Identity {
    origin: Origin,
    is_branch: bool,
    /// Zero for an indirect call.
    callee: Option<u64>,
}

pub struct Region<'a> {
    pub flow: &'a Flow<'a>,
    /// Both in order of address.
    pub steps: Vec<usize>,
    pub effects: Vec<usize>,
    /// Which loops have been found to be the region's own.
    own_loops: RefCell<HashMap<usize, bool>>,
}

/// The steps of which each execution of a region passes one, unless there is a miscount.
pub struct Entries {
    pub steps: Vec<usize>,
    pub miscount: Option<Miscount>,
}

impl Flow<'_> {
    fn identity(&self, step: usize) -> Identity {
        let instruction = self.instruction(step);
        let flow = instruction.flow_control();
        let calls = matches!(flow, FlowControl::Call | FlowControl::IndirectCall | FlowControl::UnconditionalBranch);
        let callee = calls.then(|| instruction.near_branch_target());
        Identity { origin: self.origin(step), is_branch: flow == FlowControl::ConditionalBranch, callee }
    }

    pub fn region(&self, ranges: &[Range<u64>]) -> Region<'_> {
        let steps = ranges.iter().flat_map(|range| self.first_from(range.start)..self.first_from(range.end));
        let mut steps: Vec<_> = steps.filter(|&step| !self.is_padding(step)).collect();
        steps.sort_unstable();
        steps.dedup();
        self.region_of(steps)
    }

    fn region_of(&self, steps: Vec<usize>) -> Region<'_> {
        let effects = steps.iter().copied().filter(|&step| self.has_effect(step)).collect();
        Region { flow: self, steps, effects, own_loops: RefCell::default() }
    }
}

impl Region<'_> {
    pub fn holds(&self, step: usize) -> bool {
        self.steps.binary_search(&step).is_ok()
    }

    /// The innermost loop around `step` that has other code too, and so may execute the region in each round.
    pub fn home(&self, step: usize) -> Option<usize> {
        let loops = self.flow.loops();
        loops.around(step).find(|&index| {
            let is_own = || loops.all[index].body.iter().all(|&step| self.holds(step) || !self.flow.is_telling(step));
            !*self.own_loops.borrow_mut().entry(index).or_insert_with(is_own)
        })
    }

    /// The outermost loop around `step` that has only the region's code.
    pub fn own_loop(&self, step: usize) -> Option<usize> {
        let home = self.home(step);
        self.flow.loops().around(step).take_while(|&index| Some(index) != home).last()
    }

    /// The steps that lead to `step` from inside the region's own loop around it, and those that do from outside.
    fn ways_into(&self, step: usize) -> (Vec<usize>, Vec<usize>) {
        let (loops, own) = (self.flow.loops(), self.own_loop(step));
        loops.predecessors[step].iter().partition(|&&from| loops.around(from).any(|index| Some(index) == own))
    }

    /// Where a probe sees each execution that starts at `entry`. That is the entry itself, unless a loop of the region's
    /// own falls back into it, since a probe can only tell branches apart. Then it is the jumps into that loop, and
    /// there is no such place if a conditional branch enters it.
    fn probe_points(&self, entry: usize) -> Option<Vec<usize>> {
        let (inside, outside) = self.ways_into(entry);
        if inside.iter().all(|&from| self.flow.targets(from) == [entry]) {
            return Some(vec![entry]);
        }
        outside.iter().all(|&from| self.flow.instruction(from).is_jmp_short_or_near()).then_some(outside)
    }

    /// The steps that an execution can get to from `starts` before other code decides or calls anything.
    pub fn continuation(&self, starts: &[usize]) -> HashSet<usize> {
        let ends = |step| !self.holds(step) && matches!(self.flow.operation(step), Operation::Branch | Operation::Call);
        self.flow.reached(starts.iter().copied(), ends).into_iter().collect()
    }

    /// Separates the steps that stay in their loop from those that were hoisted or sunk out of it. A step that has a
    /// twin in the loop stays too, since it belongs to a round that was peeled off or left over.
    fn partition_by_loop(&self) -> (Vec<usize>, Vec<usize>) {
        let (flow, loops) = (self.flow, self.flow.loops());
        let mut anchors: Vec<_> = self.steps.iter().copied().filter(|&step| flow.is_telling(step)).collect();
        if anchors.is_empty() {
            anchors = self.steps.clone();
        }
        // For each loop, and for the function itself, the signatures of the anchors in the loops inside it.
        let mut nested: HashMap<Option<usize>, HashSet<_>> = HashMap::new();
        for &step in &anchors {
            let mut level = self.home(step);
            while let Some(index) = level {
                level = loops.all[index].parent;
                nested.entry(level).or_default().insert(flow.signature(step));
            }
        }
        let homes: HashSet<_> = anchors.iter().map(|&step| self.home(step)).collect();
        self.steps.iter().partition(|&&step| match nested.get(&self.home(step)) {
            Some(inside) => inside.contains(&flow.signature(step)),
            None => homes.contains(&self.home(step)),
        })
    }

    /// What can follow `step` before any other code runs.
    fn stretch_after(&self, step: usize) -> Vec<usize> {
        self.flow.after(step, |next| !self.holds(next) && !self.flow.is_padding(next))
    }

    /// What can follow `step` before other code has an effect, and so can be part of the same execution.
    fn execution_after(&self, step: usize) -> Vec<usize> {
        self.flow.after(step, |next| !self.holds(next) && self.flow.has_effect(next))
    }

    fn loops_at(&self, step: usize) -> bool {
        self.own_loop(step).is_some() || self.stretch_after(step).contains(&step)
    }

    /// The region's branches to `entry` that go round a loop of its own. Any other ends one execution, or a part that
    /// was moved ahead of it, and starts the next.
    pub fn loops_to(&self, entry: u64) -> Vec<Range<u64>> {
        let instruction = |step: usize| self.flow.instruction(step);
        if let Some(step) = self.flow.step_at(entry).filter(|&step| self.flow.is_target(step))
            && self.own_loop(step).is_some()
        {
            return self.ways_into(step).0.into_iter().map(|from| self.flow.range(from)).collect();
        }
        let mut back: Vec<_> =
            self.steps.iter().copied().filter(|&it| instruction(it).near_branch_target() == entry).collect();
        if !back.is_empty() {
            let Some(start) = self.flow.step_at(entry) else { return Vec::new() };
            let stretch = self.stretch_after(start);
            let has_unknown_targets = stretch.iter().any(|&step| {
                instruction(step).flow_control() == FlowControl::IndirectBranch && self.flow.targets(step).is_empty()
            });
            back.retain(|step| has_unknown_targets || *step == start || stretch.contains(step));
        }
        back.into_iter().map(|step| self.flow.range(step)).collect()
    }

    /// `site`, which describes `entry`, at each of its probe points. A jump changes no register, so its places hold.
    pub fn at_probe_points(&self, entry: usize, site: Site) -> Vec<Site> {
        match self.probe_points(entry) {
            Some(jumps) if jumps != [entry] => {
                let at = |jump| Site { address: self.flow.address(jump), loops_from: Vec::new(), ..site.clone() };
                jumps.into_iter().map(at).collect()
            }
            _ => vec![site],
        }
    }

    /// The steps that were hoisted or sunk out of a loop, without those by which an execution itself leaves it.
    pub fn displaced(&self) -> Vec<usize> {
        let (kept, mut moved) = self.partition_by_loop();
        if !moved.is_empty() {
            let continued = self.continuation(&kept);
            moved.retain(|step| !continued.contains(step));
        }
        moved
    }

    pub fn entries(&self, variables: impl Fn(u64) -> Result<Variables>) -> Result<Entries> {
        let kept = self.flow.region_of(self.partition_by_loop().0);
        let mut steps = Vec::new();
        for start in kept.starts(variables)? {
            // An execution that begins with a loop begins wherever that loop is entered.
            match kept.own_loop(start).map(|index| &self.flow.loops().all[index].body) {
                Some(body) => steps.extend(body.iter().filter(|&&step| !kept.ways_into(step).1.is_empty())),
                None => steps.push(start),
            }
        }
        steps.sort_unstable();
        steps.dedup();
        // A branch that has left the loop chooses among versions of it, of which some may have none of the region.
        let mut moved = self.displaced();
        moved.retain(|&step| matches!(self.flow.operation(step), Operation::Branch | Operation::Call));
        let miscount =
            if moved.is_empty() { kept.miscount(&steps) } else { Some(Miscount { cause: Cause::Moved, steps: moved }) };
        let is_unobservable = steps.iter().any(|&step| self.probe_points(step).is_none());
        let miscount = miscount.or(is_unobservable.then_some(Miscount { cause: Cause::Unmarked, steps: Vec::new() }));
        Ok(Entries { steps, miscount })
    }

    /// Optimisers move plain computation freely, but keep effects in order; so an execution is recognised by its first
    /// effect.
    fn starts(&self, variables: impl Fn(u64) -> Result<Variables>) -> Result<Vec<usize>> {
        let mut firsts = self.first_reached(&self.effects);
        Ok(match firsts.first() {
            Some(&first) if !self.loops_at(first) => {
                let twins = self.effects.iter().filter(|&&it| self.flow.identity(it) == self.flow.identity(first));
                for &twin in twins {
                    if !firsts.contains(&twin) && self.starts_anew(twin, &firsts, &variables)? {
                        firsts.push(twin);
                    }
                }
                firsts.iter().map(|&effect| self.lead_up_to(effect, firsts.len() > 1)).collect()
            }
            Some(&first) => self.first_reached(&self.leading_to(first)),
            None => {
                let telling: Vec<_> = self.steps.iter().copied().filter(|&step| self.flow.is_telling(step)).collect();
                let firsts = self.first_reached(if telling.is_empty() { &self.steps } else { &telling });
                firsts.into_iter().map(|first| self.lead_up_to(first, false)).collect()
            }
        })
    }

    /// The steps from which `goal` is reached without leaving the region.
    fn leading_to(&self, goal: usize) -> Vec<usize> {
        let mut leading = BTreeSet::from([goal]);
        loop {
            let known = leading.len();
            for &step in self.steps.iter().rev() {
                let mut next = self.flow.successors(step);
                let unpadded = |step| (step..self.flow.len()).find(|&step| !self.flow.is_padding(step));
                if next.any(|next| unpadded(next).is_some_and(|next| leading.contains(&next))) {
                    leading.insert(step);
                }
            }
            if leading.len() == known {
                return leading.into_iter().collect();
            }
        }
    }

    /// Those of `steps` that come first on some path from the function's entry, less those that another leads to.
    fn first_reached(&self, steps: &[usize]) -> Vec<usize> {
        let is_one = |step: usize| steps.binary_search(&step).is_ok();
        let mut span = steps.first().zip(steps.last()).map_or(0..0, |(first, last)| first + 1..last + 1);
        let mut firsts = Vec::new();
        if span.any(|step| !self.flow.runs_on(step - 1)) {
            let mut candidates = self.flow.reached(self.flow.entry, is_one);
            candidates.retain(|&step| is_one(step));
            while let Some(&first) = candidates.first() {
                let later = self.execution_after(first);
                candidates.retain(|step| *step != first && !later.contains(step));
                firsts.retain(|step| !later.contains(step));
                firsts.push(first);
            }
        }
        // Straight code needs no search, and the search does not find the landing pads of exceptions.
        if firsts.is_empty() { steps.iter().take(1).copied().collect() } else { firsts }
    }

    /// Whether `twin`, which looks like the region's first effect, starts an execution of its own. If not, it is
    /// another instruction of the same statement, or another turn of a loop within the region.
    fn starts_anew(&self, twin: usize, firsts: &[usize], variables: impl Fn(u64) -> Result<Variables>) -> Result<bool> {
        let flow = self.flow;
        // Without columns, as in Go, all the effects of a line look alike.
        if flow.position(twin).2 == 0 || self.loops_at(twin) {
            return Ok(false);
        }
        let Some(&earlier) = firsts.iter().rfind(|&&first| self.execution_after(first).contains(&twin)) else {
            return Ok(true);
        };
        let is_latch = |&step: &usize| flow.targets(step).iter().any(|&to| to <= step) && self.loops_at(step);
        if self.steps.iter().any(is_latch) || self.is_repeated_by_macro(twin) {
            return Ok(false);
        }
        let (one, other) = (variables(flow.address(earlier))?, variables(flow.address(twin))?);
        let counts =
            |(a, b): (&Place, &Place)| a != b && a.is_complete() && b.is_complete() && a.registers() == b.registers();
        if one.own.iter().zip(&other.own).any(counts) && !one.given.iter().zip(&other.given).any(counts) {
            return Ok(false);
        }
        let differs = |(a, b): (&Place, &Place)| a != b && a.is_complete() && b.is_complete();
        let goes_on = |step: usize| flow.has_effect(step) && flow.origin(step) != flow.origin(twin);
        Ok(one.given.iter().zip(&other.given).any(differs)
            || flow.identity(twin).callee.is_some()
            || !flow.after(earlier, goes_on).contains(&twin))
    }

    /// All the statements of a macro have one position. If another kind of effect there is rarer than `effect`, the
    /// macro itself has several like it.
    fn is_repeated_by_macro(&self, effect: usize) -> bool {
        let own = self.flow.identity(effect);
        let kinds: Vec<_> =
            self.effects.iter().map(|&it| self.flow.identity(it)).filter(|it| it.origin == own.origin).collect();
        let count = |kind: &Identity| kinds.iter().filter(|other| *other == kind).count();
        let own = count(&own);
        kinds.iter().any(|kind| count(kind) < own)
    }

    /// The region's first step in the straight code that ends at `effect`. Where the region is `repeated`, a later line
    /// before it is the end of the previous execution.
    fn lead_up_to(&self, effect: usize, repeated: bool) -> usize {
        let flow = self.flow;
        let is_joined = |&step: &usize| {
            flow.runs_on(step)
                && !flow.has_effect(step)
                && (!repeated || self.holds(step) && flow.position(step).1 <= flow.position(step + 1).1)
        };
        (0..effect).rev().take_while(is_joined).filter(|&step| self.holds(step)).last().unwrap_or(effect)
    }
}
