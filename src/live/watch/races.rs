//! The order and the values of stores that several threads make to a watched variable at once.
//!
//! A watchpoint traps after the store, so by the time that we look, other threads may have stored too. Each of them is
//! stopped at a trap of its own, and their instructions and registers mostly tell in which order the stores lead from
//! the last value that we know to the present one.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{Variable, first_word};
use crate::engine::bound::Expr;
use crate::live::Agent;
use crate::live::stores::Store;
use crate::target::probe::{self, frame};
use crate::target::process::{Pid, Registers, Watch, WatchKind, proc, thread};

/// How many states a search for an order may visit.
const MOST_STATES: usize = 10_000;

/// What one thread's store did.
pub struct Outcome {
    pub old: u64,
    /// `None` if the stores of other threads have made that impossible to tell.
    pub new: Option<u64>,
    /// The variable's contents.
    pub now: Vec<u8>,
    /// Whether the instruction was a locked one.
    pub is_locked: bool,
    /// Whether other threads have stores that we have yet to deal with.
    pub is_raced: bool,
    /// The threads of which one must have stored before this one did.
    earlier: Vec<Pid>,
}

/// The search for an order of stores that ends in a certain value.
struct Orders<'a> {
    stores: &'a [Store],
    last: u64,
    /// Pairs of the stores that have been made and the value after them, from which no order goes on.
    dead_ends: HashSet<(Vec<bool>, u64)>,
}

impl Orders<'_> {
    /// The values that a store can leave, if it is the first one and finds `old`.
    fn results_as_first(&mut self, store: usize, old: u64) -> BTreeSet<u64> {
        let mut is_made = vec![false; self.stores.len()];
        is_made[store] = true;
        self.results(store, old).into_iter().filter(|&new| self.goes_on(&mut is_made, new)).collect()
    }

    fn results(&self, store: usize, old: u64) -> BTreeSet<u64> {
        let store = self.stores[store];
        if store.found.is_some_and(|found| found != old) {
            return BTreeSet::new();
        }
        match store.result(old) {
            Some(new) => BTreeSet::from([new]),
            None => self.stores.iter().filter_map(|other| other.found).chain([self.last]).collect(),
        }
    }

    fn goes_on(&mut self, is_made: &mut Vec<bool>, value: u64) -> bool {
        if !is_made.contains(&false) {
            return value == self.last;
        }
        if self.dead_ends.len() >= MOST_STATES || self.dead_ends.contains(&(is_made.clone(), value)) {
            return false;
        }
        for next in 0..self.stores.len() {
            if !std::mem::replace(&mut is_made[next], true) {
                let works = self.results(next, value).into_iter().any(|new| self.goes_on(is_made, new));
                is_made[next] = false;
                if works {
                    return true;
                }
            }
        }
        self.dead_ends.insert((is_made.clone(), value));
        false
    }
}

impl Agent {
    /// Whether a thread at a debug trap has to let another one's store have its event first.
    pub(in crate::live) fn must_wait_for_earlier_store(&mut self, tid: Pid, registers: &Registers) -> Result<bool> {
        let id = self.thread(tid)?.space;
        let is_alone = self.threads.values().all(|other| other.space != id || other.tid == tid);
        let Some(checks) = self.space(id)?.checks.as_ref().filter(|_| !is_alone) else { return Ok(false) };
        let variables = checks.watches.variables.clone();
        let Some(each) = variables.iter().find(|each| each.value.is_some() && self.has_stored(tid, each)) else {
            return Ok(false);
        };
        let earlier = self.outcome_of_store(tid, registers, each)?.earlier;
        // Waiting for a thread that is waiting itself could last for ever.
        let postponed = &self.space(id)?.postponed;
        Ok(earlier.iter().any(|other| !postponed.contains(other)))
    }

    /// For a thread that has just stored to this variable.
    pub(super) fn outcome_of_store(&mut self, tid: Pid, registers: &Registers, each: &Variable) -> Result<Outcome> {
        let (old, now) = (each.value.unwrap_or_default(), each.read(&self.thread_and_space(tid)?.1.host)?);
        let own = self.store_before(tid, registers, each)?;
        let is_locked = own.is_locked;
        let alone =
            |old, new, now| Outcome { old, new: Some(new), now, is_locked, is_raced: false, earlier: Vec::new() };
        // Looking for rivals costs time for each thread, so a plain store that explains the memory is taken as it is.
        // That is not enough among atomic updates, where an exchange that fails leaves no trace in the memory.
        let is_plain = !is_locked && !each.is_lock_free && own.result(old) == Some(first_word(&now));
        // A correct program makes a store that is not atomic under a lock, which the thread still holds.
        if is_plain || !own.is_atomic {
            return Ok(alone(old, first_word(&now), now));
        }
        let (now, rivals) = self.pending_stores(tid, each)?;
        if rivals.is_empty() {
            return Ok(alone(own.found.unwrap_or(old), own.constant().unwrap_or(first_word(&now)), now));
        }
        let mut stores = vec![own];
        for &rival in &rivals {
            stores.push(self.store_before(rival, &thread::registers(rival)?, each)?);
        }
        let mut orders = Orders { stores: &stores, last: first_word(&now), dead_ends: HashSet::new() };
        let results = orders.results_as_first(0, old);
        let mut earlier = Vec::new();
        if results.is_empty() {
            let can_be_first = |(_, index): &(Pid, usize)| !orders.results_as_first(*index, old).is_empty();
            earlier.extend(rivals.into_iter().zip(1..).filter(can_be_first).map(|(rival, _)| rival));
        }
        let old = own.found.unwrap_or(old);
        let new = own.result(old).or(results.first().copied().filter(|_| results.len() == 1));
        Ok(Outcome { old, new, now, is_locked, is_raced: true, earlier })
    }

    fn store_before(&mut self, tid: Pid, registers: &Registers, each: &Variable) -> Result<Store> {
        let (_, space) = self.thread_and_space(tid)?;
        let pc = space.original_pc(registers.rip);
        let Some(checks) = &mut space.checks else { return Ok(Store::UNKNOWN) };
        let body = checks.probes.body(&space.host, &space.modules, pc.wrapping_sub(1)).ok();
        let store =
            body.and_then(|body| Store::of(&body, probe::access_before(&body, pc)?.address, registers, &each.range));
        Ok(store.unwrap_or(Store::UNKNOWN))
    }

    /// Whether a stopped thread has made a store to this variable that we have yet to deal with.
    fn has_stored(&self, tid: Pid, each: &Variable) -> bool {
        let is_store = |watch: Watch| watch.kind == WatchKind::Write && each.range.contains(&watch.address);
        let Some(thread) = self.threads.get(&tid).filter(|_| each.is_write()) else { return false };
        let hits = thread::watch_hits(tid).unwrap_or_default();
        hits.into_iter().zip(thread.watched).any(|(hit, watch)| hit && watch.is_some_and(is_store))
    }

    /// A variable's contents, and the other threads whose stores to it are in them but have had no event yet.
    pub(super) fn pending_stores(&mut self, tid: Pid, each: &Variable) -> Result<(Vec<u8>, Vec<Pid>)> {
        let id = self.thread(tid)?.space;
        let (host, mut before) = (self.space(id)?.host.clone(), None);
        // A thread that sleeps has no trap on its way, and is left in peace. If it wakes and stores, this goes round
        // again, and by then it is stopped.
        let is_awake = |tid| proc::status(tid).is_ok_and(|status| status.state != 'S');
        for _ in 0..=self.threads.len() {
            let now = each.read(&host)?;
            if before.as_ref() == Some(&now) {
                break;
            }
            before = Some(now);
            self.pause(id, is_awake);
        }
        let mut others = self.threads_of(id);
        others.retain(|&other| other != tid && self.has_stored(other, each));
        Ok((before.unwrap_or_default(), others))
    }

    /// Stops checking a property that needs the values of a store, when they are not known.
    pub(super) fn lose_values(&mut self, tid: Pid, each: &Variable) -> Result<()> {
        let (thread, space) = self.thread_and_space(tid)?;
        let is_operand = |part: &Expr| matches!(part, Expr::Frame(offset) if frame::OPERANDS.contains(offset));
        let (id, event) = (thread.space, space.checks()?.engine.event(each.event));
        if event.expressions().into_iter().any(|expr| expr.contains(&is_operand)) {
            let why = format!("threads stored at once, and the values of an event `{}` cannot be told", each.trigger);
            self.give_up_on(id, each.event.monitor, why);
        }
        Ok(())
    }
}
