//! How a value of the property language is kept in memory.

use crate::engine::bound::View;

/// A value is a word and a *tag*, which gives the word's type or says why there is no value. An integer's tag is its
/// sign extension, 0 or -1, so integers span -2^63 to 2^64 - 1.
pub mod tag {
    use crate::base::source::Span;

    pub const NEGATIVE: i64 = -1;
    pub const INTEGER: i64 = 0;
    pub const ADDRESS: i64 = 1;
    pub const FLOAT: i64 = 2;
    pub const TEXT: i64 = 3;
    /// The tag of a value that was never computed. This and all higher tags are error codes, called *failures*, which
    /// say why there is no value.
    pub const UNEVALUATED: i64 = 4;
    /// The error code for a failed read of the target's memory. The payload is the address.
    pub const UNREADABLE: i64 = 5;
    pub const OVERFLOW: i64 = 6;
    pub const DIVISION_BY_ZERO: i64 = 7;
    /// The error code for an index that is out of bounds. The payload is the index.
    pub const OUT_OF_RANGE: i64 = 8;
    pub const NOT_A_NUMBER: i64 = 9;
    pub const NOT_AN_INTEGER: i64 = 10;
    pub const TEXT_TOO_LONG: i64 = 11;
    /// The error code for a value that the property names but that the target does not have. The payload is the name's
    /// span in the property file, as `end << 32 | start`.
    pub const MISSING: i64 = 12;
    /// The error code for a failed write to the target's memory. The payload is the address.
    pub const UNWRITABLE: i64 = 13;
    pub const DOES_NOT_FIT: i64 = 14;
    pub const EMPTY_RANGE: i64 = 15;
    /// The error code for an array length that is out of range. The payload is the length.
    pub const BAD_LENGTH: i64 = 16;
    /// The error code for a quantifier that would exceed the limit on iterations. The payload is that limit.
    pub const TOO_MANY_VALUES: i64 = 17;
    pub const NOT_A_STRING: i64 = 18;
    /// The error code for a search of the stack that could not tell. The payload is the last frame's address.
    pub const OPAQUE_STACK: i64 = 19;
    /// No value has these three codes. They are for the findings of an `acyclic` property: a cycle, whose detail is the
    /// edge that closed it, and the two limits that can end its check.
    pub const CYCLE: i64 = 32;
    pub const TOO_MANY_HOLDS: i64 = 33;
    pub const TOO_MANY_CYCLES: i64 = 34;
    pub const BAD_TAG: i64 = 20;
    pub const OTHER_VARIANT: i64 = 21;
    /// The error code for the value of an empty optional.
    pub const ABSENT: i64 = 22;

    /// Extracts the error code from the tag of a value that failed to evaluate. The bits above may hold the source span
    /// of the subexpression that failed:
    ///
    /// ```text
    ///  61       35 34         8 7        0
    /// | span end  | span start | failure  |
    /// ```
    pub const FAILURE_MASK: i64 = 0xFF;
    const SPAN_BITS: u32 = 27;

    /// Encodes `span`, the source location of a subexpression, as bits to OR into an error code, so that a report can
    /// quote what failed.
    pub fn of_term(span: Span) -> i64 {
        ((span.start | span.end << SPAN_BITS) << 8) as i64
    }

    /// Splits the tag `failure` into the bare error code, and the source span of the subexpression that failed, if the
    /// tag has one.
    pub fn without_term(failure: i64) -> (i64, Option<Span>) {
        let term = failure as usize >> 8;
        let span = Span { start: term & ((1 << SPAN_BITS) - 1), end: term >> SPAN_BITS };
        (failure & FAILURE_MASK, (term != 0).then_some(span))
    }
}

impl View {
    /// The run-time type tag for `word` when all its 64 bits are read as this type. It depends on `word` because
    /// negative integers have a tag of their own.
    pub fn tag(self, word: u64) -> u64 {
        let tag = match self {
            View::Integer { signed: true, .. } if word.cast_signed() < 0 => tag::NEGATIVE,
            View::Integer { .. } | View::Tagged(_) => tag::INTEGER,
            View::Address => tag::ADDRESS,
            View::Float | View::Double => tag::FLOAT,
            View::Text => tag::TEXT,
        };
        tag.cast_unsigned()
    }
}
