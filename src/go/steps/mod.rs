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

/// How closely the steps track goroutines, beyond the runtime's own alarms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// Goroutines have no state.
    Nothing,
    /// A goroutine's state follows the channel operations and the `go` statements that it executes.
    Operations,
    /// A goroutine's state follows its messages, each with its type and the party at the other end.
    Messages,
}

/// The tables and the compiled steps that follow the goroutines of one address space.
#[derive(Clone)]
pub struct Tracker {
    tables: Tables,
    tracking: Tracking,
    steps: HashMap<ProbePurpose, Step>,
}

/// What a step needs the tracer to decide: the next state of a goroutine.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    /// The first state of a goroutine that the `go` statement at `spawn_pc` started in the function at `start_pc`.
    /// `is_new` says whether that start was seen.
    Start { spawn_pc: Address, start_pc: Address, is_new: bool, has_run: bool },
    /// The state that follows `places` when `event` happens to `subject`.
    Move { places: u32, event: GoroutineEvent, subject: u64 },
}

/// The arguments of a `GoMove` upcall, which a step has left in a goroutine's record.
pub struct MoveUpcall {
    pub goroutine: u64,
    pub question: Question,
    /// The address of the event's channel. It is zero if the event has none, or if the step cannot tell.
    pub channel: u64,
    /// The goroutine's latest moves, oldest first, each as an event and its subject.
    pub history: Vec<(GoroutineEvent, u64)>,
    /// Whether the goroutine has made more moves than `history` holds.
    pub history_truncated: bool,
    frame: u64,
    /// The two words of the question, under which its answer is cached.
    key: [u64; 2],
}

impl MoveUpcall {
    /// The goroutine's frame pointer, if the goroutine is `running`, which is the one on the thread that made the
    /// upcall.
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
    /// Reserves the tables in `engine`. With `counts_traffic`, steps also keep the counters that the live view shows.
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

    /// The step for the probes that have this `purpose`. It is compiled into `engine` at the first call.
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
    /// Reads the arguments of an upcall from the goroutine's record at `address`.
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

    /// The answer that leads to `state`. It is cached, so the question in `request` does not come again. `counter` is
    /// given for an event of the protocol, and is the number of its traffic counter, or zero if it has none.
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

    /// The answer to a `Start` question that makes the step ask again once the goroutine has run. Until then, the
    /// goroutine's party is unknown. This answer is cached.
    pub fn postponing_answer(&self, machine: &dyn Machine, request: &MoveUpcall) -> u64 {
        self.remember(machine, request, self.unchecked_answer() | answer::IS_POSTPONED)
    }

    /// The answer to a `Start` question that leads to `state`. It is not cached, so it holds for one goroutine only.
    pub fn uncached_answer(&self, state: ProtocolState) -> u64 {
        tables::answer_word(state, false)
    }

    /// Caches `word` as the answer to the question in `request`, if the cache has room, and returns `word`.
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

    /// The answer after which a goroutine is no longer checked. To the other goroutines, its party is then unknown.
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

    /// The totals of the traffic counters with the numbers from 1 to `last`.
    pub fn traffic(&self, machine: &dyn Machine, last: usize) -> Vec<u64> {
        let Some(table) = self.tables.traffic else { return Vec::new() };
        let total = |counter: u64| {
            let count =
                |row| machine.shared()[((table + row * traffic::ROW_SIZE) / 8 + counter) as usize].load(Relaxed);
            (0..traffic::ROWS).map(count).fold(0, u64::wrapping_add)
        };
        (1..traffic::COUNTERS).take(last).map(total).collect()
    }

    /// Whether some goroutine found no room for its record.
    pub fn has_overflowed(&self, machine: &dyn Machine) -> bool {
        machine.shared()[self.tables.overflow as usize / 8].load(Relaxed) != 0
    }
}
