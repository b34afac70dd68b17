//! Finds leaked goroutines: those that wait on something which no goroutine that can still run can reach.
//!
//! The search marks the heap as the collector does, from the global variables and from the goroutines that are not
//! blocked. A blocked goroutine becomes a root too once its channel or lock is marked. The runtime's own links from
//! queues to goroutines are not followed. Any word of an object that may hold pointers counts as a pointer, which can
//! hide a leak but not invent one. A weak pointer counts like any other, because a blocked goroutine keeps its object
//! from being collected.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::{Heap, Object};
use super::stack::Stack;
use super::{Goroutine, Snapshot, Wait, WaitKind};
use crate::base::address::Address;

/// The most bytes that are scanned for pointers on a thread's system stack, where it runs Go's scheduler, a signal
/// handler or C code. Large heap objects are also read in pieces of this size.
const SYSTEM_STACK: u64 = 64 << 10;
/// To report which leaked goroutine could have woken another, the heap is walked from each, which is slow. These limit
/// how many are examined: `HOLDERS_PER_PLACE` among those with the same backtrace, and `MOST_HOLDERS` in all.
const HOLDERS_PER_PLACE: usize = 8;
const MOST_HOLDERS: usize = 256;
/// The most heap objects that are visited from one leaked goroutine, when finding out whether it holds what another
/// leaked goroutine waits on.
const HELD_OBJECTS: usize = 4096;

/// The registers of a stopped thread. They and its stack give roots for marking the Go heap in the search for leaked
/// goroutines.
pub struct ThreadRoots {
    pub pc: Address,
    pub sp: u64,
    /// The base of `fs`. The runtime keeps the thread's current `g` in the word before it.
    pub pointer: u64,
    /// The values of the general registers. The list is empty where Go keeps no pointer in them: during a system call,
    /// and at the program's end.
    pub registers: Vec<u64>,
}

/// The moment at which the monitor looks for leaked goroutines: while the program runs, as it exits, or at a deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchOccasion {
    Running,
    Exit,
    /// The runtime has found that no goroutine will run again.
    Deadlock,
}

#[derive(Clone, Debug)]
pub struct Leak {
    pub goroutine: Goroutine,
    pub wait: Wait,
    /// Each frame's address, and whether that is a return address.
    pub backtrace: Vec<(Address, bool)>,
    /// The indices of the other leaked goroutines that can reach the channel or lock that this one waits on, and so
    /// might have woken it. When there are many leaks, only some are listed.
    pub holders: Vec<usize>,
}

impl Leak {
    pub fn calls(&self) -> Vec<Address> {
        self.backtrace.iter().map(|&(address, _)| address).collect()
    }
}

/// A blocked goroutine, with the pointers that it holds. They become roots for marking the heap once it turns out that
/// something can wake the goroutine.
struct Blocked {
    leak: Leak,
    pointers: Vec<u64>,
}

struct Marker<'a> {
    snapshot: &'a Snapshot<'a>,
    heap: Heap,
    marks: Vec<u64>,
    unscanned: Vec<Range<u64>>,
    /// Every goroutine, by the address of its `g`. The value is `Some` while the goroutine is blocked and marking has
    /// found nothing that can wake it, so those that remain at the end are the leaks.
    sleepers: FxHashMap<u64, Option<Blocked>>,
    asleep: usize,
    /// For each heap object that holds a channel or a lock, by the object's number, the addresses of the goroutines
    /// blocked on it. Marking the object shows that they can be woken.
    waiting_on: FxHashMap<usize, Vec<u64>>,
    woken: Vec<u64>,
    /// The addresses of weak pointers' handles, the words through which Go's weak pointers refer to their targets, by
    /// the number of the heap object that each lies in. Such objects are allocated as having no pointers, so they would
    /// not be scanned otherwise.
    weak_handles: FxHashMap<usize, Vec<u64>>,
}

impl Snapshot<'_> {
    /// Finds the leaked goroutines: those blocked on a channel or lock that no goroutine which can still run can reach.
    /// `threads` are all the threads of the process, which must be stopped. `variables` are the address ranges of the
    /// global variables of all its Go modules.
    pub fn leaks(
        &self,
        threads: &[ThreadRoots],
        variables: &[Range<Address>],
        occasion: SearchOccasion,
    ) -> Result<Vec<Leak>> {
        let goroutines = self.goroutines()?;
        let mut roots = Vec::new();
        let mut sleepers = FxHashMap::default();
        for goroutine in &goroutines {
            let sleeper = goroutine.is_alive().then(|| self.classify(goroutine, threads, occasion, &mut roots));
            sleepers.insert(goroutine.address, sleeper.flatten());
        }
        let asleep = sleepers.values().flatten().count();
        if asleep == 0 {
            return Ok(Vec::new());
        }
        let heap = Heap::find(self, &goroutines)?;
        let mut marker = Marker {
            snapshot: self,
            marks: vec![0; heap.objects.div_ceil(64)],
            heap,
            unscanned: Vec::new(),
            sleepers,
            asleep,
            waiting_on: FxHashMap::default(),
            woken: Vec::new(),
            weak_handles: FxHashMap::default(),
        };
        for goroutine in &goroutines {
            marker.skip(goroutine.address);
        }
        if occasion != SearchOccasion::Deadlock {
            for thread in threads {
                roots.extend(&thread.registers);
                if !goroutines.iter().any(|goroutine| goroutine.stack.contains(&thread.sp)) {
                    self.system_stack(thread).add_pointers(&mut roots);
                }
            }
            marker.mark_all(roots, variables)?;
        }
        Ok(marker.into_leaks())
    }

    /// The upper end of the stack on which `thread` is running Go's scheduler or a signal handler, if it is. A stack
    /// that cannot be unwound, as in the vDSO, is scanned word by word for pointers. Without this bound that scan could
    /// run on into the stacks of goroutines.
    fn system_stack_end(&self, thread: &ThreadRoots) -> Option<u64> {
        let layout = &self.binary.layout;
        let words = &self.words;
        let m = words.word(words.word(thread.pointer.wrapping_sub(8), 0).ok()?, layout.g.m).ok()?;
        let bounds = |at| {
            let g = words.word(m, at).ok()?;
            Some(words.word(g, layout.g.stack_start).ok()?..words.word(g, layout.g.stack_end).ok()?)
        };
        layout
            .m
            .own_goroutines
            .iter()
            .filter_map(|&at| bounds(at))
            .find(|stack| stack.contains(&thread.sp))
            .map(|stack| stack.end)
    }

    /// Reads and unwinds the system stack of `thread`, on which it runs Go's scheduler, a signal handler or C code, and
    /// no goroutine.
    fn system_stack(&self, thread: &ThreadRoots) -> Stack {
        let most = thread.sp.saturating_add(SYSTEM_STACK);
        let words = self.words.fetch(thread.sp..self.system_stack_end(thread).map_or(most, |end| end.min(most)));
        let mut stack = Stack::walk(self.binary, (thread.pc, thread.sp), false, words);
        if thread.registers.is_empty() {
            // Drop the innermost frames of an idle thread that have no map of live pointers, as in assembly code. They
            // hold stale words from the last goroutine that the thread parked, which the search for leaked goroutines
            // would take for pointers.
            let in_assembly = stack.frames.iter().take_while(|frame| frame.code.pointers.is_none()).count();
            stack.frames.drain(..in_assembly.min(stack.frames.len().saturating_sub(1)));
        }
        stack
    }

    /// Sorts the goroutine `g` for the search for leaks. If it is blocked, it is returned as a possible leak. Otherwise
    /// the pointers that it holds are added to `roots`, from which the heap is marked.
    fn classify(
        &self,
        g: &Goroutine,
        threads: &[ThreadRoots],
        occasion: SearchOccasion,
        roots: &mut Vec<u64>,
    ) -> Option<Blocked> {
        let layout = &self.binary.layout;
        let words = &self.words;
        let thread = threads.iter().find(|thread| g.stack.contains(&thread.sp));
        let on_thread = |thread: &ThreadRoots| {
            let mut stack = self.stack_from(g, (thread.pc, thread.sp), false)?;
            stack.is_at_rest = thread.registers.is_empty();
            Some(stack)
        };
        let stack = self.resting_stack(g).or_else(|| on_thread(thread?));
        let mut pointers = words.all(g.address..g.address.saturating_add(layout.g.size));
        // The scheduler leaves a stale pointer to another goroutine in the field `schedlink`. It must not count as a
        // reference, or that goroutine would seem reachable.
        if let Some(link) = pointers.get_mut((layout.g.link / 8) as usize) {
            *link = 0;
        }
        for record in words.list(words.word(g.address, layout.g.defer).unwrap_or(0), layout.defer.link) {
            pointers.extend([record].into_iter().chain(words.word(record, layout.defer.function)));
        }
        for waiter in self.waiters(g) {
            pointers
                .extend([layout.waiter.element, layout.waiter.channel].map(|at| words.word(waiter, at).unwrap_or(0)));
        }
        match &stack {
            Some(stack) => {
                pointers.extend(thread.iter().flat_map(|thread| &thread.registers));
                stack.add_pointers(&mut pointers);
            }
            None => pointers.extend(words.fetch(g.stack.clone())),
        }
        pointers.retain(|&word| word >= 1 << 16 && word != g.address && !(g.stack.start..=g.stack.end).contains(&word));
        // A server's `main` often blocks in `select {}` on purpose, to leave the work to other goroutines, so that is
        // no leak.
        let is_idle_main = |wait: &Wait| g.id == 1 && wait.kind == WaitKind::Select && wait.objects.is_empty();
        let blocked = stack.and_then(|stack| Some((self.wait(g, &stack)?, stack.backtrace())));
        match blocked.filter(|(wait, _)| occasion == SearchOccasion::Deadlock || !is_idle_main(wait)) {
            Some((wait, backtrace)) => {
                pointers.shrink_to_fit();
                Some(Blocked { leak: Leak { goroutine: g.clone(), wait, backtrace, holders: Vec::new() }, pointers })
            }
            None => {
                roots.extend(pointers);
                None
            }
        }
    }
}

impl Marker<'_> {
    /// Sets the bit of the heap object `object` in the mark bitmap, and returns whether it was clear before.
    fn set_mark(&mut self, object: &Object) -> bool {
        let word = &mut self.marks[object.number / 64];
        let bit = 1 << (object.number % 64);
        std::mem::replace(word, *word | bit) & bit == 0
    }

    /// Marks the heap object at `address` as reached without queueing it for scanning, so that the pointers in it are
    /// never followed.
    fn skip(&mut self, address: u64) {
        if let Some(object) = self.heap.object(address) {
            self.set_mark(&object);
        }
    }

    /// If `object` is an entry in a queue of waiters (a `sudog`), the address of the goroutine that it stands for.
    fn owner(&self, object: &Object) -> Option<u64> {
        let waiter = self.snapshot.binary.layout.waiter;
        let size = object.range.end - object.range.start;
        if !(waiter.size..=waiter.size + waiter.size / 4).contains(&size) {
            return None;
        }
        let goroutine = self.snapshot.words.word(object.range.start, waiter.goroutine).ok()?;
        self.sleepers.contains_key(&goroutine).then_some(goroutine)
    }

    /// Whether `object` is a thread's `g0` or `gsignal`, the Go runtime's own goroutines for the scheduler and for
    /// signal handlers. Those are not scanned for pointers, because the end address of their stack is also the address
    /// of whatever follows it.
    fn is_system_goroutine(&self, object: &Object) -> bool {
        let layout = &self.snapshot.binary.layout;
        let words = &self.snapshot.words;
        let start = object.range.start;
        let is_own = |m| layout.m.own_goroutines.iter().any(|&at| words.word(m, at).is_ok_and(|g| g == start));
        (layout.g.size..=layout.g.size + layout.g.size / 4).contains(&(object.range.end - start))
            && words.word(start, layout.g.id).is_ok_and(|id| id == 0)
            && words.word(start, layout.g.m).is_ok_and(|m| m != 0 && is_own(m))
    }

    fn mark(&mut self, pointer: u64) {
        let Some(object) = self.heap.object(pointer) else { return };
        if self.set_mark(&object) {
            self.woken.extend(self.waiting_on.remove(&object.number).unwrap_or_default());
            if !object.has_pointers
                && let Some(handles) = self.weak_handles.remove(&object.number)
            {
                self.unscanned.extend(handles.into_iter().map(|handle| handle..handle + 8));
            }
            if object.has_pointers && self.owner(&object).is_none() && !self.is_system_goroutine(&object) {
                self.unscanned.push(object.range);
            }
        }
    }

    /// In the search for leaked goroutines, marks what `pointer` points to as reachable, given that runnable code holds
    /// it directly, as on its stack. If it points to a blocked goroutine or to that goroutine's wait-queue entry
    /// (`sudog`), the code may be about to wake it, so it is no leak. On a `sync.Cond`, neither are the goroutines
    /// queued behind it.
    fn mark_held(&mut self, pointer: u64, seen: &mut FxHashSet<u64>) {
        self.mark(pointer);
        if self.sleepers.contains_key(&pointer) {
            self.woken.push(pointer);
        }
        let mut entry = pointer;
        while let Some(owner) = self.heap.object(entry).and_then(|object| self.owner(&object))
            && seen.insert(entry)
        {
            self.woken.push(owner);
            let is_condition = |sleeper: &Blocked| sleeper.leak.wait.kind == WaitKind::Condition;
            let next = self.snapshot.words.word(entry, self.snapshot.binary.layout.waiter.next);
            entry = next.ok().filter(|_| self.sleepers[&owner].as_ref().is_some_and(is_condition)).unwrap_or(0);
        }
    }

    fn mark_all(&mut self, mut held: Vec<u64>, variables: &[Range<Address>]) -> Result<()> {
        let binary = self.snapshot.binary;
        let words = &self.snapshot.words;
        for (&address, sleeper) in &self.sleepers {
            for &object in sleeper.iter().flat_map(|sleeper| &sleeper.leak.wait.objects) {
                match self.heap.object(object) {
                    Some(object) => self.waiting_on.entry(object.number).or_default().push(address),
                    None => self.woken.push(address),
                }
            }
        }
        for processor in words.pointers(binary.processors.get())? {
            self.skip(processor);
            let timers = &binary.layout.p.timers;
            self.unscanned.push(processor.saturating_add(timers.start)..processor.saturating_add(timers.end));
        }
        self.unscanned.extend(variables.iter().map(Address::get_range));
        let specials = self.snapshot.special_pointers(&self.heap);
        for handle in specials.weak_handles {
            if let Some(object) = self.heap.object(handle) {
                self.weak_handles.entry(object.number).or_default().push(handle);
            }
        }
        for pointer in specials.roots {
            self.mark(pointer);
        }
        let mut seen = FxHashSet::default();
        let mut contents = Vec::new();
        while self.asleep > 0 {
            if let Some(pointer) = held.pop() {
                self.mark_held(pointer, &mut seen);
            } else if let Some(goroutine) = self.woken.pop() {
                if let Some(sleeper) = self.sleepers.get_mut(&goroutine).and_then(Option::take) {
                    self.asleep -= 1;
                    held = sleeper.pointers;
                }
            } else if let Some(range) = self.unscanned.pop() {
                // A large object is scanned for pointers a piece at a time, and its remainder goes back on the work
                // list.
                let middle = range.end.min(range.start.saturating_add(SYSTEM_STACK));
                if middle < range.end {
                    self.unscanned.push(middle..range.end);
                }
                words.each(range.start..middle, |piece| contents.extend(piece));
                for pointer in contents.drain(..) {
                    self.mark(pointer);
                }
            } else {
                break;
            }
        }
        Ok(())
    }

    /// The numbers of the heap objects that can be reached from a leaked goroutine's `pointers`, leaving out those
    /// already marked as reachable by running code.
    fn reach(&self, pointers: &[u64]) -> FxHashSet<usize> {
        let mut reached = FxHashSet::default();
        let mut pending = pointers.to_vec();
        while let Some(pointer) = pending.pop().filter(|_| reached.len() < HELD_OBJECTS) {
            if let Some(object) = self.heap.object(pointer)
                && self.marks[object.number / 64] >> (object.number % 64) & 1 == 0
                && reached.insert(object.number)
                && object.has_pointers
                && self.owner(&object).is_none()
            {
                let Range { start, end } = object.range;
                self.snapshot.words.each(start..end.min(start + SYSTEM_STACK), |piece| pending.extend(piece));
            }
        }
        reached
    }

    fn into_leaks(mut self) -> Vec<Leak> {
        let mut sleepers: Vec<_> = self.sleepers.values_mut().filter_map(Option::take).collect();
        sleepers.sort_by_key(|sleeper| sleeper.leak.goroutine.id);
        let mut at_place = FxHashMap::default();
        let examined = sleepers.iter().enumerate().filter(|(_, sleeper)| {
            let count: &mut usize = at_place.entry(&sleeper.leak.backtrace).or_default();
            *count += 1;
            *count <= HOLDERS_PER_PLACE
        });
        let reaches: Vec<_> =
            examined.take(MOST_HOLDERS).map(|(index, it)| (index, self.reach(&it.pointers))).collect();
        let mut leaks: Vec<_> = sleepers.into_iter().map(|sleeper| sleeper.leak).collect();
        for &(index, _) in &reaches {
            let awaited: Vec<_> = leaks[index].wait.objects.iter().filter_map(|&it| self.heap.object(it)).collect();
            let holds = |reach: &FxHashSet<usize>| awaited.iter().any(|object| reach.contains(&object.number));
            // The report of a leaked goroutine lists the others that could have woken it. Leave out those that are
            // blocked in the same way on the same channels or lock, because they merely stand in the same queue.
            let is_alongside = |other: usize| leaks[other].wait == leaks[index].wait;
            let holders = reaches.iter().filter(|(other, reach)| !is_alongside(*other) && holds(reach));
            leaks[index].holders = holders.map(|(other, _)| *other).collect();
        }
        leaks
    }
}
