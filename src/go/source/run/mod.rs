//! Finds faults by simulating the program under many schedules.
//!
//! Every step is one that a real run can take. A goroutine whose next step depends on anything that is not tracked
//! stands still from then on, and keeps what it holds. Computing takes no time, so timers fire only when nothing else
//! can happen, and a program that orders its steps by sleeping is not blamed for it.

mod channels;
mod eval;
mod library;
mod step;
mod value;
mod verdict;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::channels::Offer;
use self::value::{Heap, Id, Lost, Pointer, Sure, Value};
use self::verdict::Event;
use super::calls::CallGraph;
use super::ir::{FuncId, Program, VarId};
use super::library::PRINT_HOOKS;
use super::types::{Name, TypeId};
use crate::go::model::{Analysis, Finding, FindingKind, Position};

const MAX_RUNS: u64 = 200;
/// In instructions, roughly.
const WORK_PER_RUN: usize = 100_000;
const TOTAL_WORK: usize = 1_000_000;
/// The instructions after which a goroutine that only computes lets others run.
const TIME_SLICE: usize = 1_000;

struct Machine<'a> {
    program: &'a Program,
    /// Whether printing a value may lead to a channel operation.
    printing_communicates: bool,
    heap: Heap,
    globals: FxHashMap<VarId, Id>,
    /// `None` if it cannot be had.
    zeros: FxHashMap<TypeId, Option<Value>>,
    goroutines: Vec<Goroutine>,
    /// The goroutines that have not ended.
    alive: Vec<usize>,
    /// Those that wait on channels, longest first.
    parked: Vec<usize>,
    timers: Vec<Id>,
    current: usize,
    receiver: Value,
    /// In nanoseconds.
    now: i64,
    work: usize,
    random: u64,
    had_choice: bool,
    /// Whether unknown code has run, which may have started goroutines of its own.
    called_outside: bool,
    events: Vec<Event>,
    fault: Option<FindingKind>,
}

struct Goroutine {
    name: Name,
    state: State,
    frames: Vec<Frame>,
    /// A call that has been evaluated and has yet to be made, or to be made again.
    pending: Option<Invocation>,
}

enum State {
    Ready,
    Parked(Vec<Offer>),
    /// Until the lock, wait group or `Once` changes.
    Waiting(Pointer, &'static str),
    Sleeping(i64),
    /// In a call to unknown code, which may wait for any other goroutine.
    Outside,
    /// About to end the process.
    Exiting,
    Lost,
    Ended,
}

struct Frame {
    function: FuncId,
    pc: usize,
    variables: FxHashMap<VarId, Id>,
    deferred: Vec<Invocation>,
    /// The caller's variables.
    results: Vec<VarId>,
    /// The `Once` that is done when this returns.
    once: Option<Pointer>,
}

#[derive(Clone)]
struct Invocation {
    callee: Value,
    args: Vec<Value>,
    packed: bool,
    written: Name,
    results: Vec<VarId>,
    at: Position,
}

/// The findings, each with the shortest schedule that was seen to lead there.
pub fn findings(program: &Program, calls: &CallGraph, analysis: &Analysis) -> Vec<Finding> {
    let Some(entry) = program.entry else { return Vec::new() };
    let hooks = program.types.named.iter().flat_map(|named| PRINT_HOOKS.map(|name| named.methods.get(name)));
    let printing_communicates = hooks.flatten().any(|method| calls.communicates(method.function));
    let mut found: BTreeMap<(Position, FindingKind), Finding> = BTreeMap::new();
    let mut work = 0;
    for seed in 0..MAX_RUNS {
        let mut machine = Machine::new(program, entry, printing_communicates, seed);
        let is_stuck = machine.run(seed % 4);
        for (kind, last) in machine.faults(is_stuck) {
            if found.get(&(last.at, kind)).is_none_or(|known| known.schedule.len() > machine.events.len() + 1) {
                found
                    .insert((last.at, kind), Finding { kind, at: last.at, schedule: machine.schedule(last, analysis) });
            }
        }
        work += machine.work;
        if !machine.had_choice || work > TOTAL_WORK {
            break;
        }
    }
    found.into_values().collect()
}

impl<'a> Machine<'a> {
    fn new(program: &'a Program, entry: FuncId, printing_communicates: bool, seed: u64) -> Machine<'a> {
        let frames = vec![Frame::new(entry, Vec::new())];
        Machine {
            program,
            printing_communicates,
            heap: Heap::default(),
            globals: FxHashMap::default(),
            zeros: FxHashMap::default(),
            goroutines: vec![Goroutine { name: "main".into(), state: State::Ready, frames, pending: None }],
            alive: vec![0],
            parked: Vec::new(),
            timers: Vec::new(),
            current: 0,
            receiver: Value::Nil,
            now: 0,
            work: 0,
            random: seed,
            had_choice: false,
            called_outside: false,
            events: Vec::new(),
            fault: None,
        }
    }

    /// Runs as far as is sure, and says whether every goroutine then waits for another. The greater `inertia` is, the
    /// longer a goroutine keeps running.
    fn run(&mut self, inertia: u64) -> bool {
        while self.work < WORK_PER_RUN && self.fault.is_none() {
            self.work += 1 + self.alive.len() / 8;
            let ready = self.those(|state| matches!(state, State::Ready));
            if !ready.is_empty() {
                if !ready.contains(&self.current) || ready.len() > 1 && self.choose(1 << inertia) == 0 {
                    self.current = ready[self.choose(ready.len())];
                }
                self.attempt(Machine::advance);
                continue;
            }
            if !self.those(|state| matches!(state, State::Exiting | State::Lost)).is_empty() {
                break;
            }
            match (&self.those(|state| matches!(state, State::Outside))[..], self.next_alarm()) {
                ([], None) => return !self.called_outside,
                ([], Some(time)) => self.pass_time(time),
                // Nothing else can move, so the call is not waiting for anything that is simulated.
                (&[only], None) => {
                    self.current = only;
                    self.attempt(Machine::return_from_outside);
                }
                _ => break,
            }
        }
        false
    }

    fn attempt(&mut self, action: fn(&mut Self) -> Sure<()>) {
        if action(self).is_err() {
            self.goroutine().state = State::Lost;
        }
    }

    /// Runs the current goroutine up to and including its next step that another could notice.
    fn advance(&mut self) -> Sure<()> {
        let seen = self.events.len();
        for _ in 0..TIME_SLICE {
            if self.events.len() > seen || self.work > WORK_PER_RUN || !matches!(self.goroutine().state, State::Ready) {
                break;
            }
            self.work += 1;
            self.step()?;
        }
        Ok(())
    }

    fn those(&self, test: impl Fn(&State) -> bool) -> Vec<usize> {
        self.alive.iter().copied().filter(|&id| test(&self.goroutines[id].state)).collect()
    }

    /// A number below `count`, from a linear congruential generator.
    fn choose(&mut self, count: usize) -> usize {
        self.had_choice |= count > 1;
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % count
    }

    fn goroutine(&mut self) -> &mut Goroutine {
        &mut self.goroutines[self.current]
    }

    fn frame(&mut self) -> Sure<&mut Frame> {
        self.goroutine().frames.last_mut().ok_or(Lost)
    }
}

impl Frame {
    fn new(function: FuncId, results: Vec<VarId>) -> Frame {
        Frame { function, pc: 0, variables: FxHashMap::default(), deferred: Vec::new(), results, once: None }
    }
}
