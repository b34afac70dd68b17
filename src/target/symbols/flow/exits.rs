//! Finds where an inlined call returns.
//!
//! No compiler marks that, and a copy's instructions are interleaved with its caller's. So the call is taken to be open
//! in a *span* of nodes: those on the paths from its entry to its own instructions. It returns at an *exit*, which is the
//! first node outside the span on some path. A span never holds a call of other code or an unrelated event, which keeps
//! the return in order with those. Whatever the copy still does after an exit is evidence against that exit.

use std::collections::BTreeSet;

use super::FlowGraph;
use super::region::Region;
use crate::target::arch::register::RSP;
use crate::target::arch::{AccessFinder, ControlFlow, Operation};

/// One entry of an inlined copy, with the code and the events around it.
pub struct CallFlow<'a> {
    pub code: &'a Region<'a>,
    /// The other copies of the same function. The compiler may have kept one tail for this copy and one of those.
    pub siblings: &'a Region<'a>,
    pub entry: usize,
    /// The branches that go back to `entry` within the same call.
    pub repeats: Vec<usize>,
    /// All the entries of this copy. It has several if it was duplicated.
    pub entries: &'a BTreeSet<usize>,
    pub sibling_entries: &'a BTreeSet<usize>,
    /// The nodes that have an event which is no part of the call.
    pub unrelated: BTreeSet<usize>,
    /// The nodes that have an event which is part of the call, or at which such an inner call is open.
    pub nested: &'a BTreeSet<usize>,
    /// The lowest offset from the stack pointer that a property may reach through a pointer. Below it are only spills.
    pub lowest_addressable: i64,
}

pub struct Span {
    /// The nodes at which the call is open. There are none if it has no code after its entry, and returns at once.
    pub inside: BTreeSet<usize>,
    pub exits: BTreeSet<usize>,
}

impl FlowGraph<'_> {
    /// The lowest offset from the stack pointer whose address the function takes.
    pub fn lowest_taken_slot(&self, is_frame_pointer_reserved: bool) -> Option<i64> {
        (0..self.len()).filter_map(|node| self.instruction(node).taken_slot(is_frame_pointer_reserved)).min()
    }

    /// Whether control may go from `node` to another function, other than by a call or a return.
    pub fn jumps_out(&self, node: usize) -> bool {
        use ControlFlow::{ConditionalJump, IndirectJump, Jump};
        matches!(self.instruction(node).control_flow(), Jump | ConditionalJump | IndirectJump)
            && self.targets(node).is_empty()
    }
}

impl CallFlow<'_> {
    fn flow(&self) -> &FlowGraph<'_> {
        self.code.flow
    }

    pub fn is_own(&self, node: usize) -> bool {
        self.code.holds(node) || self.siblings.holds(node)
    }

    /// Whether `node` writes to memory that a property can read.
    pub fn is_store(&self, node: usize) -> bool {
        let instruction = self.flow().instruction(node);
        let writes_local = || {
            AccessFinder::new()
                .memory(instruction)
                .any(|it| it.base == Some(RSP) && it.access.may_write() && it.offset >= self.lowest_addressable)
        };
        self.flow().operation(node) == Operation::Store
            || self.lowest_addressable != i64::MAX
                && instruction.is_straight()
                && !instruction.is_push()
                && writes_local()
    }

    /// Whether other events, in this thread or another, may depend on `node` having run.
    fn is_observable(&self, node: usize) -> bool {
        self.flow().operation(node) == Operation::Call || self.flow().instruction(node).is_atomic()
    }

    /// Whether the call must have returned before `node` runs.
    fn is_limit(&self, node: usize) -> bool {
        self.unrelated.contains(&node)
            || self.flow().instruction(node).control_flow() == ControlFlow::Return
            || self.flow().jumps_out(node)
            || self.is_observable(node) && !self.is_own(node)
    }

    /// Whether the edge from `from` to `to` starts another call of this copy.
    fn starts_call(&self, from: usize, to: usize) -> bool {
        let is_repeat = to == self.entry && self.repeats.contains(&from) && self.flow().targets(from) == [to];
        self.entries.contains(&to) && !is_repeat
    }

    /// The nodes that control can reach from the entry, in one call, through nodes for which `passes` holds.
    fn reach(&self, passes: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![self.entry];
        while let Some(node) = pending.pop() {
            if !self.is_limit(node) && passes(node) && reached.insert(node) {
                pending.extend(self.flow().successors(node).filter(|&next| !self.starts_call(node, next)));
            }
        }
        reached
    }

    /// Those of the nodes `within` from which control can reach one for which `is_goal` holds, in the same call.
    fn leading_to(&self, within: &BTreeSet<usize>, is_goal: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let mut leading = BTreeSet::new();
        let mut pending = Vec::from_iter(within.iter().copied().filter(|&node| is_goal(node)));
        while let Some(node) = pending.pop() {
            if leading.insert(node) {
                let before = self.flow().loops().predecessors[node].iter().copied();
                pending.extend(before.filter(|&from| within.contains(&from) && !self.starts_call(from, node)));
            }
        }
        leading
    }

    /// Finds the call's span. It goes as far as needed for the copy's calls, stores and inner events. The copy's other
    /// instructions, and the nodes `wanted`, are taken in only where no effect of the caller comes first.
    pub fn span(&self, wanted: &BTreeSet<usize>) -> Span {
        let is_needed = |node| {
            let is_tail_call = |next| self.is_own(next) && self.flow().jumps_out(next);
            self.nested.contains(&node)
                || self.is_own(node) && (self.is_observable(node) || self.is_store(node))
                || self.flow().successors(node).any(is_tail_call)
        };
        let needed = self.leading_to(&self.reach(|_| true), is_needed);
        let is_harmless = |node| self.is_own(node) || !self.flow().has_effect(node) && !self.is_store(node);
        let near = self.reach(|node| needed.contains(&node) || is_harmless(node));
        let inside =
            self.leading_to(&near, |node| needed.contains(&node) || self.is_own(node) || wanted.contains(&node));

        let mut exits = BTreeSet::new();
        for &node in &inside {
            let next = self.flow().successors(node);
            exits.extend(next.filter(|&next| !inside.contains(&next) || self.starts_call(node, next)));
        }
        if inside.is_empty() {
            exits.insert(self.entry);
        }
        Span { inside, exits }
    }

    /// The nodes that follow one another from `exit` on, with no choice of path and nothing that a return must precede,
    /// and then the first node that is not so.
    pub fn quiet_path(&self, exit: usize) -> impl Iterator<Item = usize> {
        const LONGEST: usize = 16;
        let is_quiet = |node| {
            !self.is_limit(node)
                && !self.entries.contains(&node)
                && !self.flow().has_effect(node)
                && !self.is_store(node)
        };
        let next = move |&node: &usize| self.flow().successors(node).next().filter(|_| is_quiet(node));
        std::iter::successors(Some(exit), next).take(LONGEST)
    }

    /// The edges by which control can come to `span` or to one of its exits while the call is not open.
    pub fn bypasses(&self, span: &Span) -> Vec<(usize, usize)> {
        let mut edges = Vec::new();
        for &to in span.inside.union(&span.exits).filter(|_| !span.inside.is_empty()) {
            let outside = self.flow().loops().predecessors[to].iter().filter(|from| !span.inside.contains(from));
            let is_plain_entry = |from| to == self.entry && self.starts_call(from, to) && !span.exits.contains(&to);
            edges.extend(outside.filter(|&&from| !is_plain_entry(from)).map(|&from| (from, to)));
        }
        edges
    }

    /// The nodes that can run from `exit` on until the copy is entered again, up to and including those for which `stops`
    /// holds.
    fn after_exit(&self, span: &Span, exit: usize, stops: impl Fn(usize) -> bool) -> Vec<usize> {
        if span.inside.is_empty() && !stops(exit) {
            let mut later = self.flow().after(exit, |node| self.entries.contains(&node) || stops(node));
            later.retain(|node| !self.entries.contains(node));
            return [vec![exit], later].concat();
        }
        let mut later = self.flow().reached([exit], |node| self.entries.contains(&node) || stops(node));
        later.retain(|node| span.inside.is_empty() || !self.entries.contains(node));
        later
    }

    /// Whether the copy may still call something, or decide what to call, after `exit`.
    pub fn goes_on_after(&self, span: &Span, exit: usize) -> bool {
        let flow = self.flow();
        let is_observable = |node| self.code.holds(node) && self.is_observable(node);
        let later = self.after_exit(span, exit, |node| self.sibling_entries.contains(&node));
        let is_cut_short = self.unrelated.contains(&exit)
            && self
                .after_exit(span, exit, |node| !flow.runs_on(node))
                .into_iter()
                .any(|node| is_observable(node) || self.code.holds(node) && flow.operation(node) == Operation::Branch);
        is_cut_short || later.into_iter().any(is_observable)
    }

    /// The calls that control can reach from `exit` with no sign that the caller has taken over, each with whether other
    /// paths have joined by then. The compiler may have merged such a call with the copy's last one.
    pub fn next_calls(&self, span: &Span, exit: usize) -> Vec<(usize, bool)> {
        let flow = self.flow();
        let is_call = |node| flow.operation(node) == Operation::Call;
        let is_callers = |node| flow.operation(node) == Operation::Branch && flow.position(node).line != 0;
        let later = self.after_exit(span, exit, |node| is_call(node) || is_callers(node));
        let has_joined = later.iter().any(|&node| flow.loops().predecessors[node].len() > 1);
        later.into_iter().filter(|&node| is_call(node)).map(|node| (node, has_joined)).collect()
    }

    /// Whether `span` holds a store of other code, or a store of the copy comes after it.
    pub fn has_misplaced_store(&self, span: &Span) -> bool {
        let is_late = |&exit: &usize| {
            self.after_exit(span, exit, |_| false).into_iter().any(|node| self.code.holds(node) && self.is_store(node))
        };
        span.inside.iter().any(|&node| self.is_store(node) && !self.code.holds(node)) || span.exits.iter().any(is_late)
    }

    /// Whether a store follows `span` so closely that the compiler may have dropped one of the copy's in its favour. With
    /// `is_block_local` the compiler does that only within a basic block.
    pub fn may_be_overwritten(&self, span: &Span, is_block_local: bool) -> bool {
        let flow = self.flow();
        let stops = |node| self.is_observable(node) || is_block_local && !flow.runs_on(node);
        let ends_block = |exit: usize| !span.inside.is_empty() && (exit == 0 || !flow.runs_on(exit - 1));
        let exits = span.exits.iter().copied().filter(|&exit| !is_block_local || !ends_block(exit));
        flow.reached(exits, stops).into_iter().any(|node| self.is_store(node) && !self.is_observable(node))
    }
}
