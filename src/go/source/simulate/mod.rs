//! Finds faults by simulating the program under many schedules.
//!
//! Every step is one that a real run can take. A goroutine whose next step depends on anything that is not tracked is
//! *lost*: it stands still from then on, and keeps what it holds. Computing takes no time, so timers fire only when
//! nothing else can happen, and a program that orders its steps by sleeping is not blamed for it.
//!
//! This file is the scheduler. `step` executes instructions, `eval` expressions, `channels` channel operations and
//! `library` calls that leave the module. `value` is the memory, and `findings` reads the faults from a finished run.

mod channels;
mod eval;
mod findings;
mod library;
mod step;
mod value;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::channels::Offer;
use self::findings::{LogEntry, Subject};
use self::value::{Heap, Id, Lost, Pointer, Sure, Value};
use super::flow::calls::CallGraph;
use super::ir::library::PRINT_HOOKS;
use super::ir::types::{Name, TypeId};
use super::ir::{FuncId, Program, VarId};
use crate::go::model::{Analysis, Finding, FindingKind, SourcePosition};

const MAX_RUNS: u64 = 200;
/// The limits on the work of simulating a Go program, for one schedule and for all of them together, roughly in
/// instructions.
const WORK_PER_RUN: usize = 100_000;
const TOTAL_WORK: usize = 1_000_000;
/// The number of instructions after which a goroutine that only computes lets others run.
const TIME_SLICE: usize = 1_000;

struct Machine<'a> {
    program: &'a Program,
    /// Whether some `String`, `Error` or similar method of the program may perform a channel operation. If so, a call
    /// such as `fmt.Println` cannot be simulated as doing nothing.
    printing_communicates: bool,
    heap: Heap,
    globals: FxHashMap<VarId, Id>,
    /// The zero value of each type that has been asked for, or `None` if it cannot be simulated.
    zeros: FxHashMap<TypeId, Option<Value>>,
    goroutines: Vec<Goroutine>,
    /// The indices in `goroutines` of the simulated goroutines that have not ended.
    alive: Vec<usize>,
    /// The goroutines that wait on channels, with the one that has waited longest first.
    parked: Vec<usize>,
    timers: Vec<Id>,
    current: usize,
    receiver: Value,
    /// The simulated time, in nanoseconds.
    now: i64,
    work: usize,
    random: u64,
    had_choice: bool,
    /// Whether the program has called code that is not simulated. That code may have started goroutines of its own, so
    /// a run in which all others are blocked is then no certain deadlock.
    called_outside: bool,
    log: Vec<LogEntry>,
    fault: Option<FindingKind>,
}

struct Goroutine {
    name: Name,
    state: State,
    frames: Vec<Frame>,
    /// A call whose callee and arguments have been evaluated, but which has yet to be made, or must be retried because
    /// it blocked, as on a lock.
    pending: Option<Invocation>,
}

enum State {
    Ready,
    Parked(Vec<Offer>),
    /// The goroutine is blocked until the lock, wait group or `Once` at this address changes. The text describes the
    /// wait if it is reported as a fault.
    Waiting(Pointer, &'static str),
    Sleeping(i64),
    /// The goroutine is in a call to code that is not simulated, which may wait for any other goroutine.
    Outside,
    /// The goroutine is about to end the process.
    Exiting,
    Lost,
    Ended,
}

struct Frame {
    function: FuncId,
    pc: usize,
    variables: FxHashMap<VarId, Id>,
    deferred: Vec<Invocation>,
    /// The caller's variables that receive the results.
    results: Vec<VarId>,
    /// If this frame is the function that `sync.Once.Do` runs, the address of that `Once`, which becomes done when the
    /// call returns.
    once: Option<Pointer>,
}

#[derive(Clone)]
struct Invocation {
    callee: Value,
    args: Vec<Value>,
    packed: bool,
    written: Name,
    results: Vec<VarId>,
    at: SourcePosition,
}

/// Simulates the Go program under many schedules, and returns the faults that it reaches, such as a send on a closed
/// channel. Each comes with the shortest schedule that was seen to lead there.
pub fn findings(program: &Program, calls: &CallGraph, analysis: &Analysis) -> Vec<Finding> {
    let Some(entry) = program.entry else { return Vec::new() };
    let hooks = program.types.named.iter().flat_map(|named| PRINT_HOOKS.map(|name| named.methods.get(name)));
    let printing_communicates = hooks.flatten().any(|method| calls.communicates(method.function));
    let mut found: BTreeMap<(SourcePosition, FindingKind), Finding> = BTreeMap::new();
    let mut work = 0;
    for seed in 0..MAX_RUNS {
        let mut machine = Machine::new(program, entry, printing_communicates, seed);
        let is_stuck = machine.run(seed % 4);
        for (kind, last) in findings::faults(&mut machine, is_stuck) {
            if found.get(&(last.at, kind)).is_none_or(|known| known.schedule.len() > machine.log.len() + 1) {
                found.insert(
                    (last.at, kind),
                    Finding { kind, at: last.at, schedule: findings::schedule(&machine, last, analysis) },
                );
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
            log: Vec::new(),
            fault: None,
        }
    }

    /// Runs the program as far as it can be simulated, and returns whether it ends in a deadlock. The greater `inertia`
    /// is, the longer a goroutine keeps running before another is chosen.
    fn run(&mut self, inertia: u64) -> bool {
        while self.work < WORK_PER_RUN && self.fault.is_none() {
            self.work += 1 + self.alive.len() / 8;
            let ready = self.goroutines_that(|state| matches!(state, State::Ready));
            if !ready.is_empty() {
                if !ready.contains(&self.current) || ready.len() > 1 && self.choose(1 << inertia) == 0 {
                    self.current = ready[self.choose(ready.len())];
                }
                self.attempt(Machine::advance);
                continue;
            }
            if !self.goroutines_that(|state| matches!(state, State::Exiting | State::Lost)).is_empty() {
                break;
            }
            match (&self.goroutines_that(|state| matches!(state, State::Outside))[..], self.next_alarm()) {
                ([], None) => return !self.called_outside,
                ([], Some(time)) => self.pass_time(time),
                // Exactly one goroutine is inside a library call that is not simulated. No other can move and no timer
                // is pending, so the call cannot be waiting for anything that is simulated. Let it return.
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

    /// Runs the current simulated goroutine up to and including its next step that another goroutine could notice, such
    /// as a channel operation.
    fn advance(&mut self) -> Sure<()> {
        let seen = self.log.len();
        for _ in 0..TIME_SLICE {
            if self.log.len() > seen || self.work > WORK_PER_RUN || !matches!(self.goroutine().state, State::Ready) {
                break;
            }
            self.work += 1;
            self.step()?;
        }
        Ok(())
    }

    /// Logs a step of the current goroutine, such as "sends on" a channel, so that the report of a fault can show the
    /// interleaving that led to it.
    fn record(&mut self, at: SourcePosition, verb: &'static str, subject: Subject) {
        self.log.push(LogEntry { goroutine: self.current, at, verb, subject });
    }

    fn goroutines_that(&self, test: impl Fn(&State) -> bool) -> Vec<usize> {
        self.alive.iter().copied().filter(|&id| test(&self.goroutines[id].state)).collect()
    }

    /// A pseudo-random number below `count`, from a linear congruential generator.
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
