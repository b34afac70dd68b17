//! The call graph: what each function may call, how often it may run, and whether it leads to an operation.

use std::collections::BTreeSet;

use super::{Flow, Point, UNKNOWN};
use crate::automata::mark_reachable;
use crate::go::source::ir::library::Known;
use crate::go::source::ir::{FuncId, Function, Instr, Program};

/// The call graph of a program. Each list is indexed by function.
pub struct CallGraph {
    /// The functions that each function may call on its own goroutine.
    callees: Vec<BTreeSet<FuncId>>,
    /// For each function, and for each of its instructions, whether the instruction lies in a loop.
    looped: Vec<Vec<bool>>,
    runs_many_times: Vec<bool>,
    communicates: Vec<bool>,
    /// Whether each function, or one that it calls, may end the process.
    pub may_exit: Vec<bool>,
    /// Whether each function, or one that it calls, may block on something other than a channel, such as a lock. The
    /// goroutines' automata do not show such waits.
    pub waits_unseen: Vec<bool>,
    /// Whether the module's own code calls or spawns each function.
    pub called: Vec<bool>,
}

/// The functions that the instruction at `point` passes as callbacks, to a library function such as `sort.Slice` or as
/// the iterator of a `range`. They may be called any number of times, but only until that call or loop finishes.
pub fn lent(program: &Program, flow: &Flow, point: Point) -> Vec<FuncId> {
    let (function, pc) = point;
    match &program.functions[function].code[pc] {
        Instr::Next(_) => flow.functions(point, 0).collect(),
        Instr::Call(call, _) | Instr::Defer(call) if matches!(call.known(), Some(Known::CallsBack | Known::OnceDo)) => {
            (1..=call.args.len()).flat_map(|operand| flow.functions(point, operand)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether `instr` is a channel operation or a `go` statement. A `range` counts only if it may go over a known channel.
fn is_operation(flow: &Flow, point: Point, instr: &Instr) -> bool {
    match instr {
        Instr::Communicate { .. } | Instr::Close { .. } | Instr::Go(..) => true,
        Instr::Next(next) => next.may_receive.is_some() && flow.channels(point, 0).iter().any(|&id| id != UNKNOWN),
        _ => false,
    }
}

/// Whether each instruction of `function` may lie in a loop: that is, whether a jump at or after it goes to it or
/// before it.
fn looped(function: &Function) -> Vec<bool> {
    let mut looped = vec![false; function.code.len()];
    let mut earliest = usize::MAX;
    for pc in (0..function.code.len()).rev() {
        earliest = function.successors(pc).into_iter().fold(earliest, usize::min);
        looped[pc] = earliest <= pc;
    }
    looped
}

impl CallGraph {
    pub fn new(program: &Program, flow: &Flow) -> CallGraph {
        let count = program.functions.len();
        let looped: Vec<Vec<bool>> = program.functions.iter().map(looped).collect();
        let mut callees = vec![BTreeSet::new(); count];
        let mut callers = vec![Vec::new(); count];
        let mut started = vec![Vec::new(); count];
        let mut called = vec![false; count];
        let mut repeated = Vec::from_iter(flow.callbacks.iter().copied());
        let mut operating = Vec::new();
        let mut exiting = Vec::new();
        let mut waiting = Vec::new();
        for &caller in &flow.reached {
            for (pc, instr) in program.functions[caller].code.iter().enumerate() {
                let point = (caller, pc);
                if is_operation(flow, point, instr) {
                    operating.push(caller);
                }
                match instr {
                    Instr::Panic => exiting.push(caller),
                    Instr::Call(call, _) | Instr::Defer(call) => match call.known() {
                        Some(Known::Exit) => exiting.push(caller),
                        Some(Known::Sleep) if looped[caller][pc] => waiting.push(caller),
                        Some(Known::Lock | Known::ReadLock | Known::GroupWait | Known::OnceDo | Known::Other) => {
                            waiting.push(caller)
                        }
                        _ => {}
                    },
                    _ => {}
                }
                let is_call = matches!(instr, Instr::Call(..) | Instr::Defer(_) | Instr::Go(..));
                for callee in flow.functions(point, 0).filter(|_| is_call).chain(lent(program, flow, point)) {
                    if std::mem::replace(&mut called[callee], true) || looped[caller][pc] {
                        repeated.push(callee);
                    }
                    started[caller].push(callee);
                    if !matches!(instr, Instr::Go(..)) && callees[caller].insert(callee) {
                        callers[callee].push(caller);
                    }
                }
            }
        }
        let runs_many_times = mark_reachable(count, repeated, |function| started[function].iter().copied());
        let with_callers = |functions| mark_reachable(count, functions, |function| callers[function].iter().copied());
        let communicates = with_callers(operating);
        let may_exit = with_callers(exiting);
        let waits_unseen = with_callers(waiting);
        CallGraph { callees, looped, runs_many_times, communicates, may_exit, waits_unseen, called }
    }

    /// Whether a run may execute the given instruction more than once.
    pub fn repeats(&self, (function, pc): Point) -> bool {
        self.runs_many_times[function] || self.looped[function].get(pc) == Some(&true)
    }

    pub fn communicates(&self, function: FuncId) -> bool {
        self.communicates[function]
    }

    /// The functions that may perform a channel operation or a `go` statement, directly or through calls, among `roots`
    /// and all that they call.
    pub fn communicating_from(&self, roots: impl IntoIterator<Item = FuncId>) -> BTreeSet<FuncId> {
        let mut pending = Vec::from_iter(roots);
        let mut found = BTreeSet::new();
        while let Some(function) = pending.pop() {
            if self.communicates[function] && found.insert(function) {
                pending.extend(&self.callees[function]);
            }
        }
        found
    }
}
