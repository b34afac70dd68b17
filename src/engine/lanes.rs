//! Lanes let a thread move its own objects with no atomic instruction, and with no cache line that others write.
//!
//! A lane is a tally that belongs to the first thread whose thread pointer leads to it. An instance may be *owned* by a
//! lane, whose thread then moves it without the shard's lock. Ownership is given and taken under that lock.
//!
//! The owner marks its lane busy and then reads who owns the instance. A taker clears the owner and then waits until
//! the lane is not busy. That is Dekker's protocol, which needs a fence on both sides. Owners leave theirs out until
//! the first time that an instance goes from one thread to another: the agent then turns their fences on, and interrupts
//! the running threads to make up for those that were left out.

use std::sync::atomic::Ordering::SeqCst;

use super::Engine;
use super::emit::{Block, Emit, Field, Value, WORD};
use super::image::Machine;
use super::layout::{Ask, HASH_MULTIPLIER, LANE_BITS, Shards, instance, shared, tally};
use super::runtime::Runtime;
use crate::target::probe::{self, frame};

/// The bits of [`shared::LANE_RULES`].
mod rule {
    pub const FENCE: u64 = 1;
    /// The agent holds all locks.
    pub const HELD: u64 = 2;
    /// Threads cannot be told apart.
    pub const SHUT: u64 = 4;
}

/// Who runs steps in an address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    OneThread,
    Threads,
    /// Some of them have the same thread pointer.
    Twins,
}

/// The lane of the thread with this thread pointer, unless it is the only thread, whose lane is the first.
pub fn lane_of(thread_pointer: u64) -> u64 {
    thread_pointer.wrapping_mul(HASH_MULTIPLIER) >> (64 - LANE_BITS)
}

/// The lanes of one property, in generated code.
#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    pub e: &'a Emit,
    pub runtime: &'a Runtime,
    pub shards: Shards,
}

/// A lane that the current thread has marked busy.
#[derive(Clone, Copy)]
pub struct Busy {
    pub tally: Value,
    /// What [`instance::OWNER`] must hold. Zero for a solitary thread, which may move any instance.
    pub mark: Value,
}

impl Lanes<'_> {
    fn tally(self, lane: Value) -> Value {
        let Lanes { e, runtime, shards } = self;
        e.add(e.mul(lane, shards.tally_size), runtime.shared + shards.tallies + shards.count * shards.tally_size)
    }

    /// What [`tally::THREAD`] holds in the current thread's lane, and that lane.
    fn current(self) -> (Value, Value) {
        let e = self.e;
        // The frame of a thread among several always holds its pointer, except without `rdfsbase`, when lanes are shut.
        let pointer = e.load(e.frame(), Field::word(frame::THREAD_POINTER));
        (e.add(pointer, 1), e.shr(e.mul(pointer, HASH_MULTIPLIER), 64 - LANE_BITS))
    }

    fn in_company(self, body: impl FnOnce()) {
        self.e.rarely(self.e.eq(self.e.load(self.runtime.shared, shared::SOLITARY), 0), body);
    }

    /// The tally that the current thread's pointer leads to, which may be another thread's.
    pub fn nearest(self) -> Value {
        let tally = self.e.variable(self.tally(self.e.word(0)));
        self.in_company(|| self.e.set(tally, self.tally(self.current().1)));
        self.e.word(tally)
    }

    /// Marks the current thread's lane busy, or jumps if it cannot use one.
    pub fn enter(self, otherwise: Block) -> Busy {
        let (e, rules) = (self.e, || self.e.load(self.runtime.shared, shared::LANE_RULES));
        let (tally, mark) = (e.variable(self.tally(e.word(0))), e.variable(0));
        e.either(
            e.load(self.runtime.shared, shared::SOLITARY),
            || e.store(tally, tally::LOCK, 1),
            || {
                let (thread, lane) = self.current();
                e.set(tally, self.tally(lane));
                e.set(mark, e.add(lane, 1));
                e.jump_if(e.ne(e.load(tally, tally::THREAD), thread), otherwise);
                e.store(tally, tally::LOCK, 1);
                e.rarely(rules(), || {
                    e.fence(e.word(tally));
                    e.when(e.above(rules(), rule::FENCE), || {
                        e.store(tally, tally::LOCK, 0);
                        e.jump(otherwise);
                    });
                });
            },
        );
        Busy { tally: e.word(tally), mark: e.word(mark) }
    }

    /// Puts an instance back under its shard's lock, which the caller holds.
    pub fn disown(self, instance: Value) {
        let (e, owner) = (self.e, self.e.load(instance, instance::OWNER));
        e.rarely(owner, || {
            let tally = self.tally(e.sub(owner, 1));
            e.store(instance, instance::OWNER, 0);
            self.in_company(|| {
                e.when(e.ne(e.load(tally, tally::THREAD), self.current().0), || {
                    let is_fenced = e.load(self.runtime.shared, shared::LANES_ARE_FENCED);
                    e.when(e.eq(is_fenced, 0), || _ = self.runtime.ask(e, Ask::Fence, 0, 0));
                    e.fence(e.frame());
                    self.runtime.outwait(e, tally);
                });
            });
        });
    }

    /// Gives the current thread an instance that it has just moved, and that the step does not touch again.
    ///
    /// That is done at every fourth move only, as an object that threads pass back and forth gains nothing by it.
    pub fn adopt(self, instance: Value) {
        let e = self.e;
        self.in_company(|| {
            e.when(e.eq(e.and(e.load(instance, instance::CURSOR), 3), 2), || {
                let (thread, lane) = self.current();
                let holder = e.add(self.tally(lane), tally::THREAD.offset);
                let held_by = || e.load_fresh(holder, WORD);
                e.when(e.eq(held_by(), 0), || _ = e.claim(holder, thread));
                e.when(e.eq(held_by(), thread), || e.store(instance, instance::OWNER, e.add(lane, 1)));
            });
        });
    }
}

impl Engine {
    /// Says which atomic instructions steps can do without. A new thread must not run before this.
    pub fn set_company(&self, machine: &dyn Machine, company: Company) {
        let (rules, is_fenced) =
            (machine.shared_word(shared::LANE_RULES), machine.shared_word(shared::LANES_ARE_FENCED));
        machine.shared_word(shared::SOLITARY).store((company == Company::OneThread).into(), SeqCst);
        if company == Company::OneThread {
            is_fenced.store(0, SeqCst);
        }
        let fence = if is_fenced.load(SeqCst) != 0 { rule::FENCE } else { 0 };
        let shut = if company == Company::Twins || !probe::has_rdfsbase() { rule::SHUT } else { 0 };
        rules.store(rules.load(SeqCst) & rule::HELD | fence | shut, SeqCst);
    }

    /// Has all steps that start from now on use fences, until [`Engine::set_company`]. Says whether they did already.
    pub fn demand_fences(&self, machine: &dyn Machine) -> bool {
        let was_solitary = machine.shared_word(shared::SOLITARY).swap(0, SeqCst) != 0;
        machine.shared_word(shared::LANE_RULES).fetch_or(rule::FENCE, SeqCst) & rule::FENCE != 0 && !was_solitary
    }

    /// Answers [`Ask::Fence`].
    pub fn fence_lanes(&self, machine: &dyn Machine) {
        let is_fenced = machine.shared_word(shared::LANES_ARE_FENCED);
        if is_fenced.load(SeqCst) == 0 {
            self.demand_fences(machine);
            machine.fence_threads();
            is_fenced.store(1, SeqCst);
        }
    }

    /// Keeps threads out of their lanes, and says whether all have left. The caller holds the locks of all shards.
    pub(super) fn hold_lanes(&self, machine: &dyn Machine) -> bool {
        let any = |field| {
            let mut words = self.monitors.iter().flat_map(|monitor| monitor.home.shards.lane_words(field));
            words.any(|word| machine.shared()[word].load(SeqCst) != 0)
        };
        if machine.shared_word(shared::SOLITARY).load(SeqCst) != 0 || !any(tally::THREAD) {
            return true;
        }
        machine.shared_word(shared::LANE_RULES).fetch_or(rule::HELD, SeqCst);
        self.fence_lanes(machine);
        !any(tally::LOCK)
    }

    pub(super) fn release_lanes(&self, machine: &dyn Machine) {
        machine.shared_word(shared::LANE_RULES).fetch_and(!rule::HELD, SeqCst);
    }
}
