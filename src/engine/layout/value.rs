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
    /// The first of the *failures*: the tags that say why there is no value. This one marks a value that was never
    /// computed.
    pub const UNEVALUATED: i64 = 4;
    /// A read of the target's memory failed. The value's word is the address.
    pub const UNREADABLE: i64 = 5;
    pub const OVERFLOW: i64 = 6;
    pub const DIVISION_BY_ZERO: i64 = 7;
    /// An index is out of range. The value's word is the index.
    pub const OUT_OF_RANGE: i64 = 8;
    pub const NOT_A_NUMBER: i64 = 9;
    pub const NOT_AN_INTEGER: i64 = 10;
    pub const TEXT_TOO_LONG: i64 = 11;
    /// The target does not have a value that the property names. The value's word is the span of that name: `end << 32
    /// | start`.
    pub const MISSING: i64 = 12;
    /// A write to the target's memory failed. The value's word is the address.
    pub const UNWRITABLE: i64 = 13;
    pub const DOES_NOT_FIT: i64 = 14;
    pub const EMPTY_RANGE: i64 = 15;
    /// The length of a sequence is out of range. The value's word is the length.
    pub const BAD_LENGTH: i64 = 16;
    /// A quantifier would visit too many values. The value's word is the limit.
    pub const TOO_MANY_VALUES: i64 = 17;

    /// The bits of a failure's tag that say which failure it is. The bits above may hold the span of the undefined
    /// term:
    ///
    /// ```text
    ///  61       35 34         8 7        0
    /// | span end  | span start | failure  |
    /// ```
    pub const FAILURE_MASK: i64 = 0xFF;
    const SPAN_BITS: u32 = 27;

    /// The bits that add `span` to the tag of a failure.
    pub fn of_term(span: Span) -> i64 {
        ((span.start | span.end << SPAN_BITS) << 8) as i64
    }

    /// Splits the tag `failure` into the failure itself, and the span of the undefined term if it has one.
    pub fn without_term(failure: i64) -> (i64, Option<Span>) {
        let term = failure as usize >> 8;
        let span = Span { start: term & ((1 << SPAN_BITS) - 1), end: term >> SPAN_BITS };
        (failure & FAILURE_MASK, (term != 0).then_some(span))
    }
}

impl View {
    /// The tag of the value that results when all 64 bits of `word` are interpreted by this view.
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
