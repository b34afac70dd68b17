//! The call graph: what each function may call, how often it may run, and whether it leads to an operation.

use std::collections::BTreeSet;

use super::flow::{Flow, Point, UNKNOWN};
use super::ir::{FuncId, Function, Instr, Program};
use super::library::Known;

pub struct CallGraph {
    /// What each function may run on its own goroutine.
    callees: Vec<BTreeSet<FuncId>>,
    /// Whether each instruction lies in a loop.
    looped: Vec<Vec<bool>>,
    runs_many_times: Vec<bool>,
    communicates: Vec<bool>,
    /// See the fields of [`crate::go::model::Role`].
    pub may_exit: Vec<bool>,
    pub waits_unseen: Vec<bool>,
    /// Whether the module's own code calls or spawns it.
    pub called: Vec<bool>,
}

/// The functions that an instruction hands to a library function or a `range`, which call them any number of times.
pub fn lent(program: &Program, flow: &Flow, point: Point) -> Vec<FuncId> {
    match &program.functions[point.0].code[point.1] {
        Instr::Next(_) => flow.functions(point, 0).collect(),
        Instr::Call(call, _) | Instr::Defer(call) if matches!(call.known(), Some(Known::CallsBack | Known::OnceDo)) => {
            (1..=call.args.len()).flat_map(|operand| flow.functions(point, operand)).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether an instruction is an operation of its own, as opposed to a `range` over a value of unknown type.
fn is_operation(flow: &Flow, point: Point, instr: &Instr) -> bool {
    match instr {
        Instr::Communicate { .. } | Instr::Close { .. } | Instr::Go(..) => true,
        Instr::Next(next) => next.may_receive.is_some() && flow.channels(point, 0).iter().any(|&id| id != UNKNOWN),
        _ => false,
    }
}

/// Every cycle passes each of its instructions with a jump backwards.
fn looped(function: &Function) -> Vec<bool> {
    let mut looped = vec![false; function.code.len()];
    let mut earliest = usize::MAX;
    for pc in (0..function.code.len()).rev() {
        earliest = function.successors(pc).into_iter().fold(earliest, usize::min);
        looped[pc] = earliest <= pc;
    }
    looped
}

/// Marks `from` and all that can be reached from there.
fn spread<'a, I: IntoIterator<Item = &'a FuncId>>(
    mut from: Vec<FuncId>,
    marked: &mut [bool],
    next: impl Fn(FuncId) -> I,
) {
    while let Some(function) = from.pop() {
        if !std::mem::replace(&mut marked[function], true) {
            from.extend(next(function));
        }
    }
}

impl CallGraph {
    pub fn new(program: &Program, flow: &Flow) -> CallGraph {
        let count = program.functions.len();
        let looped: Vec<Vec<bool>> = program.functions.iter().map(looped).collect();
        let (mut callees, mut callers) = (vec![BTreeSet::new(); count], vec![Vec::new(); count]);
        let (mut started, mut called) = (vec![Vec::new(); count], vec![false; count]);
        let (mut repeated, mut operating) = (Vec::from_iter(flow.callbacks.iter().copied()), Vec::new());
        let (mut exiting, mut waiting) = (Vec::new(), Vec::new());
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
        let mut runs_many_times = vec![false; count];
        spread(repeated, &mut runs_many_times, |function| &started[function]);
        let [communicates, may_exit, waits_unseen] = [operating, exiting, waiting].map(|functions| {
            let mut marked = vec![false; count];
            spread(functions, &mut marked, |function| &callers[function]);
            marked
        });
        CallGraph { callees, looped, runs_many_times, communicates, may_exit, waits_unseen, called }
    }

    /// Whether a run may pass a point more than once.
    pub fn repeats(&self, (function, pc): Point) -> bool {
        self.runs_many_times[function] || self.looped[function].get(pc) == Some(&true)
    }

    pub fn communicates(&self, function: FuncId) -> bool {
        self.communicates[function]
    }

    /// The functions that communicate, among `roots` and what they call.
    pub fn communicating_from(&self, roots: impl IntoIterator<Item = FuncId>) -> BTreeSet<FuncId> {
        let (mut pending, mut found) = (Vec::from_iter(roots), BTreeSet::new());
        while let Some(function) = pending.pop() {
            if self.communicates[function] && found.insert(function) {
                pending.extend(&self.callees[function]);
            }
        }
        found
    }
}
