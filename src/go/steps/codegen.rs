//! The generated code for each point at which a Go program is observed.

use super::Tracking;
use super::tables::{self, PARTY_SHIFT, STATE_SET_SHIFT, Tables, answer, channel, kind, record, sender, traffic};
use crate::engine::codegen::emit::{Emit, Operand, Value};
use crate::engine::codegen::expression::read_trusted;
use crate::engine::codegen::runtime::Runtime;
use crate::engine::layout::field::{Field, WORD};
use crate::engine::layout::table::HASH_MULTIPLIER;
use crate::engine::layout::upcall::Upcall;
use crate::go::runtime::{Alarm, Layout, Party, ProbePurpose};
use crate::target::arch::register::{FRAME_POINTER, GO_ARGUMENTS, GO_GOROUTINE, INTEGER_RESULT};
use crate::target::probe::{self, frame};

/// Generates the code that runs at one probe in Go's runtime, such as a channel send or the creation of a goroutine.
pub struct StepEmitter<'a> {
    pub e: &'a Emit,
    pub runtime: &'a Runtime,
    pub layout: &'a Layout,
    pub tables: Tables,
    pub following: Tracking,
}

impl StepEmitter<'_> {
    pub fn emit(&self, purpose: ProbePurpose) -> Value {
        let e = self.e;
        self.runtime.begin(e);
        match purpose {
            ProbePurpose::Alarm(alarm, channel) => self.alarm(alarm, channel),
            ProbePurpose::Made => {
                let slot = self.note_call(self.register(INTEGER_RESULT), channel::MADE);
                e.store(slot, channel::CLOSED, 0);
            }
            ProbePurpose::Spawned => self.spawned(),
            ProbePurpose::Send => self.operation(kind::SEND, self.register(GO_ARGUMENTS[0])),
            ProbePurpose::Receive => self.operation(kind::RECEIVE, self.register(GO_ARGUMENTS[0])),
            ProbePurpose::Close => self.close(self.register(GO_ARGUMENTS[0])),
            ProbePurpose::Selected => {
                e.when(e.ne(self.register(INTEGER_RESULT), -1), || self.operation(kind::SELECT, 0))
            }
            ProbePurpose::Polled => {
                e.when(e.and(self.register(INTEGER_RESULT), 0xFF), || self.operation(kind::SELECT, 0))
            }
            ProbePurpose::End => self.advance(self.own_record(), kind::END, 0, 0),
            ProbePurpose::SendToWaiter => {
                self.hand_over(self.register(GO_ARGUMENTS[0]), self.own_record(), self.waiter_record())
            }
            ProbePurpose::ReceiveFromWaiter => self.receive_from_waiter(self.register(GO_ARGUMENTS[0])),
            ProbePurpose::Put(register) => {
                let channel = self.register(register);
                self.put(channel, self.read(channel, self.layout.channel.send_index), self.own_record());
            }
            ProbePurpose::Take(register) => {
                let channel = self.register(register);
                self.take(channel, self.read(channel, self.layout.channel.receive_index));
            }
        }
        e.word(0)
    }

    fn register(&self, number: u8) -> Value {
        self.e.frame_word(frame::register(number))
    }

    fn read(&self, base: Value, offset: u64) -> Value {
        read_trusted(self.e, self.runtime, self.e.add(base, offset))
    }

    fn return_address(&self) -> Value {
        self.read(self.register(probe::STACK_POINTER), 0)
    }

    fn alarm(&self, alarm: Alarm, channel: Option<u64>) {
        let e = self.e;
        if alarm == Alarm::Exit && self.following == Tracking::Messages {
            self.advance(self.own_record(), kind::END, 0, 0);
        }
        let channel =
            channel.map_or_else(|| e.word(0), |offset| self.read(self.register(probe::STACK_POINTER), offset));
        let who = e.or(e.shl(self.register(GO_GOROUTINE), 8), alarm as u64);
        self.runtime.upcall(e, Upcall::GoAlarm, who, channel);
    }

    /// The offset of `address` from the binary's load bias, or zero if that does not fit in 32 bits.
    fn offset(&self, address: Value) -> Value {
        let offset = self.e.sub(address, self.tables.bias.get());
        self.e.select(self.e.shr(offset, 32), 0, offset)
    }

    fn channel_slot(&self, address: Value) -> Value {
        let e = self.e;
        e.add(e.mul(e.and(e.shr(address, channel::SHIFT), channel::SLOTS - 1), channel::SIZE), self.tables.channels)
    }

    /// Remembers where the channel at `address` was made or closed: writes the current return address to `field` of
    /// that channel's entry in a side table, and returns the entry's address.
    fn note_call(&self, address: Value, field: Field) -> Value {
        let e = self.e;
        let slot = self.channel_slot(address);
        let offset = self.offset(self.return_address());
        e.store(slot, field, e.or(e.shl(e.shr(address, channel::TAG_SHIFT), 32), offset));
        slot
    }

    fn close(&self, address: Value) {
        let e = self.e;
        e.when(address, || {
            let closed = e.and(self.read(address, self.layout.channel.closed), u32::MAX);
            e.when(e.eq(closed, 0), || {
                self.note_call(address, channel::CLOSED);
            });
        });
        if self.following == Tracking::Operations {
            self.operation(kind::CLOSE, address);
        }
    }

    fn operation(&self, kind: u64, channel: impl Operand) {
        self.advance(self.own_record(), kind, self.return_address(), channel);
    }

    fn spawned(&self) {
        let e = self.e;
        let layout = self.layout;
        let child = self.register(INTEGER_RESULT);
        let child_record = self.record(child, kind::START_NEW);
        let parent = self.read(self.read(self.register(GO_GOROUTINE), layout.g.m), layout.m.goroutine);
        e.when(parent, || {
            let parent = self.record(parent, kind::START_OLD);
            match self.following {
                Tracking::Messages => self.advance(parent, e.or(self.party(child_record), kind::SPAWN_OF), 0, 0),
                _ => self.advance(parent, kind::SPAWN, self.read(child, layout.g.spawn_pc), 0),
            }
        });
    }

    fn own_record(&self) -> Value {
        self.record(self.register(GO_GOROUTINE), kind::START_OLD)
    }

    fn waiter_record(&self) -> Value {
        self.record(self.read(self.register(GO_ARGUMENTS[1]), self.layout.waiter.goroutine), kind::START_OLD)
    }

    /// Finds or creates the monitor's record for `goroutine`, a pointer to a `runtime.g`, and returns its address. A
    /// goroutine that is seen for the first time gets its initial automaton state from the tracer, or from a cache of
    /// its answers. `start` says whether the goroutine has just been created.
    ///
    /// The Go scheduler's own goroutines, on which timers send, have the id 0, and are neither named nor checked.
    fn record(&self, goroutine: Value, start: u64) -> Value {
        let e = self.e;
        let g = self.layout.g;
        let done = e.block();
        let block = e.shr(e.mul(e.shr(goroutine, record::PAGE_SHIFT), HASH_MULTIPLIER), 64 - record::BLOCK_BITS);
        let index = e.shr(e.and(goroutine, (1u64 << record::PAGE_SHIFT) - 1), record::SPACING_SHIFT);
        let first = e.add(e.add(e.mul(block, record::BLOCK_SIZE), e.mul(index, record::SIZE)), self.tables.records);
        let found = e.variable(first);
        e.repeat(|own| {
            let holder = e.load_fresh(found, record::GOROUTINE);
            e.jump_if(e.eq(holder, goroutine), own);
            e.when(e.eq(holder, 0), || e.jump_unless(e.claim(found, goroutine), own));
            e.set(found, e.add(found, record::BLOCK_SIZE));
            e.rarely(e.eq(e.sub(found, first), record::PROBES * record::BLOCK_SIZE), || {
                e.store(self.runtime.shared + self.tables.overflow, WORD, 1);
                e.set(found, self.tables.spare);
                e.jump(done);
            });
        });
        let id = self.read(goroutine, g.id);
        let is_another = e.xor(e.load(found, record::ID), id);
        e.rarely(e.or(is_another, e.and(e.load(found, record::STATE), answer::IS_POSTPONED)), || {
            let start = e.select(is_another, start, kind::START_POSTPONED);
            e.store(found, record::ID, id);
            e.store(found, record::MOVES, 0);
            let question = e.or(e.shl(self.read(goroutine, g.spawn_pc), PARTY_SHIFT), start);
            let state = self.answer_for(e.word(found), question, self.read(goroutine, g.start_pc), e.word(0));
            e.store(found, record::STATE, state);
        });
        e.place(done);
        e.word(found)
    }

    /// The number of the name, such as `worker`, that the goroutine with this `record` has in the choreography, the
    /// user's automaton of allowed messages. It is shifted left by `PARTY_SHIFT`, ready to be ORed into another
    /// goroutine's send or receive event.
    fn party(&self, record: Value) -> Value {
        self.e.and(self.e.load(record, record::STATE), u64::from(u16::MAX) << PARTY_SHIFT)
    }

    /// Emits the lookup of a goroutine's next automaton state in a cache that the tracer fills. The key is `question`,
    /// which encodes the current state and the event, with `subject`, such as the address of the send statement. On a
    /// miss, the code stores these in the goroutine's `record`, and calls the tracer.
    fn answer_for(&self, record: Value, question: Value, subject: Value, channel: Value) -> Value {
        let e = self.e;
        let done = e.block();
        let hash = e.mul(e.xor(e.rotate(e.mul(question, HASH_MULTIPLIER), answer::MIXING), subject), HASH_MULTIPLIER);
        let first =
            e.add(e.mul(e.shr(hash, 64 - answer::BITS), answer::SIZE), self.runtime.shared + self.tables.answers);
        let word = e.variable(0);
        e.count_up(answer::PROBES, |probe| {
            let slot = e.add(first, e.mul(probe, answer::SIZE));
            e.when(e.eq(e.load_acquire_fresh(slot, answer::QUESTION), question), || {
                e.set(word, e.load_fresh(slot, answer::WORD));
                e.jump_if(e.eq(e.load_fresh(slot, answer::SUBJECT), subject), done);
            });
        });
        e.cold(|| {
            e.store(record, record::QUESTION, question);
            e.store(record, record::SUBJECT, subject);
            e.store(record, record::CHANNEL, channel);
            e.store(record, record::FRAME, self.register(FRAME_POINTER));
            e.set(word, self.runtime.upcall(e, Upcall::GoMove, record, self.register(GO_GOROUTINE)));
        });
        e.place(done);
        e.word(word)
    }

    /// Emits one transition of the automaton that checks the goroutine with this `record`, if it is being checked.
    /// `event` is a constant such as `kind::SEND_TO`, ORed with a number for the goroutine at the other end, if any.
    /// `subject` is the operation's address in the code, or identifies the kind of message.
    fn advance(&self, record: Value, event: impl Operand, subject: impl Operand, channel: impl Operand) {
        let e = self.e;
        let state_set = e.and(e.load(record, record::STATE), u64::MAX << STATE_SET_SHIFT);
        e.when(state_set, || {
            let question = e.or(state_set, event);
            let subject = e.word(subject);
            let state = self.answer_for(record, question, subject, e.word(channel));
            e.store(record, record::STATE, state);
            e.when(e.and(state, answer::COUNTS), || {
                let moves = e.load(record, record::MOVES);
                let place = e.add(record, e.shl(e.and(moves, record::REMEMBERED - 1), 4));
                e.store(place, record::HISTORY, question);
                e.store(place, record::HISTORY.nth(1), subject);
                e.store(record, record::MOVES, e.add(moves, 1));
                let thread = self.read(self.read(self.register(GO_GOROUTINE), self.layout.g.m), self.layout.m.id);
                let line = e.mul(e.and(thread, tables::COUNTERS - 1), tables::LINE);
                e.increase(e.add(line, self.runtime.shared + self.tables.counts), WORD, 1);
                if let Some(table) = self.tables.traffic {
                    let row = e.mul(e.and(thread, traffic::ROWS - 1), traffic::ROW_SIZE);
                    let counter = e.shl(e.and(e.shr(state, answer::COUNTER_SHIFT), traffic::COUNTERS - 1), 3);
                    e.increase(e.add(e.add(row, counter), self.runtime.shared + table), WORD, 1);
                }
            });
        });
    }

    /// Advances a goroutine's automaton by a send or a receive on `channel`. The message is identified by where the
    /// channel was made and by its element type, as offsets in the binary: `make call << 32 | element type`.
    fn message(&self, record: Value, event: impl Operand, channel: Value) {
        let e = self.e;
        let made = e.load_fresh(self.channel_slot(channel), channel::MADE);
        let made = e.select(e.eq(e.shr(made, 32), e.shr(channel, channel::TAG_SHIFT)), e.shl(made, 32), 0);
        let element = self.offset(self.read(channel, self.layout.channel.element_type));
        self.advance(record, event, e.or(made, element), channel);
    }

    /// Advances the automata of both goroutines when a message passes directly from `sender` to `receiver`. The sender
    /// goes first, so that the receiver is not blamed for a message that should not have been sent.
    fn hand_over(&self, channel: Value, sender: Value, receiver: Value) {
        self.message(sender, self.e.or(self.party(receiver), kind::SEND_TO), channel);
        self.message(receiver, self.e.or(self.party(sender), kind::RECEIVE_FROM), channel);
    }

    /// Handles a receive from a `channel` on which a sender is waiting. If the channel has a buffer, that is full: the
    /// receiver takes the oldest message, and the waiter's message takes its slot.
    fn receive_from_waiter(&self, channel: Value) {
        let e = self.e;
        let waiter = self.waiter_record();
        let capacity = self.read(channel, self.layout.channel.capacity);
        let rotate = || {
            let next = e.add(self.read(channel, self.layout.channel.receive_index), 1);
            let index = e.select(e.eq(next, capacity), 0, next);
            self.take(channel, index);
            self.put(channel, index, waiter);
        };
        e.either(capacity, rotate, || self.hand_over(channel, waiter, self.own_record()));
    }

    /// The address of the word in a side table that remembers who sent a message that is in the buffer of `channel`.
    /// `index` is the buffer position just after the message's own.
    fn sender_slot(&self, channel: Value, index: Value) -> Value {
        let e = self.e;
        let first = e.shr(e.mul(channel, HASH_MULTIPLIER), 64 - sender::BITS);
        e.add(e.shl(e.and(e.add(first, index), sender::SLOTS - 1), 3), self.tables.senders)
    }

    fn put(&self, channel: Value, index: Value, sender: Value) {
        let e = self.e;
        self.message(sender, kind::ENQUEUE, channel);
        let word = e.or(e.shl(channel, PARTY_SHIFT), e.shr(self.party(sender), PARTY_SHIFT));
        e.store(self.sender_slot(channel, index), WORD, word);
    }

    fn take(&self, channel: Value, index: Value) {
        let e = self.e;
        let word = e.load_fresh(self.sender_slot(channel, index), WORD);
        let fits = e.below(self.read(channel, self.layout.channel.capacity), sender::SLOTS);
        let is_known = e.and(fits, e.eq(e.shr(word, PARTY_SHIFT), channel));
        let from = e.select(is_known, e.and(word, u32::from(u16::MAX)), u32::from(Party::UNKNOWN.0));
        self.message(self.own_record(), e.or(e.shl(from, PARTY_SHIFT), kind::RECEIVE_FROM), channel);
    }
}
