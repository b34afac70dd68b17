//! The order and the values of stores that several threads make to a watched variable at once.
//!
//! A watchpoint traps after the store, so by the time that we look, other threads may have stored too. Each of them is
//! stopped at a trap of its own, and their instructions and registers mostly tell in which order the stores lead from
//! the last value that we know to the present one.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::access_before;
use crate::live::instrument::{Space, Variable, first_word};
use crate::live::tracer::process::Process;
use crate::target::arch::Store;
use crate::target::process::{Pid, Registers, Watch, WatchKind, proc, thread};

/// The most states that are explored in the search for the order in which racing threads stored to a watched variable.
const MOST_STATES: usize = 10_000;

/// The old and new values of one thread's store to a watched variable, as far as they can be worked out while other
/// threads store to it too.
pub struct Outcome {
    pub old: u64,
    /// The value that the store left, or `None` if the stores of other threads have made that impossible to tell.
    pub new: Option<u64>,
    /// The watched variable's bytes when the tracer read them. Other threads may have overwritten the trapped store's
    /// value by then.
    pub now: Vec<u8>,
    /// Whether the store was made by a locked instruction, such as `lock cmpxchg`.
    pub is_locked: bool,
    /// Whether other threads have also stored to the variable, and their watchpoint traps have yet to be dealt with.
    pub is_raced: bool,
    /// When several threads have stored to a watched variable at once, and this store cannot have been the first, the
    /// threads whose stores can have been. Their `write` events must be checked before this one.
    earlier: Vec<Pid>,
}

/// A depth-first search for an order in which the racing `stores` of several threads can have happened, given that they
/// left the value `last` in the variable.
struct OrderSearch<'a> {
    stores: &'a [Store],
    last: u64,
    /// The states from which no order of the remaining stores leads to the variable's final value. Each says which
    /// stores have been made, and the variable's value after them.
    dead_ends: HashSet<(Vec<bool>, u64)>,
}

impl OrderSearch<'_> {
    /// The values that `stores[store]` can have written if it was the first of the racing stores and found the value
    /// `old`. It is empty if no order that starts so leads to the variable's final value.
    fn results_as_first(&mut self, store: usize, old: u64) -> BTreeSet<u64> {
        let mut is_made = vec![false; self.stores.len()];
        is_made[store] = true;
        self.results(store, old).into_iter().filter(|&new| self.can_finish(&mut is_made, new)).collect()
    }

    /// The values that `stores[store]` can leave in the variable if it finds `old` there. If its operand is unknown,
    /// the candidates are each value that a racing store is known to have found, and the variable's final value.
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

    /// Whether the stores that `is_made` does not mark yet can, in some order, take the variable from `value` to its
    /// final value.
    fn can_finish(&mut self, is_made: &mut Vec<bool>, value: u64) -> bool {
        if !is_made.contains(&false) {
            return value == self.last;
        }
        if self.dead_ends.len() >= MOST_STATES || self.dead_ends.contains(&(is_made.clone(), value)) {
            return false;
        }
        for next in 0..self.stores.len() {
            if !std::mem::replace(&mut is_made[next], true) {
                let works = self.results(next, value).into_iter().any(|new| self.can_finish(is_made, new));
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

/// Whether the watchpoint trap of the thread `tid` must be postponed, because another thread stored to the same
/// variable earlier, and that `write` event has to be checked first.
pub fn must_wait_for_earlier_store(process: &mut Process, tid: Pid, registers: &Registers) -> Result<bool> {
    let Some(instrumentation) = &process.space.instrumentation else { return Ok(false) };
    if process.own_threads().all(|other| other.tid == tid) {
        return Ok(false);
    }
    let mut variables = instrumentation.watches.variables.iter();
    let Some(variable) = variables.find(|it| it.is_watched() && has_stored(process, tid, it)).cloned() else {
        return Ok(false);
    };
    let earlier = outcome_of_store(process, tid, registers, &variable)?.earlier;
    // Wait for another thread's earlier store only if that thread's trap is not postponed too. Otherwise the two could
    // wait for each other for ever.
    Ok(earlier.iter().any(|other| !process.schedule.postponed.contains(other)))
}

/// Works out what the store did that the thread `tid` has just made to a `variable`.
pub fn outcome_of_store(
    process: &mut Process,
    tid: Pid,
    registers: &Registers,
    variable: &Variable,
) -> Result<Outcome> {
    let old = variable.value.unwrap_or_default();
    let now = variable.read(&process.space.remote)?;
    let own = store_before(process.space, registers, variable);
    let is_locked = own.is_locked;
    let alone = |old, new, now| Outcome { old, new: Some(new), now, is_locked, is_raced: false, earlier: Vec::new() };
    // Looking for other threads' racing stores costs time for each thread. So it is skipped if this store is not a
    // locked instruction and explains the variable's present value. It is not skipped for a variable that has had
    // atomic updates, since a failed compare-and-swap leaves no trace in memory.
    let is_plain = !is_locked && !variable.is_lock_free && own.result(old) == Some(first_word(&now));
    // A store that is not atomic needs no search for racing stores either. A correct program makes it under a mutex,
    // which the stopped thread still holds.
    if is_plain || !own.is_atomic {
        return Ok(alone(old, first_word(&now), now));
    }
    let (now, rivals) = pending_stores(process, tid, variable)?;
    if rivals.is_empty() {
        return Ok(alone(own.found.unwrap_or(old), own.constant().unwrap_or(first_word(&now)), now));
    }
    let mut stores = vec![own];
    for &rival in &rivals {
        stores.push(store_before(process.space, &thread::registers(rival)?, variable));
    }
    let mut search = OrderSearch { stores: &stores, last: first_word(&now), dead_ends: HashSet::new() };
    let results = search.results_as_first(0, old);
    let mut earlier = Vec::new();
    if results.is_empty() {
        for (rival, index) in rivals.into_iter().zip(1..) {
            if !search.results_as_first(index, old).is_empty() {
                earlier.push(rival);
            }
        }
    }
    let old = own.found.unwrap_or(old);
    let new = own.result(old).or(results.first().copied().filter(|_| results.len() == 1));
    Ok(Outcome { old, new, now, is_locked, is_raced: true, earlier })
}

/// Decodes the store to a `variable` that a thread with these `registers` has just made.
fn store_before(space: &mut Space, registers: &Registers, variable: &Variable) -> Store {
    let access = access_before(space, space.original_pc(registers.pc()));
    let store = access
        .and_then(|(body, access)| Store::of(&body.code, body.address, access.address, registers, &variable.range));
    store.unwrap_or(Store::UNKNOWN)
}

/// Whether the stopped thread `tid` has made a store to a `variable` that we have yet to deal with.
fn has_stored(process: &Process, tid: Pid, variable: &Variable) -> bool {
    let is_store = |watch: Watch| watch.kind == WatchKind::Write && variable.range.contains(&watch.address);
    let Some(thread) = process.threads.get(tid).filter(|_| variable.is_write()) else { return false };
    let hits = thread::watch_hits(tid).unwrap_or_default();
    hits.into_iter().zip(thread.debug_registers.slots).any(|(hit, watch)| hit && watch.is_some_and(is_store))
}

/// Pauses the threads that may be storing to a `variable`. Returns its contents, and the threads other than `tid` whose
/// stores are in those contents but have had no event yet.
pub fn pending_stores(process: &mut Process, tid: Pid, variable: &Variable) -> Result<(Vec<u8>, Vec<Pid>)> {
    // Only threads that are awake are paused, since a sleeping one cannot have a watchpoint trap pending. If one wakes
    // and stores to the variable, the loop below sees the change and goes round again, and by then that thread is
    // stopped.
    let is_awake = |tid| proc::status(tid).is_ok_and(|status| status.state != 'S');
    let mut before = None;
    for _ in 0..=process.threads.len() {
        let now = variable.read(&process.space.remote)?;
        if before.as_ref() == Some(&now) {
            break;
        }
        before = Some(now);
        process.threads.pause(process.id, is_awake);
    }
    let mut others = process.threads.ids_in(process.id);
    others.retain(|&other| other != tid && has_stored(process, other, variable));
    Ok((before.unwrap_or_default(), others))
}
