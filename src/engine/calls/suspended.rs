//! Calls that are open at a stack address where another call has begun since.
//!
//! Mostly such a call was abandoned, by `longjmp` or an exception. But coroutines that share a stack copy it away and
//! back, as greenlet and libco do, and the call then still returns. So its record is *suspended*: it stays in the table
//! under an *identity* that the return will show again. That is a hash of the return address, the callee-saved
//! registers, and the `ucontext_t` that the thread last switched to.
//!
//! Identities are worked out only in a shard that has suspended records. A call from before that is *anonymous*: it is
//! filed under its return address alone, and gets a return from there that no other call claims.

use anyhow::Result;
use iced_x86::code_asm::{CodeAssembler, r12, r13, r14, r15, rax, rbp, rbx};

use super::{Calls, SEATS_SIZE, Slot, record, seat};
use crate::engine::emit::{Field, Value, WORD};
use crate::engine::image::{Image, Machine};
use crate::engine::layout::{Ask, entry, shard};
use crate::engine::runtime::{Residence, hash_words};
use crate::engine::{Engine, Service};
use crate::target::probe::{self, Step, frame};
use crate::target::symbols::Convention;

/// The number of a shard's suspended records. The table of calls has no other use for this word.
const COUNT: Field = shard::CLOCK;
/// Abandoned calls would pile up without a limit.
const MOST_IN_SHARD: u64 = 1 << 17;
/// rbx, rbp and r12 to r15.
const CALLEE_SAVED: [u8; 6] = [3, 6, 12, 13, 14, 15];

/// Pairs of a thread pointer and that thread's context, by the pointer's hash.
const CONTEXT_BITS: u32 = 12;
pub const CONTEXTS_SIZE: u64 = 16 << CONTEXT_BITS;

/// Puts a stub before a step, which copies the callee-saved registers to the frame. They are still the program's there.
/// If the step asked the trampoline for them, every call with a seat would pay for that.
pub fn with_callee_saved(image: &mut Image, machine: &dyn Machine, step: Step) -> Result<Step> {
    let mut stub = CodeAssembler::new(64)?;
    // A trampoline always saves r15, since that points to the frame.
    for (register, number) in [rbx, rbp, r12, r13, r14].into_iter().zip(CALLEE_SAVED) {
        stub.mov(r15 + frame::register(number), register)?;
    }
    stub.mov(rax, step.address)?;
    stub.jmp(rax)?;
    Ok(Step { address: image.install_bytes(machine, &stub.assemble(0)?)?, ..step })
}

impl Engine {
    /// For the entry of a function that switches to the context in this register.
    pub fn switch_step(&mut self, machine: &dyn Machine, register: u8) -> Result<Step> {
        self.service(machine, (Service::Switch(register), Convention::SystemV), &[], |calls, _| {
            let (e, (pair, thread)) = (calls.e, calls.context_pair());
            e.store(pair, WORD, thread);
            e.store(pair, WORD.nth(1), e.frame_word(frame::register(register)));
            e.word(0)
        })
    }
}

impl Calls<'_> {
    /// Where the thread's context is noted, and the thread pointer.
    fn context_pair(&self) -> (Value, Value) {
        let e = self.e;
        let thread = match self.library.runtime.residence {
            Residence::Agent => e.frame_word(frame::THREAD_POINTER),
            Residence::Target if probe::has_rdfsbase() => e.fs_base(),
            Residence::Target => e.word(0),
        };
        let index = e.shr(hash_words(e, [thread]), 64 - CONTEXT_BITS);
        (e.add(e.shl(index, 4), self.seats + SEATS_SIZE), thread)
    }

    /// It is odd, unlike the key of a call that is not suspended, and that of an anonymous one.
    fn identity(&self) -> Value {
        let (e, (pair, thread)) = (self.e, self.context_pair());
        let context = e.select(e.eq(e.load(pair, WORD), thread), e.load(pair, WORD.nth(1)), 0);
        let registers = CALLEE_SAVED.map(|number| e.load(e.frame(), Field::word(frame::register(number))));
        e.or(hash_words(e, [self.return_address(), context].into_iter().chain(registers)), 1)
    }

    fn anonymous_key(&self, return_address: Value) -> Value {
        self.e.shl(return_address, 1)
    }

    pub(super) fn has_suspended(&self, slot: &Slot) -> Value {
        self.e.load(slot.shard.private, COUNT)
    }

    fn take_suspended(&self, slot: &Slot, key: Value) -> Value {
        let record = self.take_out(slot.shard, slot.depth, key, self.hash(slot.depth, key));
        self.e.when(record, || self.e.increase(slot.shard.private, COUNT, -1));
        record
    }

    fn file(&self, slot: &Slot, record: Value, key: Value) {
        let e = self.e;
        e.store(record, record::OWNER, key);
        e.store(record, entry::HASH, self.hash(slot.depth, key));
        self.library.runtime.insert(e, slot.shard.private, record);
        e.increase(slot.shard.private, COUNT, 1);
    }

    /// Sets aside a record that has been taken from its slot.
    pub(super) fn suspend(&self, slot: &Slot, record: Value) {
        let e = self.e;
        let identity = e.load(record, record::IDENTITY);
        let key = e.select(identity, identity, self.anonymous_key(e.load(record, record::RETURN_ADDRESS)));
        let twin = self.take_suspended(slot, key);
        self.free_all(slot.shard, twin);
        e.store(record, record::RIVAL, e.select(twin, identity, 0));
        let keep = || {
            self.file(slot, record, key);
            let (seat, is_own) = self.seat();
            e.when(is_own, || e.store(seat, seat::STATE, seat::SHARED));
        };
        e.either(e.below(self.has_suspended(slot), MOST_IN_SHARD), keep, || self.free_all(slot.shard, record));
    }

    /// Gives the identity of a call that is beginning, or zero if it needs none.
    ///
    /// A call that leaves no record would be taken for a suspended one that looks the same, so that one is dropped.
    pub(super) fn identify(&self, slot: &Slot, leaves_record: bool) -> Value {
        let (e, identity) = (self.e, self.e.variable(0));
        e.rarely(self.has_suspended(slot), || {
            e.set(identity, self.identity());
            for key in [e.word(identity), self.anonymous_key(self.return_address())] {
                let twin = self.take_suspended(slot, key);
                if leaves_record {
                    e.when(twin, || {
                        e.store(twin, record::RIVAL, identity);
                        self.file(slot, twin, key);
                    });
                } else {
                    self.free_all(slot.shard, twin);
                }
            }
        });
        e.word(identity)
    }

    /// For an exit of a function: the slot with the record of the call that is running, which may have been suspended.
    pub(super) fn take_running(&self) -> Slot {
        let (e, slot) = (self.e, self.take());
        if self.convention == Convention::Go {
            return slot;
        }
        let (running, done) = (e.variable(slot.taken), e.block());
        e.rarely(self.has_suspended(&slot), || {
            let identity = self.identity();
            e.when(slot.taken, || {
                let known = e.load(slot.taken, record::IDENTITY);
                e.jump_if(e.or(e.eq(known, 0), e.eq(known, identity)), done);
            });
            let was_full = e.above(self.has_suspended(&slot), MOST_IN_SHARD - 1);
            let found = e.variable(self.take_suspended(&slot, identity));
            e.when(e.eq(found, 0), || {
                e.set(found, self.take_suspended(&slot, self.anonymous_key(self.return_address())));
            });
            // A function may keep no register for its caller, and the latest call is then the best guess.
            e.jump_unless(e.word(found), done);
            // A call has come back to life, so those that looked like it, or that found no room, may have done so too.
            e.when(e.or(was_full, e.eq(e.load(found, record::RIVAL), identity)), || {
                self.library.runtime.ask(e, Ask::Confusion, 0, 0);
            });
            e.when(slot.taken, || self.suspend(&slot, slot.taken));
            e.store(found, record::OWNER, 0);
            e.store(found, entry::HASH, slot.hash);
            e.store(found, record::IDENTITY, identity);
            e.store(found, record::IN_FLIGHT, 0);
            e.set(running, found);
        });
        e.place(done);
        Slot { taken: e.word(running), ..slot }
    }
}
