//! Structured control flow and word arithmetic over Cranelift, so that generated code reads like code.
//!
//! Values are 64-bit words, except the results of comparisons, which are bytes.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, Function, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, TrapCode, Type,
    UserFuncName,
};
pub use cranelift_codegen::ir::{Block, Value, condcodes::IntCC};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{Context, control::ControlPlane};
pub use cranelift_frontend::Variable;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Switch};

use super::stand_in::StandIn;
use crate::probe::{self, frame};

/// Marks the loads that read the program's memory, and so may fault.
const PROGRAM_READ: TrapCode = TrapCode::unwrap_user(1);

/// Baseline x86-64, so that the code uses legacy SSE at most and leaves the upper halves of vector registers alone.
static ISA: LazyLock<Result<OwnedTargetIsa, String>> = LazyLock::new(|| {
    let mut flags = settings::builder();
    let verify = if cfg!(debug_assertions) { "true" } else { "false" };
    for (name, value) in [("opt_level", "speed"), ("enable_pinned_reg", "true"), ("enable_verifier", verify)] {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    let target = isa::lookup_by_name("x86_64-unknown-linux-gnu").map_err(|error| error.to_string())?;
    target.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
});

/// Position-independent machine code.
#[derive(Clone)]
pub struct Code {
    pub bytes: Vec<u8>,
    /// The offsets of the instructions that read the program's memory.
    pub program_reads: Vec<u32>,
    pub uses: FrameUse,
    /// The XMM registers that it touches.
    pub vectors: u16,
}

/// What a function reads from the probe's frame.
#[derive(Clone, Copy, Default)]
pub struct FrameUse {
    pub registers: u16,
    pub vectors: u16,
    pub thread_pointer: bool,
}

/// Compiles a System V function of so many words that returns one.
pub fn compile(parameters: usize, body: impl FnOnce(&Emit, &[Value]) -> Value) -> Result<Code> {
    let isa = ISA.as_ref().map_err(|error| anyhow!("cannot set up the code generator: {error}"))?;
    let mut function = Function::with_name_signature(UserFuncName::default(), signature(parameters));
    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let arguments = builder.block_params(entry).to_vec();
    // SAFETY: only the lifetime changes, which spares every user of `Emit` a second one. The builder is finished
    // below, before what it borrows is touched again, and `body` gets a reference that cannot outlive its call.
    let builder = unsafe { std::mem::transmute::<FunctionBuilder<'_>, FunctionBuilder<'static>>(builder) };
    let (uses, cold, variables, variables_in_use) = Default::default();
    let emit = Emit { builder: RefCell::new(builder), uses, cold, variables, variables_in_use };
    let result = body(&emit, &arguments);
    let mut builder = emit.builder.into_inner();
    builder.ins().return_(&[result]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());

    Ok(Code { uses: emit.uses.get(), ..lower_once(isa, function)? })
}

/// The offsets of the reads of the program, and the machine code.
type Lowered = (Vec<u32>, Vec<u8>);

/// Every process of a build or a script gets the same functions at the same addresses, and lowering is what takes time.
fn lower_once(isa: &OwnedTargetIsa, function: Function) -> Result<Code> {
    const MOST_KEPT: usize = 2000;
    thread_local!(static KEPT: RefCell<HashMap<u64, (Function, Code)>> = RefCell::default());
    KEPT.with_borrow_mut(|kept| {
        let hash = rustc_hash::FxBuildHasher.hash_one(&function.stencil);
        if let Some((_, lowered)) = kept.get(&hash).filter(|(known, _)| known.stencil == function.stencil) {
            return Ok(lowered.clone());
        }
        let (program_reads, bytes) = lower(isa, function.clone())?;
        let vectors = probe::registers_written(&bytes).1;
        let lowered = Code { bytes, program_reads, uses: FrameUse::default(), vectors };
        if kept.len() < MOST_KEPT {
            kept.insert(hash, (function, lowered.clone()));
        }
        Ok(lowered)
    })
}

fn lower(isa: &OwnedTargetIsa, function: Function) -> Result<Lowered> {
    let mut context = Context::for_function(function);
    let compiled = context
        .compile(isa.as_ref(), &mut ControlPlane::default())
        .map_err(|error| anyhow!("cannot compile the property: {:?}", error.inner))?;
    ensure!(compiled.buffer.relocs().is_empty(), "the compiled property needs a library call");
    let marked = |code| compiled.buffer.traps().iter().filter(move |trap| trap.code == code).map(|trap| trap.offset);
    let mut bytes = compiled.code_buffer().to_vec();
    for stand_in in StandIn::ALL {
        marked(stand_in.mark()).try_for_each(|offset| stand_in.replace(&mut bytes[offset as usize..]))?;
    }
    Ok((marked(PROGRAM_READ).collect(), bytes))
}

fn signature(parameters: usize) -> Signature {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); parameters];
    signature.returns = vec![AbiParam::new(I64)];
    signature
}

fn integer_type(bytes: u8) -> Type {
    match bytes {
        1 => I8,
        2 => I16,
        4 => I32,
        _ => I64,
    }
}

/// A value, or a constant that stands for one.
pub trait Operand: Copy {
    fn value(self, emit: &Emit) -> Value;
}

impl Operand for Value {
    fn value(self, _: &Emit) -> Value {
        self
    }
}

impl Operand for Variable {
    fn value(self, emit: &Emit) -> Value {
        emit.builder().use_var(self)
    }
}

macro_rules! constant_operands {
    ($($type:ty),*) => {$(
        impl Operand for $type {
            fn value(self, emit: &Emit) -> Value {
                emit.builder().ins().iconst(I64, self as i64)
            }
        }
    )*};
}
constant_operands!(i32, i64, u8, u32, u64, usize);

/// A member of a structure in the engine's own memory.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub offset: i32,
    pub bytes: u8,
}

impl Field {
    pub const fn word(offset: i32) -> Field {
        Field { offset, bytes: 8 }
    }

    /// The member so many places further, in an array of them.
    pub const fn nth(self, index: usize) -> Field {
        Field { offset: self.offset + index as i32 * self.bytes as i32, bytes: self.bytes }
    }
}

/// The first word of a structure.
pub const WORD: Field = Field::word(0);
pub const BYTE: Field = Field { offset: 0, bytes: 1 };

pub struct Emit {
    builder: RefCell<FunctionBuilder<'static>>,
    uses: Cell<FrameUse>,
    cold: Cell<bool>,
    variables: RefCell<Vec<Variable>>,
    variables_in_use: Cell<usize>,
}

macro_rules! binary_operations {
    ($($name:ident => $instruction:ident),*) => {$(
        pub fn $name(&self, left: impl Operand, right: impl Operand) -> Value {
            let (left, right) = (left.value(self), right.value(self));
            self.builder().ins().$instruction(left, right)
        }
    )*};
}

macro_rules! comparisons {
    ($($name:ident => $condition:ident),*) => {$(
        pub fn $name(&self, left: impl Operand, right: impl Operand) -> Value {
            self.compare(IntCC::$condition, left, right)
        }
    )*};
}

impl Emit {
    pub fn builder(&self) -> RefMut<'_, FunctionBuilder<'static>> {
        self.builder.borrow_mut()
    }

    binary_operations!(add => iadd, sub => isub, mul => imul, mul_high => umulhi, div => udiv, rem => urem,
        and => band, or => bor, xor => bxor, shl => ishl, shr => ushr, sar => sshr, rotate => rotl, min => umin,
        signed_div => sdiv, signed_rem => srem, join => iconcat);
    comparisons!(eq => Equal, ne => NotEqual, below => UnsignedLessThan, above => UnsignedGreaterThan,
        less => SignedLessThan);

    pub fn word(&self, operand: impl Operand) -> Value {
        operand.value(self)
    }

    pub fn compare(&self, condition: IntCC, left: impl Operand, right: impl Operand) -> Value {
        let (left, right) = (left.value(self), right.value(self));
        self.builder().ins().icmp(condition, left, right)
    }

    /// The result of a comparison, as a word.
    pub fn flag(&self, condition: Value) -> Value {
        self.builder().ins().uextend(I64, condition)
    }

    pub fn select(&self, condition: Value, then: impl Operand, otherwise: impl Operand) -> Value {
        let (then, otherwise) = (then.value(self), otherwise.value(self));
        self.builder().ins().select(condition, then, otherwise)
    }

    /// The lower and the upper word of a value that [`Emit::join`] has made 128 bits wide.
    pub fn split(&self, wide: Value) -> (Value, Value) {
        self.builder().ins().isplit(wide)
    }

    pub fn leading_zeros(&self, word: Value) -> Value {
        self.builder().ins().clz(word)
    }

    fn widen(&self, value: Value, bytes: u8) -> Value {
        if bytes == 8 { value } else { self.builder().ins().uextend(I64, value) }
    }

    pub fn load(&self, base: impl Operand, field: Field) -> Value {
        let base = base.value(self);
        let (mut builder, flags) = (self.builder(), MemFlagsData::trusted());
        match field.bytes {
            1 => builder.ins().uload8(I64, flags, base, field.offset),
            2 => builder.ins().uload16(I64, flags, base, field.offset),
            4 => builder.ins().uload32(flags, base, field.offset),
            _ => builder.ins().load(I64, flags, base, field.offset),
        }
    }

    pub fn store(&self, base: impl Operand, field: Field, value: impl Operand) {
        let (base, mut value) = (base.value(self), value.value(self));
        if field.bytes < 8 {
            value = self.builder().ins().ireduce(integer_type(field.bytes), value);
        }
        self.builder().ins().store(MemFlagsData::trusted(), value, base, field.offset);
    }

    pub fn increase(&self, base: impl Operand, field: Field, amount: impl Operand) {
        let base = base.value(self);
        self.store(base, field, self.add(self.load(base, field), amount));
    }

    /// A load of something that another thread or the agent writes, which is neither merged nor moved.
    pub fn load_fresh(&self, base: impl Operand, field: Field) -> Value {
        self.load_once(self.add(base, field.offset), field.bytes, MemFlagsData::trusted())
    }

    /// A load from the program. If it faults, the agent skips it and sets the frame's fault word.
    pub fn load_program(&self, address: Value, bytes: u8) -> Value {
        self.load_once(address, bytes, MemFlagsData::new().with_trap_code(Some(PROGRAM_READ)))
    }

    /// The same, but it can be merged with other loads, and into the instruction that uses it.
    pub fn load_program_freely(&self, address: Value, bytes: u8, signed: bool) -> Value {
        let (flags, mut builder) = (MemFlagsData::new().with_trap_code(Some(PROGRAM_READ)), self.builder());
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
        self.widen(value, bytes)
    }

    /// Sets a word from 0 to 1, and gives what it was.
    pub fn test_and_set(&self, address: impl Operand) -> Value {
        self.claim(address, 1)
    }

    /// Sets a word from 0 to `value`, and gives what it was.
    pub fn claim(&self, address: impl Operand, value: impl Operand) -> Value {
        let (address, zero, value) = (address.value(self), self.word(0), value.value(self));
        self.builder().ins().atomic_cas(MemFlagsData::trusted(), address, zero, value)
    }

    /// Orders earlier stores before later loads, by a locked instruction on a word that it leaves as it is. That costs less than `mfence`.
    pub fn fence(&self, own_word: Value) {
        self.claim(own_word, 0);
    }

    pub fn frame(&self) -> Value {
        self.builder().ins().get_pinned_reg(I64)
    }

    /// The base of `fs`, read only if this place is reached. Only for kernels that allow `rdfsbase`.
    pub fn fs_base(&self) -> Value {
        self.load_once(
            self.add(self.frame(), frame::THREAD_POINTER),
            8,
            MemFlagsData::new().with_trap_code(Some(StandIn::FsBase.mark())),
        )
    }

    /// Starts to bring memory into the cache. The address need not be valid.
    pub fn prefetch(&self, base: Value, offset: u64) {
        self.load_once(self.add(base, offset), 1, MemFlagsData::new().with_trap_code(Some(StandIn::Prefetch.mark())));
    }

    pub fn set_frame(&self, frame: Value) {
        self.builder().ins().set_pinned_reg(frame);
    }

    /// A word of the probe's frame, which the trampoline is thereby asked to fill.
    pub fn frame_word(&self, offset: i32) -> Value {
        let mut uses = self.uses.get();
        uses.thread_pointer |= offset == frame::THREAD_POINTER;
        for number in 0..16 {
            uses.registers |= u16::from(offset == frame::register(number)) << number;
            uses.vectors |= u16::from(offset == frame::vector(number)) << number;
        }
        self.uses.set(uses);
        self.load(self.frame(), Field::word(offset))
    }

    /// The address of so many words on the stack.
    pub fn local_words(&self, words: usize) -> Value {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * words.max(1) as u32, 3);
        let slot = self.builder().create_sized_stack_slot(data);
        self.builder().ins().stack_addr(I64, slot, 0)
    }

    pub fn call(&self, function: impl Operand, arguments: &[Value]) -> Value {
        let function = function.value(self);
        let mut builder = self.builder();
        let signature = builder.import_signature(signature(arguments.len()));
        let call = builder.ins().call_indirect(signature, function, arguments);
        builder.inst_results(call)[0]
    }

    pub fn variable(&self, initial: impl Operand) -> Variable {
        let (mut variables, index) = (self.variables.borrow_mut(), self.variables_in_use.get());
        if index == variables.len() {
            variables.push(self.builder().declare_var(I64));
        }
        self.variables_in_use.set(index + 1);
        self.set(variables[index], initial);
        variables[index]
    }

    /// Lets later code reuse the variables that `body` makes. Cranelift takes memory for each pair of a variable and
    /// a block, which would otherwise grow with the square of a property's size.
    pub fn scoped<T>(&self, body: impl FnOnce() -> T) -> T {
        let in_use = self.variables_in_use.get();
        let result = body();
        self.variables_in_use.set(in_use);
        result
    }

    pub fn set(&self, variable: Variable, value: impl Operand) {
        let value = value.value(self);
        self.builder().def_var(variable, value);
    }

    pub fn block(&self) -> Block {
        let block = self.builder().create_block();
        if self.cold.get() {
            self.builder().set_cold_block(block);
        }
        block
    }

    /// Goes on in `block`, which the code so far falls into.
    pub fn place(&self, block: Block) {
        self.jump_and_continue_in(block, block);
    }

    /// What is emitted after this is unreachable, up to the next block that is placed.
    pub fn jump(&self, block: Block) {
        self.jump_and_continue_in(block, self.block());
    }

    fn jump_and_continue_in(&self, destination: Block, next: Block) {
        self.builder().ins().jump(destination, &[]);
        self.builder().switch_to_block(next);
    }

    fn branch_and_continue_in(&self, condition: Value, then: Block, otherwise: Block, next: Block) {
        self.builder().ins().brif(condition, then, &[], otherwise, &[]);
        self.builder().switch_to_block(next);
    }

    pub fn jump_if(&self, condition: Value, block: Block) {
        let next = self.block();
        self.branch_and_continue_in(condition, block, next, next);
    }

    pub fn jump_unless(&self, condition: Value, block: Block) {
        let next = self.block();
        self.branch_and_continue_in(condition, next, block, next);
    }

    pub fn leave(&self, result: impl Operand) {
        let (result, next) = (result.value(self), self.block());
        self.builder().ins().return_(&[result]);
        self.builder().switch_to_block(next);
    }

    /// Emits code that is laid out away from the fast path. What follows it must place a block of its own.
    pub fn cold<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = self.cold.replace(true);
        self.place(self.block());
        let result = body();
        self.cold.set(outer);
        result
    }

    pub fn cold_block(&self) -> Block {
        let block = self.block();
        self.builder().set_cold_block(block);
        block
    }

    pub fn either(&self, condition: Value, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let (yes, no, join) = (self.block(), self.block(), self.block());
        self.branch_and_continue_in(condition, yes, no, yes);
        then();
        self.jump_and_continue_in(join, no);
        otherwise();
        self.place(join);
    }

    pub fn when(&self, condition: Value, then: impl FnOnce()) {
        let join = self.block();
        self.jump_unless(condition, join);
        then();
        self.place(join);
    }

    pub fn rarely(&self, condition: Value, then: impl FnOnce()) {
        let (rare, join) = (self.cold_block(), self.block());
        self.branch_and_continue_in(condition, rare, join, rare);
        self.cold(then);
        self.place(join);
    }

    /// Repeats `body`, which is given the block that follows the loop.
    pub fn repeat(&self, body: impl FnOnce(Block)) {
        let (top, done) = (self.block(), self.block());
        self.place(top);
        body(done);
        self.jump_and_continue_in(top, done);
    }

    /// Runs `body` once, and again as long as the condition that it gives holds.
    pub fn repeat_while(&self, body: impl FnOnce() -> Value) {
        let top = self.block();
        self.place(top);
        self.jump_if(body(), top);
    }

    pub fn count_up(&self, end: impl Operand, body: impl FnOnce(Value)) {
        let (index, end) = (self.variable(0), end.value(self));
        self.repeat(|done| {
            self.jump_unless(self.below(index, end), done);
            body(self.word(index));
            self.set(index, self.add(index, 1));
        });
    }

    /// Visits a linked list. The body may unlink or free the node that it is given.
    pub fn walk(&self, first: Value, link: Field, body: impl FnOnce(Value)) {
        let cursor = self.variable(first);
        self.repeat(|done| {
            let node = self.word(cursor);
            self.jump_unless(node, done);
            self.set(cursor, self.load(node, link));
            body(node);
        });
    }

    /// Runs `body` for the one of `cases` that `selector` equals, if any.
    pub fn switch(&self, selector: Value, cases: &[usize], mut body: impl FnMut(usize)) {
        let (mut switch, join) = (Switch::new(), self.block());
        let blocks: Vec<_> = cases.iter().map(|_| self.block()).collect();
        cases.iter().zip(&blocks).for_each(|(&case, &block)| switch.set_entry(case as u128, block));
        if cases.len() <= 4 {
            // A jump table's indirect branch costs more than a few comparisons.
            cases.iter().zip(&blocks).for_each(|(&case, &block)| self.jump_if(self.eq(selector, case), block));
            self.builder().ins().jump(join, &[]);
        } else {
            switch.emit(&mut self.builder(), selector, join);
        }
        for (&case, &block) in cases.iter().zip(&blocks) {
            self.builder().switch_to_block(block);
            self.scoped(|| body(case));
            self.builder().ins().jump(join, &[]);
        }
        self.builder().switch_to_block(join);
    }
}
