//! The steps that follow a Go program's goroutines. `codegen` makes their code, `tables` lays out their data, and this
//! file is the tracer's side.
//!
//! A step turns what it sees into a *question*, made of the goroutine's state and the event, and looks for the
//! *answer*, which is the next state, in a cache. It makes an upcall only for a question that is not there yet. No step
//! takes a lock: a goroutine's record is changed only by that goroutine, or by the one that holds the lock of the
//! channel on which it is parked.

mod codegen;
mod tables;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::{Context, Result, ensure};

use self::codegen::StepEmitter;
use self::tables::{Tables, answer, channel, record, traffic};
use crate::base::address::{Address, FileAddress};
use crate::engine::Engine;
use crate::engine::Machine;
use crate::engine::OVERWRITTEN;
use crate::engine::layout::field::Field;
use crate::go::runtime::{Binary, GoroutineEvent, Party, ProbePurpose, ProtocolState};
use crate::target::probe::Step;

/// How much of each goroutine's behaviour is checked against an automaton. Errors that Go's runtime detects itself,
/// such as a send on a closed channel, are caught at every level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// No automaton is run for goroutines, so no state is kept for them.
    Nothing,
    /// A goroutine's state follows the channel operations and the `go` statements that it executes.
    Operations,
    /// A goroutine's automaton follows the messages that it sends and receives, each with its type and the name, such
    /// as `worker`, of the goroutine at the other end.
    Messages,
}

/// Follows the goroutines of one Go process. It holds the addresses of the tables in the target, and the handlers
/// compiled for the probes in Go's runtime.
#[derive(Clone)]
pub struct Tracker {
    tables: Tables,
    tracking: Tracking,
    steps: HashMap<ProbePurpose, Step>,
}

/// What generated code asks the tracer when its cache of transitions misses: the first or the next state of a
/// goroutine's automaton.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// Asks for the initial state of a goroutine that the `go` statement at `spawn_pc` started in the function at
    /// `start_pc`. `is_new` says whether its creation was observed, and `has_run` whether it has begun to execute.
    Start { spawn_pc: Address, start_pc: Address, is_new: bool, has_run: bool },
    /// Asks for a goroutine's next state after `event`, such as a send. Its automaton is nondeterministic, so
    /// `state_set` is the number of its current set of states. `subject` is the operation's address in the code, or
    /// identifies a message by its type and its channel's `make` call.
    Move { state_set: u32, event: GoroutineEvent, subject: u64 },
}

/// A decoded request from generated code for a goroutine's next automaton state (`Upcall::GoMove`). The code leaves the
/// arguments in the monitor's record of that goroutine.
pub struct MoveUpcall {
    pub goroutine: u64,
    pub question: Question,
    /// The address of the Go channel that the goroutine is operating on. It is zero if there is none, or if generated
    /// code cannot tell which, as after a `select`.
    pub channel: u64,
    /// The goroutine's latest transitions, oldest first, for a report. Each is an event, and a word that identifies its
    /// operation in the code or its message.
    pub history: Vec<(GoroutineEvent, u64)>,
    /// Whether older transitions of the goroutine have been dropped from `history`.
    pub history_truncated: bool,
    frame: u64,
    /// The request as generated code encoded it, in two words. The reply is cached under this key, so that the same
    /// request is not made again.
    key: [u64; 2],
}

impl MoveUpcall {
    /// The frame pointer from which to unwind this goroutine's stack. It was read from the thread that called the
    /// tracer, so it is `None` unless this goroutine is `running`, the `g` on that thread.
    pub fn frame_if(&self, running: u64) -> Option<u64> {
        (self.goroutine == running).then_some(self.frame)
    }
}

/// The return addresses of the calls that made a channel and that closed it, if they were seen and are remembered.
#[derive(Clone, Copy, Default)]
pub struct ChannelHistory {
    pub made_at: Option<Address>,
    pub closed_at: Option<Address>,
}

impl Tracker {
    /// Allocates the tables for tracking goroutines and channels in the target. With `counts_traffic`, generated code
    /// also counts each kind of operation, for the live display.
    pub fn new(
        engine: &mut Engine,
        machine: &dyn Machine,
        binary: &Binary,
        following: Tracking,
        counts_traffic: bool,
    ) -> Result<Tracker> {
        let mut tables = Tables::reserve(&mut engine.image, machine, binary.bias, following)?;
        if counts_traffic {
            tables.traffic = Some(engine.image.reserve_shared(traffic::ROWS * traffic::ROW_SIZE)?);
        }
        Ok(Tracker { tables, tracking: following, steps: HashMap::new() })
    }

    /// The generated handler for the probes in Go's runtime that observe `purpose`, such as a channel send. It is
    /// compiled and installed in `engine` on first use.
    pub fn step(
        &mut self,
        engine: &mut Engine,
        machine: &dyn Machine,
        binary: &Binary,
        purpose: ProbePurpose,
    ) -> Result<Step> {
        if let Some(&step) = self.steps.get(&purpose) {
            return Ok(step);
        }
        let runtime = &engine.runtime;
        let step = engine.image.install(machine, 0, |e, _| {
            StepEmitter { e, runtime, layout: &binary.layout, tables: self.tables, following: self.tracking }
                .emit(purpose)
        })?;
        self.steps.insert(purpose, step);
        Ok(step)
    }
    /// Decodes generated code's request for a goroutine's next state. The arguments are in the monitor's record of that
    /// goroutine, at `address` in the target.
    pub fn read_upcall(&self, machine: &dyn Machine, address: u64) -> Result<MoveUpcall> {
        ensure!(self.tables.holds_record(address), OVERWRITTEN);
        let read = |field| machine.read_field(address, field);
        let key = [read(record::QUESTION)?, read(record::SUBJECT)?];
        let moves = read(record::MOVES)?;
        let mut history = Vec::new();
        for number in moves.saturating_sub(record::REMEMBERED)..moves {
            let place = record::HISTORY.nth(2 * (number % record::REMEMBERED) as usize);
            if let Some(Question::Move { event, subject, .. }) = tables::question([read(place)?, read(place.nth(1))?]) {
                history.push((event, subject));
            }
        }
        Ok(MoveUpcall {
            goroutine: read(record::GOROUTINE)?,
            question: tables::question(key).context(OVERWRITTEN)?,
            channel: read(record::CHANNEL)?,
            frame: read(record::FRAME)?,
            history,
            history_truncated: moves > record::REMEMBERED,
            key,
        })
    }

    /// Encodes a goroutine's next automaton `state` as the reply to `request`, and caches it so that generated code
    /// need not ask again. With a `counter`, the operation is counted as an event each time. The number says which of
    /// the live display's counters it also increments, with zero for none.
    pub fn cached_answer(
        &self,
        machine: &dyn Machine,
        request: &MoveUpcall,
        state: ProtocolState,
        counter: Option<usize>,
    ) -> u64 {
        let number = counter.map(|number| number as u64).filter(|&number| number < traffic::COUNTERS).unwrap_or(0);
        self.remember(machine, request, tables::answer_word(state, counter.is_some()) | number << answer::COUNTER_SHIFT)
    }

    /// The reply for a goroutine that has not run yet, if its initial automaton state can only be chosen from its
    /// stack. Generated code asks again once the goroutine has run, and until then does not check it and treats its
    /// name as unknown. This reply is cached.
    pub fn postponing_answer(&self, machine: &dyn Machine, request: &MoveUpcall) -> u64 {
        self.remember(machine, request, self.unchecked_answer() | answer::IS_POSTPONED)
    }

    /// Encodes `state` as the reply to a request for a goroutine's initial state, without caching it. It thus applies
    /// to that goroutine only, and not to others from the same `go` statement.
    pub fn uncached_answer(&self, state: ProtocolState) -> u64 {
        tables::answer_word(state, false)
    }

    /// Stores the encoded state `word` as the reply to `request` in the shared cache that generated code consults
    /// before it calls the tracer, if the cache has room. Returns `word`.
    fn remember(&self, machine: &dyn Machine, request: &MoveUpcall, word: u64) -> u64 {
        let first = answer::first_slot(request.key);
        let slot = |index: u64, field: Field| {
            &machine.shared()[(self.tables.answers + index * answer::SIZE + field.offset as u64) as usize / 8]
        };
        if let Some(free) =
            (first..first + answer::PROBES).find(|&index| slot(index, answer::QUESTION).load(SeqCst) == 0)
        {
            slot(free, answer::WORD).store(word, SeqCst);
            slot(free, answer::SUBJECT).store(request.key[1], SeqCst);
            slot(free, answer::QUESTION).store(request.key[0], SeqCst);
        }
        word
    }

    /// The reply that tells generated code to stop checking a goroutine. The goroutines that exchange messages with it
    /// then accept it in place of any named sender or receiver.
    pub fn unchecked_answer(&self) -> u64 {
        tables::answer_word(ProtocolState { state_set: 0, party: Party::UNKNOWN }, true)
    }

    pub fn channel_history(&self, machine: &dyn Machine, address: u64) -> ChannelHistory {
        let slot = self.tables.channels + (address >> channel::SHIFT) % channel::SLOTS * channel::SIZE;
        let call = |field| {
            let word =
                machine.read_field(slot, field).ok().filter(|word| word >> 32 == address >> channel::TAG_SHIFT)?;
            Some(u64::from(word as u32))
                .filter(|&offset| offset != 0)
                .map(|offset| self.tables.bias.to_process(FileAddress::new(offset)))
        };
        ChannelHistory { made_at: call(channel::MADE), closed_at: call(channel::CLOSED) }
    }

    pub fn events(&self, machine: &dyn Machine) -> u64 {
        let count = |line| machine.shared()[(self.tables.counts + line * tables::LINE) as usize / 8].load(Relaxed);
        (0..tables::COUNTERS).map(count).fold(0, u64::wrapping_add)
    }

    /// The counts of goroutines' operations for the live display: counters 1 to `last`, each summed over the threads'
    /// copies.
    pub fn traffic(&self, machine: &dyn Machine, last: usize) -> Vec<u64> {
        let Some(table) = self.tables.traffic else { return Vec::new() };
        let total = |counter: u64| {
            let count =
                |row| machine.shared()[((table + row * traffic::ROW_SIZE) / 8 + counter) as usize].load(Relaxed);
            (0..traffic::ROWS).map(count).fold(0, u64::wrapping_add)
        };
        (1..traffic::COUNTERS).take(last).map(total).collect()
    }

    /// Whether the hash table of goroutines has ever been too full to take one, which then went unchecked.
    pub fn has_overflowed(&self, machine: &dyn Machine) -> bool {
        machine.shared()[self.tables.overflow as usize / 8].load(Relaxed) != 0
    }
}
