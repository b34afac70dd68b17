//! Structured control flow and word arithmetic over Cranelift, so that generated code reads like code.
//!
//! Values are 64-bit words, except the results of comparisons, which are bytes.

mod flow;
mod lower;
mod memory;
mod placeholder;

use std::cell::{Cell, RefCell, RefMut};

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ExternalName, GlobalValueData, InstBuilder, Signature, StackSlotData, StackSlotKind, TrapCode,
    UserExternalName,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;

use crate::engine::layout::field::Field;
use crate::target::arch::register::GENERAL_COUNT;
use crate::target::probe::frame;
pub use cranelift_codegen::ir::{Block, Value, condcodes::IntCC};
pub use cranelift_frontend::Variable;

pub use self::lower::compile;

/// The trap code that marks a load from the target's memory, which may fault. Cranelift reports the offset of each.
const PROGRAM_READ: TrapCode = TrapCode::unwrap_user(1);

/// The target's registers that a generated function reads from the probe's frame, and that the trampoline must
/// therefore save there.
#[derive(Clone, Copy, Default)]
pub struct FrameUse {
    pub registers: u16,
    pub vectors: u16,
    pub thread_pointer: bool,
}

fn signature(parameters: usize) -> Signature {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); parameters];
    signature.returns = vec![AbiParam::new(I64)];
    signature
}

/// Anything that can be an instruction's operand: a [`Value`], a [`Variable`] or an integer constant.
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

/// The builder of one function. Its methods append code, and take `&self` so that calls to them can nest.
pub struct Emit {
    builder: RefCell<FunctionBuilder<'static>>,
    uses: Cell<FrameUse>,
    /// Whether new blocks are cold, which makes Cranelift place them at the end of the function.
    cold: Cell<bool>,
    /// The Cranelift variables declared so far. Those from the index `variables_in_use` on have gone out of scope, and
    /// can be reused: see [`Emit::scoped`].
    variables: RefCell<Vec<Variable>>,
    variables_in_use: Cell<usize>,
}

macro_rules! binary_operations {
    ($($name:ident => $instruction:ident),*) => {$(
        pub fn $name(&self, left: impl Operand, right: impl Operand) -> Value {
            let left = left.value(self);
let right = right.value(self);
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

    /// Emits the constant `value` as a relocation that is patched in after compilation, so that functions which differ
    /// only in such constants are compiled once. Cranelift sees a symbol whose name is the two 32-bit halves of
    /// `value`.
    pub fn relocated(&self, value: u64) -> Value {
        let mut builder = self.builder();
        let name = UserExternalName { namespace: (value >> 32) as u32, index: value as u32 };
        let name = ExternalName::User(builder.func.declare_imported_user_function(name));
        let symbol = GlobalValueData::Symbol { name, offset: 0.into(), colocated: false, tls: false };
        let symbol = builder.create_global_value(symbol);
        builder.ins().symbol_value(I64, symbol)
    }

    pub fn compare(&self, condition: IntCC, left: impl Operand, right: impl Operand) -> Value {
        let left = left.value(self);
        let right = right.value(self);
        self.builder().ins().icmp(condition, left, right)
    }

    /// Widens `condition`, the byte that a comparison gives, to a word that is 0 or 1.
    pub fn flag(&self, condition: Value) -> Value {
        self.builder().ins().uextend(I64, condition)
    }

    pub fn select(&self, condition: Value, then: impl Operand, otherwise: impl Operand) -> Value {
        let then = then.value(self);
        let otherwise = otherwise.value(self);
        self.builder().ins().select(condition, then, otherwise)
    }

    /// The lower and the upper word of a value that [`Emit::join`] has made 128 bits wide.
    pub fn split(&self, wide: Value) -> (Value, Value) {
        self.builder().ins().isplit(wide)
    }

    pub fn leading_zeros(&self, word: Value) -> Value {
        self.builder().ins().clz(word)
    }

    /// The address of the frame in which the probe's trampoline has saved the target's registers. It is in Cranelift's
    /// pinned register, r15.
    pub fn frame(&self) -> Value {
        self.builder().ins().get_pinned_reg(I64)
    }

    pub fn set_frame(&self, frame: Value) {
        self.builder().ins().set_pinned_reg(frame);
    }

    /// Loads the word at `offset` in the probe's frame of saved registers, and records that the trampoline must save
    /// that register.
    pub fn frame_word(&self, offset: i32) -> Value {
        let mut uses = self.uses.get();
        uses.thread_pointer |= offset == frame::THREAD_POINTER;
        for number in 0..GENERAL_COUNT as u8 {
            uses.registers |= u16::from(offset == frame::register(number)) << number;
            uses.vectors |= u16::from(offset == frame::vector(number)) << number;
        }
        self.uses.set(uses);
        self.load(self.frame(), Field::word(offset))
    }

    /// Reserves `words` words in the function's stack frame, and returns their address.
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

    /// Ends the function with a jump to `function`. Neither may have parameters: only then is Cranelift's convention
    /// for tail calls the same as System V's.
    pub fn tail_call(&self, function: u64) {
        let function = self.word(function);
        let next = self.block();
        let mut builder = self.builder();
        builder.func.signature.call_conv = CallConv::Tail;
        let signature = builder.import_signature(Signature { call_conv: CallConv::Tail, ..signature(0) });
        builder.ins().return_call_indirect(signature, function, &[]);
        builder.switch_to_block(next);
    }

    pub fn variable(&self, initial: impl Operand) -> Variable {
        let mut variables = self.variables.borrow_mut();
        let index = self.variables_in_use.get();
        if index == variables.len() {
            variables.push(self.builder().declare_var(I64));
        }
        self.variables_in_use.set(index + 1);
        self.set(variables[index], initial);
        variables[index]
    }

    /// Runs `body`, and then lets later code reuse the variables that it made. Cranelift takes memory for each pair of
    /// a variable and a block, which would otherwise grow with the square of a property's size.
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
}
