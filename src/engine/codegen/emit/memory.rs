//! Loads, stores and atomic instructions, with their memory orders.
//!
//! On x86-64 every load is an acquire and every store a release, and Cranelift keeps loads and stores in the order in
//! which they are emitted. So [`Emit::load_acquire`] and [`Emit::store_release`] are plain moves. They mark the
//! accesses whose order `docs/ownership.md` relies on, and that a processor with a weaker order would need more for.

use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Type};

use super::placeholder::Placeholder;
use super::{Emit, Operand, PROGRAM_READ, Value};
use crate::engine::layout::field::Field;
use crate::target::probe::frame;

fn integer_type(bytes: u8) -> Type {
    match bytes {
        1 => I8,
        2 => I16,
        4 => I32,
        _ => I64,
    }
}

impl Emit {
    pub fn load(&self, base: impl Operand, field: Field) -> Value {
        let base = base.value(self);
        let mut builder = self.builder();
        let flags = MemFlagsData::trusted();
        match field.bytes {
            1 => builder.ins().uload8(I64, flags, base, field.offset),
            2 => builder.ins().uload16(I64, flags, base, field.offset),
            4 => builder.ins().uload32(flags, base, field.offset),
            _ => builder.ins().load(I64, flags, base, field.offset),
        }
    }

    pub fn store(&self, base: impl Operand, field: Field, value: impl Operand) {
        let base = base.value(self);
        let mut value = value.value(self);
        if field.bytes < 8 {
            value = self.builder().ins().ireduce(integer_type(field.bytes), value);
        }
        self.builder().ins().store(MemFlagsData::trusted(), value, base, field.offset);
    }

    /// Adds `amount` to a field. This is not atomic.
    pub fn increase(&self, base: impl Operand, field: Field, amount: impl Operand) {
        let base = base.value(self);
        self.store(base, field, self.add(self.load(base, field), amount));
    }

    /// Atomically adds `amount` to a word.
    pub fn increase_atomically(&self, base: Value, field: Field, amount: impl Operand) {
        let address = self.add(base, field.offset);
        let amount = amount.value(self);
        self.builder().ins().atomic_rmw(I64, MemFlagsData::trusted(), AtomicRmwOp::Add, address, amount);
    }

    /// A load that no later load or store of this thread may overtake.
    ///
    /// Cranelift may fold it into a comparison, or reuse the value of an earlier load from the same place if no store
    /// or fence lies between the two. Where that would be wrong, use [`Emit::load_acquire_fresh`].
    pub fn load_acquire(&self, base: impl Operand, field: Field) -> Value {
        self.load(base, field)
    }

    /// An acquire load that always reads memory, as a loop that waits for another thread must.
    pub fn load_acquire_fresh(&self, base: impl Operand, field: Field) -> Value {
        self.load_fresh(base, field)
    }

    /// A store that becomes visible only after all earlier loads and stores of this thread.
    ///
    /// This is not Cranelift's `atomic_store`, which is sequentially consistent and so costs a fence.
    pub fn store_release(&self, base: impl Operand, field: Field, value: impl Operand) {
        self.store(base, field, value);
    }

    /// A load of something that another thread or the tracer writes. Cranelift neither merges it with another load nor
    /// moves it.
    pub fn load_fresh(&self, base: impl Operand, field: Field) -> Value {
        self.load_once(self.add(base, field.offset), field.bytes, MemFlagsData::trusted())
    }

    /// A load from the target's memory. If it faults, the tracer skips the instruction and sets `frame::FAULT`.
    pub fn load_program(&self, address: Value, bytes: u8) -> Value {
        self.load_once(address, bytes, MemFlagsData::new().with_trap_code(Some(PROGRAM_READ)))
    }

    /// A load like [`Emit::load_program`], which Cranelift may merge with other loads, or fold into the instruction
    /// that uses it.
    pub fn load_program_freely(&self, address: Value, bytes: u8, signed: bool) -> Value {
        let flags = MemFlagsData::new().with_trap_code(Some(PROGRAM_READ));
        let mut builder = self.builder();
        match (bytes, signed) {
            (1, true) => builder.ins().sload8(I64, flags, address, 0),
            (1, false) => builder.ins().uload8(I64, flags, address, 0),
            (2, true) => builder.ins().sload16(I64, flags, address, 0),
            (2, false) => builder.ins().uload16(I64, flags, address, 0),
            (4, true) => builder.ins().sload32(flags, address, 0),
            (4, false) => builder.ins().uload32(flags, address, 0),
            _ => builder.ins().load(I64, flags, address, 0),
        }
    }

    fn load_once(&self, address: Value, bytes: u8, flags: MemFlagsData) -> Value {
        let value = self.builder().ins().atomic_load(integer_type(bytes), flags, address);
        if bytes == 8 { value } else { self.builder().ins().uextend(I64, value) }
    }

    /// Atomically sets the word at `address` to 1 if it is 0, and returns its old value. This is also a full fence.
    pub fn test_and_set(&self, address: impl Operand) -> Value {
        self.claim(address, 1)
    }

    /// Atomically sets the word at `address` to `value` if it is 0, and returns its old value. This is also a full
    /// fence.
    pub fn claim(&self, address: impl Operand, value: impl Operand) -> Value {
        let address = address.value(self);
        let zero = self.word(0);
        let value = value.value(self);
        self.builder().ins().atomic_cas(MemFlagsData::trusted(), address, zero, value)
    }

    /// A full memory fence, which orders earlier stores before later loads. It is a locked instruction that leaves the
    /// word at `own_word` as it is, which costs less than `mfence`.
    pub fn fence(&self, own_word: Value) {
        self.claim(own_word, 0);
    }

    /// Reads the thread pointer with `rdfsbase`, which the kernel must allow. Having the trampoline save the pointer
    /// would cost time at every probe hit, whereas this costs only when it is executed.
    pub fn read_thread_pointer(&self) -> Value {
        self.load_once(
            self.add(self.frame(), frame::THREAD_POINTER),
            8,
            MemFlagsData::new().with_trap_code(Some(Placeholder::FsBase.mark())),
        )
    }

    /// Starts to bring the memory at `base + offset` into the processor's cache. The address need not be valid.
    pub fn prefetch(&self, base: Value, offset: u64) {
        self.load_once(
            self.add(base, offset),
            1,
            MemFlagsData::new().with_trap_code(Some(Placeholder::Prefetch.mark())),
        );
    }
}
