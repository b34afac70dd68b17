//! Derives frame rules from machine code, by following the control flow from each function's entry.
//!
//! A wrong rule is worse than none. So a function gets rules only if its paths agree wherever they meet, and if it has
//! only its return address on the stack wherever it leaves. Code that is not known to be an entry is tried as one, and
//! must also have such an exit: from the middle of a function, the epilogue would pop more than was pushed.
//!
//! Nothing says which calls never return. What follows such a call belongs to another path or another function, and
//! contradicts the frame at the call. The call is then taken not to return, and the function is followed again.

use std::ops::Range;

use crate::base::address::FileAddress;
use crate::target::arch::branches::{Branch, JumpTable};
use crate::target::arch::frame::FrameState;
use crate::target::arch::{AccessFinder, ControlFlow, Instruction};
use crate::target::symbols::{FrameBase, FrameRule, Module};

/// The most visits to each instruction, on average, after which the remaining code gets no rules.
const VISITS_PER_INSTRUCTION: usize = 64;
/// The number of instructions on each side of an indirect jump that are searched for the bounds of its table.
const TABLE_REACH: usize = 4096;

/// A run of machine code, and what is known about the functions in it.
pub struct Code<'a> {
    pub module: &'a Module,
    pub instructions: &'a [Instruction],
    /// Whether the code is exactly one function.
    pub is_one_function: bool,
    /// Whether a function is known to start at an address, which may be outside the code.
    pub is_entry: &'a dyn Fn(FileAddress) -> bool,
}

/// The rule for each of the instructions of `code`.
pub fn frame_rules(code: &Code) -> Vec<FrameRule> {
    let count = code.instructions.len();
    let mut analysis = Analysis {
        code,
        finder: AccessFinder::new(),
        budget: count * VISITS_PER_INSTRUCTION,
        never_returns: vec![false; count],
        arrivals: vec![None; count],
        jumps: direct_jumps(code.instructions),
        bounds: 0..count,
        reached: Vec::new(),
        pending: Vec::new(),
        rules: vec![None; count],
    };
    if code.is_one_function {
        analysis.add_function(0..count, true);
    } else {
        let starts = analysis.possible_starts();
        let (known, guessed): (Vec<_>, Vec<_>) = starts.into_iter().partition(|&start| analysis.is_entry(start));
        let bounds_from = |start| start..*known.get(known.partition_point(|&it| it <= start)).unwrap_or(&count);
        for &start in &known {
            analysis.add_function(bounds_from(start), true);
        }
        for start in guessed {
            if analysis.rules[start].is_none() {
                analysis.add_function(bounds_from(start), false);
            }
        }
    }
    analysis.finish()
}

/// The direct jumps among `instructions`, conditional or not, sorted by target.
fn direct_jumps(instructions: &[Instruction]) -> Vec<Branch> {
    let jumps = instructions.iter().filter(|it| it.is_direct_jump() || it.is_jump_on_flags());
    let mut jumps = Vec::from_iter(jumps.filter_map(|it| Some(Branch { target: it.target()?, source: it.address() })));
    jumps.sort_unstable();
    jumps
}

/// The rule for a frame that has only its return address.
const EMPTY_FRAME: FrameRule = FrameRule::Direct { base: FrameBase::StackPointer, offset: 8, saved_at: None };

fn rule_for(state: FrameState) -> FrameRule {
    let saved_at = state.saved.map(|depth| -i64::from(depth));
    let (base, depth) = match (state.stack, state.frame) {
        _ if saved_at.is_none() && !state.is_kept => return FrameRule::Undescribed,
        _ if state.has_frame_pointer() => (FrameBase::FramePointer, 16),
        (Some(depth), _) => (FrameBase::StackPointer, depth),
        (None, _) => return FrameRule::Undescribed,
    };
    FrameRule::Direct { base, offset: depth.into(), saved_at }
}

/// How control came to an instruction. Instructions are identified by their indices.
#[derive(Clone, Copy)]
struct Arrival {
    state: FrameState,
    /// The last call on the path from the entry.
    last_call: Option<usize>,
    /// Whether control came straight from `last_call`.
    is_after_call: bool,
}

/// Why following a function gave no rules.
enum Failure {
    /// The code after this call contradicts the frame at it.
    NeverReturns(usize),
    Doubtful,
}

/// What following a function has shown so far.
#[derive(Default)]
struct Evidence {
    /// Whether a path leaves the function with only the return address on the stack.
    has_exit: bool,
    /// Whether a call is made with a stack that is not aligned as the ABI requires.
    has_misaligned_call: bool,
    /// A contradiction, which is held back in case a later path shows which call is to blame.
    failure: Option<Failure>,
    /// The arrivals at indirect jumps that are neither tail calls nor through a known table.
    switches: Vec<Arrival>,
}

struct Analysis<'a> {
    code: &'a Code<'a>,
    finder: AccessFinder,
    budget: usize,
    never_returns: Vec<bool>,
    jumps: Vec<Branch>,
    /// The instructions that the function being followed may have. Its cold parts are elsewhere, and get no rules: most
    /// end in calls that never return, and nothing would show where one stops and the next starts.
    bounds: Range<usize>,
    /// The arrivals in the function that is being followed, which are at the instructions in `reached`.
    arrivals: Vec<Option<Arrival>>,
    reached: Vec<usize>,
    pending: Vec<usize>,
    rules: Vec<Option<FrameRule>>,
}

impl Analysis<'_> {
    fn is_entry(&self, index: usize) -> bool {
        (self.code.is_entry)(self.code.instructions[index].address())
    }

    fn index_of(&self, address: FileAddress) -> Option<usize> {
        self.code.instructions.binary_search_by_key(&address, Instruction::address).ok()
    }

    /// Whether a jump from beyond `bounds` leads to the instruction `index`. Linkers put cold parts before all other code,
    /// so one starts there. A jump from before `bounds` is only a cold part rejoining its function.
    fn starts_cold_part(&self, index: usize) -> bool {
        let instructions = self.code.instructions;
        let target = instructions[index].address();
        let end = instructions[self.bounds.end - 1].end();
        let jumps = &self.jumps[self.jumps.partition_point(|jump| jump.target < target)..];
        jumps.iter().take_while(|jump| jump.target == target).any(|jump| jump.source >= end)
    }

    /// Whether the instruction `index` is a return, a tail call, an indirect jump or a jump backwards within `bounds`.
    fn leaves_or_loops(&self, index: usize) -> bool {
        let instruction = &self.code.instructions[index];
        let earlier = self.code.instructions[self.bounds.start].address()..instruction.end();
        match instruction.control_flow() {
            ControlFlow::Return | ControlFlow::IndirectJump => true,
            ControlFlow::Jump | ControlFlow::ConditionalJump => {
                instruction.target().is_some_and(|target| earlier.contains(&target) || (self.code.is_entry)(target))
            }
            _ => false,
        }
    }

    /// The instructions that control cannot fall into, or can only if a call returns. No other counts as an entry, since
    /// the search for calls also finds bytes that merely look like one.
    fn possible_starts(&self) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut falls_through = false;
        for (index, instruction) in self.code.instructions.iter().enumerate() {
            if instruction.is_filler() {
                continue;
            }
            if !falls_through {
                starts.push(index);
            }
            falls_through = !instruction.is_halt()
                && matches!(instruction.control_flow(), ControlFlow::Next | ControlFlow::ConditionalJump);
        }
        starts
    }

    /// Records the rules of the function at the start of `bounds`, if it has any. `is_known` says that a function surely
    /// starts there.
    fn add_function(&mut self, bounds: Range<usize>, is_known: bool) {
        self.bounds = bounds;
        let mut blamed = Vec::new();
        let is_sound = loop {
            match self.follow() {
                // The routine that starts a thread or a coroutine never returns, and aligns the stack as if it had no
                // return address.
                Ok(evidence) if is_known => break evidence.has_exit || !evidence.has_misaligned_call,
                // A call from the middle of a function looks misaligned, and may be followed by another function.
                Ok(evidence) => break evidence.has_exit && !evidence.has_misaligned_call,
                Err(Failure::Doubtful) => break false,
                Err(Failure::NeverReturns(call)) => {
                    self.never_returns[call] = true;
                    blamed.push(call);
                }
            }
        };
        for call in blamed {
            self.never_returns[call] = false;
        }
        if !is_sound {
            return;
        }
        // Unless the function's end is known, it may be at any call after which the code neither returns nor loops.
        let last_turn = self.reached.iter().copied().filter(|&index| self.leaves_or_loops(index)).max();
        let is_inside = |arrival: &Arrival| self.code.is_one_function || arrival.last_call <= last_turn;
        for &index in &self.reached {
            let Some(arrival) = self.arrivals[index].filter(is_inside) else { continue };
            let rule = rule_for(arrival.state);
            let is_agreed = self.rules[index].is_none_or(|other| other == rule);
            self.rules[index] = Some(if is_agreed { rule } else { FrameRule::Undescribed });
        }
    }

    /// Fills in `arrivals` for the function at the start of `bounds`.
    fn follow(&mut self) -> Result<Evidence, Failure> {
        for index in self.reached.drain(..) {
            self.arrivals[index] = None;
        }
        self.pending.clear();
        let mut evidence = Evidence::default();
        let entry = Arrival { state: FrameState::ENTRY, last_call: None, is_after_call: false };
        self.arrive(self.bounds.start, entry, &mut evidence)?;
        self.visit_pending(&mut evidence)?;
        // In a single function, the code that nothing has led to is the cases of its `switch` or computed `goto`.
        if self.code.is_one_function
            && let Some(&switch) = evidence.switches.first()
            && evidence.switches.iter().all(|other| rule_for(other.state) == rule_for(switch.state))
        {
            for case in self.possible_starts() {
                if self.arrivals[case].is_none() {
                    self.arrive(case, switch, &mut evidence)?;
                    self.visit_pending(&mut evidence)?;
                }
            }
        }
        evidence.failure.take().map_or(Ok(evidence), Err)
    }

    fn visit_pending(&mut self, evidence: &mut Evidence) -> Result<(), Failure> {
        while let Some(index) = self.pending.pop() {
            self.budget = self.budget.checked_sub(1).ok_or(Failure::Doubtful)?;
            if let Some(arrival) = self.arrivals[index] {
                self.visit(index, arrival, evidence)?;
            }
        }
        Ok(())
    }

    /// Passes the state at the instruction `index` on to its successors.
    fn visit(&mut self, index: usize, arrival: Arrival, evidence: &mut Evidence) -> Result<(), Failure> {
        let instruction = &self.code.instructions[index];
        if instruction.is_return() {
            self.leave(arrival, evidence);
            return Ok(());
        }
        let state = arrival.state.after(instruction, &mut self.finder);
        let onward = Arrival { state, is_after_call: false, ..arrival };
        if state.stack.is_some_and(|depth| depth < 8) {
            evidence.failure.get_or_insert(Failure::Doubtful);
            return Ok(());
        }
        match instruction.control_flow() {
            ControlFlow::Next if !instruction.is_halt() => self.arrive(index + 1, onward, evidence),
            ControlFlow::Jump => self.jump(instruction.target(), onward, evidence),
            ControlFlow::ConditionalJump => {
                self.jump(instruction.target(), onward, evidence)?;
                self.arrive(index + 1, onward, evidence)
            }
            ControlFlow::IndirectJump => {
                let cases = self.cases(index);
                if cases.is_empty() && state.stack != FrameState::ENTRY.stack {
                    evidence.switches.push(onward);
                }
                cases.into_iter().try_for_each(|case| self.arrive(case, onward, evidence))
            }
            ControlFlow::Call | ControlFlow::IndirectCall => {
                let is_system_call = !instruction.is_direct_call() && !instruction.is_indirect_call();
                evidence.has_misaligned_call |= !is_system_call && state.stack.is_some_and(|depth| depth % 16 != 0);
                let next = (index + 1..self.bounds.end).find(|&next| !self.code.instructions[next].is_nop());
                match next.filter(|&next| !self.never_returns[index] && !self.starts_cold_part(next)) {
                    Some(next) => {
                        self.arrive(next, Arrival { state, last_call: Some(index), is_after_call: true }, evidence)
                    }
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn jump(&mut self, target: Option<FileAddress>, arrival: Arrival, evidence: &mut Evidence) -> Result<(), Failure> {
        let Some(target) = target else { return Ok(()) };
        if (self.code.is_entry)(target) {
            self.leave(arrival, evidence);
        } else if let Some(index) = self.index_of(target) {
            self.arrive(index, arrival, evidence)?;
        }
        Ok(())
    }

    /// The instructions that the table of the indirect jump at `index` leads to.
    fn cases(&self, index: usize) -> Vec<usize> {
        let nearby = self.bounds.start.max(index.saturating_sub(TABLE_REACH))..self.bounds.end.min(index + TABLE_REACH);
        let Some(table) = JumpTable::find(&self.code.instructions[nearby.clone()], index - nearby.start) else {
            return Vec::new();
        };
        let targets = table.targets(self.code.module.bytes(table.address).unwrap_or_default());
        targets
            .map_while(|target| {
                self.index_of(target).filter(|case| self.bounds.contains(case) && *case != self.bounds.start)
            })
            .collect()
    }

    /// Checks the frame at a return or a tail call.
    fn leave(&self, arrival: Arrival, evidence: &mut Evidence) {
        let depth = arrival.state.stack;
        if depth == FrameState::ENTRY.stack {
            evidence.has_exit = true;
        } else if depth.is_some() {
            // If the path ran from a call into the next function, that function leaves at the depth of the call.
            let mut calls = std::iter::successors(arrival.last_call, |&call| self.arrivals[call]?.last_call);
            match calls.find(|&call| self.arrivals[call].is_some_and(|it| it.state.stack == depth)) {
                Some(call) => evidence.failure = Some(Failure::NeverReturns(call)),
                None => _ = evidence.failure.get_or_insert(Failure::Doubtful),
            }
        }
    }

    /// Merges `arrival` into what is known at the instruction `index`, and queues a visit if that changes it.
    fn arrive(&mut self, index: usize, arrival: Arrival, evidence: &mut Evidence) -> Result<(), Failure> {
        let Some(slot) = self.arrivals.get_mut(index).filter(|_| self.bounds.contains(&index)) else { return Ok(()) };
        let Some(earlier) = slot else {
            *slot = Some(arrival);
            self.reached.push(index);
            self.pending.push(index);
            return Ok(());
        };
        match earlier.state.join(arrival.state) {
            Some(joined) if joined == earlier.state => {}
            Some(joined) => {
                earlier.state = joined;
                self.pending.push(index);
            }
            None => match [arrival, *earlier].iter().find(|it| it.is_after_call).and_then(|it| it.last_call) {
                Some(call) => return Err(Failure::NeverReturns(call)),
                None => _ = evidence.failure.get_or_insert(Failure::Doubtful),
            },
        }
        Ok(())
    }

    /// The rules, completed with those that hold whatever the rest of a function does.
    fn finish(self) -> Vec<FrameRule> {
        let mut rules: Vec<FrameRule> = Vec::new();
        let mut follows_call = false;
        for (index, instruction) in self.code.instructions.iter().enumerate() {
            rules.push(match self.rules[index] {
                // Probes stop threads at entries and returns.
                _ if instruction.is_return() => EMPTY_FRAME,
                Some(rule) => rule,
                None if self.is_entry(index) && !instruction.is_any_call() => EMPTY_FRAME,
                // The padding after a call was skipped, and changes nothing.
                None if follows_call && instruction.is_nop() => rules.last().copied().unwrap_or(FrameRule::Undescribed),
                None => FrameRule::Undescribed,
            });
            follows_call = instruction.is_any_call() || follows_call && instruction.is_nop();
        }
        rules
    }
}
