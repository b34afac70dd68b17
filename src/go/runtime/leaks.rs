//! Finds the goroutines that wait on something which nothing that can still run can reach.
//!
//! It marks the heap as the collector does, from the variables and from the goroutines that are not blocked. A blocked
//! goroutine joins in once its channel or lock is marked. The runtime's own links from queues to goroutines are not
//! followed. Any word of an object that may hold pointers counts as one, which can hide a leak but not invent one.
//! A weak pointer counts like any other, because a blocked goroutine keeps its object from being collected.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::goroutine::{Goroutine, Snapshot, Wait, WaitKind};
use super::heap::{Heap, Object};
use super::stack::Stack;

/// How much is read of a stack that is not a goroutine's.
const SYSTEM_STACK: u64 = 64 << 10;
/// For how many leaked goroutines that stand at one place, and in all, it is worked out what they hold.
const HOLDERS_PER_PLACE: usize = 8;
const MOST_HOLDERS: usize = 256;
/// How many objects are followed from each of them.
const HELD_OBJECTS: usize = 4096;

/// A stopped thread.
pub struct Thread {
    pub pc: u64,
    pub sp: u64,
    /// The base of `fs`. The runtime keeps the thread's current `g` in the word before it.
    pub pointer: u64,
    /// Empty where Go keeps nothing in them: during a system call, and at the program's end.
    pub registers: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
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
    pub backtrace: Vec<(u64, bool)>,
    /// Other leaks, by their indices, that can reach what it waits on. Among many leaks, only some are listed.
    pub holders: Vec<usize>,
}

impl Leak {
    pub fn calls(&self) -> Vec<u64> {
        self.backtrace.iter().map(|&(address, _)| address).collect()
    }
}

/// A goroutine that is blocked, with the pointers that it would bring along if it woke.
struct Sleeper {
    leak: Leak,
    pointers: Vec<u64>,
}

struct Marker<'a> {
    snapshot: &'a Snapshot<'a>,
    heap: Heap,
    marks: Vec<u64>,
    unscanned: Vec<Range<u64>>,
    /// By the address of the goroutine, for all of them. `None` unless it is still taken to be blocked.
    sleepers: FxHashMap<u64, Option<Sleeper>>,
    asleep: usize,
    /// The goroutines that wait on each object, by its number.
    waiting_on: FxHashMap<usize, Vec<u64>>,
    woken: Vec<u64>,
    /// The handles of weak pointers, by the numbers of the objects that they lie in. The heap has those as plain data.
    weak_handles: FxHashMap<usize, Vec<u64>>,
}

impl Snapshot<'_> {
    /// Every thread of the process must be stopped. `variables` are those of all its Go modules.
    pub fn leaks(&self, threads: &[Thread], variables: &[Range<u64>], occasion: Occasion) -> Result<Vec<Leak>> {
        let (goroutines, mut roots, mut sleepers) = (self.goroutines()?, Vec::new(), FxHashMap::default());
        for goroutine in &goroutines {
            let sleeper = goroutine.is_alive().then(|| self.sort_out(goroutine, threads, occasion, &mut roots));
            sleepers.insert(goroutine.address, sleeper.flatten());
        }
        let asleep = sleepers.values().flatten().count();
        if asleep == 0 {
            return Ok(Vec::new());
        }
        let heap = Heap::find(self, &goroutines)?;
        let (marks, unscanned, waiting_on, woken, weak_handles) = Default::default();
        let mut marker =
            Marker { snapshot: self, heap, marks, unscanned, sleepers, asleep, waiting_on, woken, weak_handles };
        marker.marks = vec![0; marker.heap.objects.div_ceil(64)];
        for goroutine in &goroutines {
            marker.set_aside(goroutine.address);
        }
        if occasion != Occasion::Deadlock {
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

    /// Goroutines' stacks may lie right behind a thread's own. Where its frames cannot be walked, as in the vDSO, all
    /// their pointers would be taken for the thread's.
    fn system_stack_end(&self, thread: &Thread) -> Option<u64> {
        let (layout, words) = (&self.binary.layout, &self.words);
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

    /// The stack of a thread that runs the scheduler, a signal handler or C.
    fn system_stack(&self, thread: &Thread) -> Stack {
        let most = thread.sp.saturating_add(SYSTEM_STACK);
        let words = self.words.fetch(thread.sp..self.system_stack_end(thread).map_or(most, |end| end.min(most)));
        let mut stack = Stack::walk(self.binary, (thread.pc, thread.sp), false, words);
        if thread.registers.is_empty() {
            // An idle thread sleeps where it parked its last goroutine, whose traces would be taken for pointers.
            let in_assembly = stack.frames.iter().take_while(|frame| frame.code.pointers.is_none()).count();
            stack.frames.drain(..in_assembly.min(stack.frames.len().saturating_sub(1)));
        }
        stack
    }

    /// Gives a goroutine that is blocked, and adds the pointers of any other to the roots.
    fn sort_out(&self, g: &Goroutine, threads: &[Thread], occasion: Occasion, roots: &mut Vec<u64>) -> Option<Sleeper> {
        let (layout, words) = (&self.binary.layout, &self.words);
        let thread = threads.iter().find(|thread| g.stack.contains(&thread.sp));
        let on_thread = |thread: &Thread| {
            let mut stack = self.stack_from(g, (thread.pc, thread.sp), false)?;
            stack.is_at_rest = thread.registers.is_empty();
            Some(stack)
        };
        let stack = self.resting_stack(g).or_else(|| on_thread(thread?));
        let mut pointers = words.all(g.address..g.address.saturating_add(layout.g.size));
        // The links to other goroutines are the scheduler's, and outlast their meaning.
        pointers[..].get_mut((layout.g.link / 8) as usize).into_iter().for_each(|link| *link = 0);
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
        // `select {}` is how a server's `main` leaves the work to other goroutines.
        let is_idle_main = |wait: &Wait| g.id == 1 && wait.kind == WaitKind::Select && wait.objects.is_empty();
        let blocked = stack.and_then(|stack| Some((self.wait(g, &stack)?, stack.backtrace())));
        match blocked.filter(|(wait, _)| occasion == Occasion::Deadlock || !is_idle_main(wait)) {
            Some((wait, backtrace)) => {
                pointers.shrink_to_fit();
                Some(Sleeper { leak: Leak { goroutine: g.clone(), wait, backtrace, holders: Vec::new() }, pointers })
            }
            None => {
                roots.extend(pointers);
                None
            }
        }
    }
}

impl Marker<'_> {
    /// Marks an object, and says whether that is news.
    fn set_mark(&mut self, object: &Object) -> bool {
        let (word, bit) = (&mut self.marks[object.number / 64], 1 << (object.number % 64));
        std::mem::replace(word, *word | bit) & bit == 0
    }

    /// Keeps an object from being scanned.
    fn set_aside(&mut self, address: u64) {
        self.heap.object(address).map(|object| self.set_mark(&object));
    }

    /// The goroutine whose place in a queue this object is, if it is one.
    fn owner(&self, object: &Object) -> Option<u64> {
        let waiter = self.snapshot.binary.layout.waiter;
        (waiter.size..=waiter.size + waiter.size / 4)
            .contains(&(object.range.end - object.range.start))
            .then_some(())?;
        let goroutine = self.snapshot.words.word(object.range.start, waiter.goroutine).ok()?;
        self.sleepers.contains_key(&goroutine).then_some(goroutine)
    }

    /// Whether the object is one of a thread's own two `g`s. The end of its stack is the address of whatever follows.
    fn is_system_goroutine(&self, object: &Object) -> bool {
        let (layout, words, start) = (&self.snapshot.binary.layout, &self.snapshot.words, object.range.start);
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

    /// Code that has a goroutine or its place in a queue at hand may be about to wake it, and those queued behind it.
    fn mark_held(&mut self, pointer: u64, seen: &mut FxHashSet<u64>) {
        self.mark(pointer);
        if self.sleepers.contains_key(&pointer) {
            self.woken.push(pointer);
        }
        let mut place = pointer;
        while let Some(owner) = self.heap.object(place).and_then(|object| self.owner(&object))
            && seen.insert(place)
        {
            self.woken.push(owner);
            let is_condition = |sleeper: &Sleeper| sleeper.leak.wait.kind == WaitKind::Condition;
            let next = self.snapshot.words.word(place, self.snapshot.binary.layout.waiter.next);
            place = next.ok().filter(|_| self.sleepers[&owner].as_ref().is_some_and(is_condition)).unwrap_or(0);
        }
    }

    fn mark_all(&mut self, mut held: Vec<u64>, variables: &[Range<u64>]) -> Result<()> {
        let (binary, words) = (self.snapshot.binary, &self.snapshot.words);
        for (&address, sleeper) in &self.sleepers {
            for &object in sleeper.iter().flat_map(|sleeper| &sleeper.leak.wait.objects) {
                match self.heap.object(object) {
                    Some(object) => self.waiting_on.entry(object.number).or_default().push(address),
                    None => self.woken.push(address),
                }
            }
        }
        for processor in words.pointers(binary.processors)? {
            self.set_aside(processor);
            let timers = &binary.layout.p.timers;
            self.unscanned.push(processor.saturating_add(timers.start)..processor.saturating_add(timers.end));
        }
        self.unscanned.extend(variables.iter().cloned());
        let specials = self.snapshot.special_pointers(&self.heap);
        for handle in specials.weak_handles {
            if let Some(object) = self.heap.object(handle) {
                self.weak_handles.entry(object.number).or_default().push(handle);
            }
        }
        specials.roots.into_iter().for_each(|pointer| self.mark(pointer));
        let (mut seen, mut contents) = (FxHashSet::default(), Vec::new());
        while self.asleep > 0 {
            if let Some(pointer) = held.pop() {
                self.mark_held(pointer, &mut seen);
            } else if let Some(goroutine) = self.woken.pop() {
                if let Some(sleeper) = self.sleepers.get_mut(&goroutine).and_then(Option::take) {
                    self.asleep -= 1;
                    held = sleeper.pointers;
                }
            } else if let Some(range) = self.unscanned.pop() {
                // A large object is taken a piece at a time.
                let middle = range.end.min(range.start.saturating_add(SYSTEM_STACK));
                self.unscanned.extend((middle < range.end).then_some(middle..range.end));
                words.each(range.start..middle, |piece| contents.extend(piece));
                contents.drain(..).for_each(|pointer| self.mark(pointer));
            } else {
                break;
            }
        }
        Ok(())
    }

    /// The numbers of the unmarked objects that these pointers lead to.
    fn reach(&self, pointers: &[u64]) -> FxHashSet<usize> {
        let (mut reached, mut pending) = (FxHashSet::default(), pointers.to_vec());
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
            // Those in the same queue wait with it, and not for it.
            let is_alongside = |other: usize| leaks[other].wait == leaks[index].wait;
            let holders = reaches.iter().filter(|(other, reach)| !is_alongside(*other) && holds(reach));
            leaks[index].holders = holders.map(|(other, _)| *other).collect();
        }
        leaks
    }
}
