//! The language's operators, in generated code. Integers are exact from -2^63 to 2^64 - 1, and undefined beyond.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};

use crate::base::interval::Interval;
use crate::engine::codegen::emit::{Block, Emit, IntCC, Operand, Value, Variable};
use crate::engine::codegen::runtime::text::Texts;
use crate::engine::layout::kinds::Kinds;
use crate::engine::layout::value::tag;
use crate::lang::ir::BinaryOp;
use crate::target::symbols::Operator;

/// A dynamically typed value in generated code: a 64-bit payload (`word`) and a type tag, with what is known at compile
/// time of its type and range.
#[derive(Clone, Copy)]
pub struct Tagged {
    pub word: Value,
    pub tag: Value,
    pub kinds: Kinds,
    /// The range of the value, if it is an integer.
    pub interval: Interval,
}

impl Tagged {
    pub fn new(e: &Emit, word: impl Operand, tag: impl Operand, kinds: Kinds) -> Tagged {
        Tagged { word: e.word(word), tag: e.word(tag), kinds, interval: Interval::INTEGERS }
    }

    pub fn unsigned(e: &Emit, word: impl Operand) -> Tagged {
        Tagged::within(e, word, Interval::UNSIGNED)
    }

    pub fn signed(e: &Emit, word: Value) -> Tagged {
        Tagged::within(e, word, Interval::SIGNED)
    }

    /// An integer that is known to lie in `interval`, which must fit either a signed or an unsigned word.
    pub fn within(e: &Emit, word: impl Operand, interval: Interval) -> Tagged {
        let tag = if interval.low < 0 { e.sar(word, 63) } else { e.word(tag::INTEGER) };
        Tagged { interval, ..Tagged::new(e, word, tag, Kinds::INTEGER) }
    }

    /// The sign of an integer: all ones if it is negative, and else zero.
    pub fn sign(self, e: &Emit) -> Value {
        e.sar(self.tag, 63)
    }

    pub fn magnitude(self, e: &Emit) -> Value {
        e.sub(e.xor(self.word, self.sign(e)), self.sign(e))
    }

    /// An integer, extended to 128 bits.
    pub fn wide(self, e: &Emit) -> Value {
        e.join(self.word, self.sign(e))
    }
}

/// A pair of Cranelift variables that holds a dynamically typed value, as a payload and a type tag, across branches and
/// loops.
#[derive(Clone, Copy)]
pub struct TaggedVariable {
    pub word: Variable,
    pub tag: Variable,
}

impl TaggedVariable {
    /// Declares Cranelift variables for a dynamically typed value's payload and type tag. The tag starts as "not
    /// computed yet".
    pub fn unevaluated(e: &Emit) -> TaggedVariable {
        TaggedVariable { word: e.variable(0), tag: e.variable(tag::UNEVALUATED) }
    }

    pub fn set(self, e: &Emit, word: impl Operand, tag: impl Operand) {
        e.set(self.word, word);
        e.set(self.tag, tag);
    }

    /// Reads the payload and the type tag from the two variables. `kinds` is the set of types that the caller knows the
    /// value can have.
    pub fn get(self, e: &Emit, kinds: Kinds) -> Tagged {
        Tagged::new(e, self.word, self.tag, kinds)
    }
}

/// The error exit of an expression in generated code. If evaluation fails, control goes to `block`, with the error code
/// in `failure` and its operand, such as an unreadable address, in `detail`.
#[derive(Clone, Copy)]
pub struct Escape {
    pub block: Block,
    pub failure: Variable,
    pub detail: Variable,
    /// The source span of the subexpression being evaluated, encoded by [`tag::of_term`], or zero. If evaluation fails,
    /// it is ORed into the error code unless that has a span already, so that a report quotes the innermost
    /// subexpression that failed.
    pub term: i64,
}

impl Escape {
    pub fn new(e: &Emit) -> Escape {
        Escape { block: e.cold_block(), failure: e.variable(0), detail: e.variable(0), term: 0 }
    }

    pub fn take(self, e: &Emit, failure: impl Operand, detail: impl Operand) {
        e.set(self.failure, failure);
        if self.term != 0 {
            e.set(self.failure, e.or(failure, e.select(e.above(failure, tag::FAILURE_MASK), 0, self.term)));
        }
        e.set(self.detail, detail);
        e.jump(self.block);
    }

    pub fn take_if(self, e: &Emit, condition: Value, failure: impl Operand, detail: impl Operand) {
        e.rarely(condition, || self.take(e, failure, detail));
    }

    /// Emits `handler` as the cold code at this error exit, like a `catch` block. Both the handler and the normal path
    /// continue with the code that is emitted next.
    pub fn handle(self, e: &Emit, handler: impl FnOnce()) {
        let resume = e.block();
        e.jump(resume);
        e.place(self.block);
        e.cold(handler);
        e.place(resume);
    }
}

/// Generates code for the property language's operators. If one fails, as on overflow or division by zero, the code
/// jumps to the error exit `escape`.
pub struct Arithmetic<'a> {
    pub e: &'a Emit,
    pub texts: &'a Texts,
    pub escape: Escape,
}

impl Arithmetic<'_> {
    /// Applies `operator`, which may be any but `and` and `or`.
    pub fn binary(&self, operator: BinaryOp, left: Tagged, right: Tagged) -> Tagged {
        let e = self.e;
        let kinds = Kinds::of_binary(operator, left.kinds, right.kinds);
        if left.kinds | right.kinds == Kinds::INTEGER {
            return self.binary_of_known_kinds(operator, left, right);
        }
        let word = e.variable(0);
        let tag = e.variable(0);
        self.by_kind(left, |left| {
            self.by_kind(right, |right| {
                let result = self.binary_of_known_kinds(operator, left, right);
                e.set(word, result.word);
                e.set(tag, result.tag);
            });
        });
        Tagged::new(e, word, tag, kinds)
    }

    /// A condition that holds if `value` is not zero.
    pub fn truth(&self, value: Tagged) -> Value {
        if value.kinds == Kinds::INTEGER {
            return self.e.ne(value.word, 0);
        }
        self.escape.take_if(self.e, self.e.eq(value.tag, tag::TEXT), tag::NOT_A_NUMBER, 0);
        self.e.ne(self.binary(BinaryOp::NotEqual, value, Tagged::unsigned(self.e, 0)).word, 0)
    }

    /// The 64-bit payload of `value`, after a run-time check that it is an integer or an address. Any other type jumps
    /// to the error exit.
    pub fn integer(&self, value: Tagged) -> Value {
        if value.kinds != Kinds::INTEGER {
            self.escape.take_if(self.e, self.e.less(tag::ADDRESS, value.tag), tag::NOT_AN_INTEGER, 0);
        }
        value.word
    }

    /// Dispatches on the run-time type tag of `value`. `body` is emitted once for each type that `value` can have:
    /// string, float or integer.
    fn by_kind(&self, value: Tagged, body: impl Fn(Tagged)) {
        let e = self.e;
        let done = e.block();
        let all = [(Kinds::TEXT, tag::TEXT), (Kinds::FLOAT, tag::FLOAT), (Kinds::INTEGER, tag::INTEGER)];
        let mut possible = all.into_iter().filter(|(kind, _)| value.kinds.has(*kind)).peekable();
        while let Some((kinds, tag)) = possible.next() {
            let next = e.block();
            if possible.peek().is_some() {
                e.jump_unless(e.eq(value.tag, tag), next);
            }
            body(Tagged { kinds, ..value });
            e.jump(done);
            e.place(next);
        }
        e.place(done);
    }

    fn binary_of_known_kinds(&self, operator: BinaryOp, left: Tagged, right: Tagged) -> Tagged {
        let e = self.e;
        let comparison = comparison(operator);
        match (left.kinds, right.kinds, comparison) {
            (Kinds::TEXT, Kinds::TEXT, _) if operator.is_text_search() => {
                Tagged::within(e, self.texts.search(e, operator, left.word, right.word), Interval::TRUTH)
            }
            _ if operator.is_text_search() => self.undefined(tag::NOT_A_STRING),
            (Kinds::INTEGER, Kinds::INTEGER, Some((condition, _))) => {
                let are_within = |words| left.interval.is_within(words) && right.interval.is_within(words);
                let holds = match (are_within(Interval::SIGNED), are_within(Interval::UNSIGNED)) {
                    (true, _) => e.compare(condition, left.word, right.word),
                    (_, true) => e.compare(condition.unsigned(), left.word, right.word),
                    _ => e.compare(condition, left.wide(e), right.wide(e)),
                };
                Tagged::within(e, e.flag(holds), Interval::TRUTH)
            }
            (Kinds::INTEGER, Kinds::INTEGER, None) => {
                match unchecked_interval(operator, left.interval, right.interval) {
                    Some(interval) => Tagged::within(e, self.unchecked(operator, left.word, right.word), interval),
                    None => self.integers(operator, left, right),
                }
            }
            (Kinds::TEXT, Kinds::TEXT, Some((condition, _))) => {
                Tagged::unsigned(e, e.flag(e.compare(condition, self.texts.compare(e, left.word, right.word), 0)))
            }
            (Kinds::TEXT, ..) | (_, Kinds::TEXT, _) => match operator {
                BinaryOp::Equal => Tagged::unsigned(e, 0),
                BinaryOp::NotEqual => Tagged::unsigned(e, 1),
                _ => self.undefined(tag::NOT_A_NUMBER),
            },
            (.., Some((_, condition))) => {
                let left = self.double(left);
                let right = self.double(right);
                let holds = e.builder().ins().fcmp(condition, left, right);
                Tagged::unsigned(e, e.flag(holds))
            }
            _ => self.floats(operator, self.double(left), self.double(right)),
        }
    }

    fn undefined(&self, failure: i64) -> Tagged {
        self.escape.take(self.e, failure, 0);
        Tagged::unsigned(self.e, 0)
    }

    fn unchecked(&self, operator: BinaryOp, left: Value, right: Value) -> Value {
        let e = self.e;
        match operator {
            BinaryOp::Add => e.add(left, right),
            BinaryOp::Subtract => e.sub(left, right),
            BinaryOp::Multiply => e.mul(left, right),
            BinaryOp::Divide => e.signed_div(left, right),
            BinaryOp::Remainder => e.signed_rem(left, right),
            BinaryOp::BitAnd => e.and(left, right),
            BinaryOp::BitOr => e.or(left, right),
            _ => e.xor(left, right),
        }
    }

    /// Applies an arithmetic `operator` to two integers, with checks for overflow and for a zero divisor.
    fn integers(&self, operator: BinaryOp, left: Tagged, right: Tagged) -> Tagged {
        let e = self.e;
        let opposite = || e.xor(left.sign(e), right.sign(e));
        let divisor = || {
            self.escape.take_if(e, e.eq(right.word, 0), tag::DIVISION_BY_ZERO, 0);
            right.magnitude(e)
        };
        let wide = match operator {
            BinaryOp::Add => e.add(left.wide(e), right.wide(e)),
            BinaryOp::Subtract => e.sub(left.wide(e), right.wide(e)),
            BinaryOp::BitAnd => e.and(left.wide(e), right.wide(e)),
            BinaryOp::BitOr => e.or(left.wide(e), right.wide(e)),
            BinaryOp::BitXor => e.xor(left.wide(e), right.wide(e)),
            BinaryOp::Multiply => return self.product(left.magnitude(e), right.magnitude(e), opposite()),
            BinaryOp::Divide => return self.with_sign(e.div(left.magnitude(e), divisor()), opposite()),
            BinaryOp::Remainder => return self.with_sign(e.rem(left.magnitude(e), divisor()), left.sign(e)),
            BinaryOp::ShiftLeft => {
                let vanishes = e.and(e.above(right.word, 63), e.ne(left.word, 0));
                self.escape.take_if(e, e.or(e.less(right.tag, 0), vanishes), tag::OVERFLOW, 0);
                return self.product(left.magnitude(e), e.shl(1, right.word), left.sign(e));
            }
            _ => {
                self.escape.take_if(e, e.less(right.tag, 0), tag::OVERFLOW, 0);
                e.sar(left.wide(e), e.min(right.word, 64))
            }
        };
        self.narrow(wide)
    }

    /// Narrows the 128-bit integer `wide` to an integer of the property language. Outside -2^63 to 2^64 - 1, evaluation
    /// fails with an overflow.
    pub fn narrow(&self, wide: Value) -> Tagged {
        let e = self.e;
        let (word, sign) = e.split(wide);
        // The 128-bit value fits if its upper word is zero, or if that is all ones and the lower word is negative too.
        e.rarely(sign, || {
            self.escape.take_if(e, e.ne(sign, e.sar(word, 63)), tag::OVERFLOW, 0);
        });
        Tagged::new(e, word, sign, Kinds::INTEGER)
    }

    fn product(&self, left: Value, right: Value, sign: Value) -> Tagged {
        self.escape.take_if(self.e, self.e.mul_high(left, right), tag::OVERFLOW, 0);
        self.with_sign(self.e.mul(left, right), sign)
    }

    /// The integer with this `magnitude`, negated if `sign` is all ones. It is an overflow if that is below -2^63.
    pub fn with_sign(&self, magnitude: Value, sign: Value) -> Tagged {
        let e = self.e;
        let sign = e.select(magnitude, sign, 0);
        self.escape.take_if(e, e.above(e.and(magnitude, sign), 1u64 << 63), tag::OVERFLOW, 0);
        Tagged::new(e, e.sub(e.xor(magnitude, sign), sign), sign, Kinds::INTEGER)
    }

    fn double(&self, value: Tagged) -> Value {
        if value.kinds == Kinds::FLOAT {
            return self.e.builder().ins().bitcast(F64, MemFlagsData::new(), value.word);
        }
        let negative = self.e.less(value.tag, 0);
        let mut builder = self.e.builder();
        let signed = builder.ins().fcvt_from_sint(F64, value.word);
        let unsigned = builder.ins().fcvt_from_uint(F64, value.word);
        builder.ins().select(negative, signed, unsigned)
    }

    fn floats(&self, operator: BinaryOp, left: Value, right: Value) -> Tagged {
        let e = self.e;
        let result = match operator {
            BinaryOp::Add => e.builder().ins().fadd(left, right),
            BinaryOp::Subtract => e.builder().ins().fsub(left, right),
            BinaryOp::Multiply => e.builder().ins().fmul(left, right),
            BinaryOp::Divide => {
                self.escape.take_if(e, e.eq(e.shl(from_double(e, right).word, 1), 0), tag::DIVISION_BY_ZERO, 0);
                e.builder().ins().fdiv(left, right)
            }
            _ => return self.undefined(tag::NOT_AN_INTEGER),
        };
        from_double(e, result)
    }

    /// Applies `operator` to two machine words, with the wrapping arithmetic of addresses and DWARF expressions.
    pub fn words(&self, operator: Operator, left: Value, right: Value) -> Value {
        let e = self.e;
        let shifted = |value| e.select(e.above(right, 63), 0, value);
        match operator {
            Operator::Add => e.add(left, right),
            Operator::Subtract => e.sub(left, right),
            Operator::Multiply => e.mul(left, right),
            Operator::SignedDivide => {
                self.integers(BinaryOp::Divide, Tagged::signed(e, left), Tagged::signed(e, right)).word
            }
            Operator::UnsignedRemainder => {
                self.integers(BinaryOp::Remainder, Tagged::unsigned(e, left), Tagged::unsigned(e, right)).word
            }
            Operator::And => e.and(left, right),
            Operator::Or => e.or(left, right),
            Operator::Xor => e.xor(left, right),
            Operator::ShiftLeft => shifted(e.shl(left, right)),
            Operator::ShiftRight => shifted(e.shr(left, right)),
            Operator::ShiftRightSigned => e.sar(left, e.min(right, 63)),
            Operator::Equal => e.flag(e.eq(left, right)),
            Operator::Less => e.flag(e.less(left, right)),
        }
    }
}

/// Normalises `value` for use as a hash key. A float that is a whole number becomes that integer, so that 2.0 and 2
/// make the same key.
pub fn as_key(e: &Emit, value: Tagged) -> Tagged {
    if !value.kinds.has(Kinds::FLOAT) {
        return value;
    }
    let (whole, is_exact) = {
        let mut builder = e.builder();
        let double = builder.ins().bitcast(F64, MemFlagsData::new(), value.word);
        let whole = builder.ins().fcvt_to_sint_sat(I64, double);
        let back = builder.ins().fcvt_from_sint(F64, whole);
        (whole, builder.ins().fcmp(FloatCC::Equal, double, back))
    };
    let is_whole = e.and(e.eq(value.tag, tag::FLOAT), e.and(is_exact, e.ne(whole, i64::MAX)));
    let word = e.select(is_whole, whole, value.word);
    let tag = e.select(is_whole, e.sar(whole, 63), value.tag);
    Tagged::new(e, word, tag, value.kinds | Kinds::INTEGER)
}

/// The value of the single-precision float in the low half of `word`.
pub fn from_float(e: &Emit, word: Value) -> Tagged {
    let double = {
        let mut builder = e.builder();
        let bits = builder.ins().ireduce(I32, word);
        let single = builder.ins().bitcast(F32, MemFlagsData::new(), bits);
        builder.ins().fpromote(F64, single)
    };
    from_double(e, double)
}

fn from_double(e: &Emit, double: Value) -> Tagged {
    let word = e.builder().ins().bitcast(I64, MemFlagsData::new(), double);
    Tagged::new(e, word, tag::FLOAT, Kinds::FLOAT)
}

fn comparison(operator: BinaryOp) -> Option<(IntCC, FloatCC)> {
    Some(match operator {
        BinaryOp::Equal => (IntCC::Equal, FloatCC::Equal),
        BinaryOp::NotEqual => (IntCC::NotEqual, FloatCC::NotEqual),
        BinaryOp::Less => (IntCC::SignedLessThan, FloatCC::LessThan),
        BinaryOp::LessOrEqual => (IntCC::SignedLessThanOrEqual, FloatCC::LessThanOrEqual),
        BinaryOp::Greater => (IntCC::SignedGreaterThan, FloatCC::GreaterThan),
        BinaryOp::GreaterOrEqual => (IntCC::SignedGreaterThanOrEqual, FloatCC::GreaterThanOrEqual),
        _ => return None,
    })
}

/// Range analysis: the interval in which `left operator right` lies, if the plain signed 64-bit instruction is exact
/// for all operands in these intervals. The operation then needs no check for overflow or for a zero divisor.
fn unchecked_interval(operator: BinaryOp, left: Interval, right: Interval) -> Option<Interval> {
    let are_signed = left.is_within(Interval::SIGNED) && right.is_within(Interval::SIGNED);
    // A load from the target that has faulted leaves garbage in its register, whatever range was inferred for it. So
    // only a constant divisor is sure not to be zero.
    let is_safe_division = are_signed && right.low > 0 && right.low == right.high;
    let result = match operator {
        BinaryOp::Add => left.plus(right),
        BinaryOp::Subtract => left.minus(right),
        BinaryOp::Multiply => left.times(right),
        BinaryOp::Divide if is_safe_division => left.quotient(right),
        BinaryOp::Remainder if is_safe_division => Interval::remainders_by(right),
        BinaryOp::BitAnd if right.low >= 0 => Interval::SIGNED.bit_and(right),
        BinaryOp::BitAnd | BinaryOp::BitOr | BinaryOp::BitXor if are_signed => Interval::SIGNED,
        _ => return None,
    };
    result.fits_word().then_some(result)
}
