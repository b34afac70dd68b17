//! How a value of the property language is kept in memory.

use crate::engine::bound::View;

/// A value is a word and a tag. An integer's tag is the rest of its sign, so that it spans -2^63 to 2^64 - 1.
pub mod tag {
    use crate::base::source::Span;

    pub const NEGATIVE: i64 = -1;
    pub const INTEGER: i64 = 0;
    pub const ADDRESS: i64 = 1;
    pub const FLOAT: i64 = 2;
    pub const TEXT: i64 = 3;
    /// This tag and the later ones say why there is no value.
    pub const UNEVALUATED: i64 = 4;
    /// The word is the address.
    pub const UNREADABLE: i64 = 5;
    pub const OVERFLOW: i64 = 6;
    pub const DIVISION_BY_ZERO: i64 = 7;
    /// The word is the index.
    pub const OUT_OF_RANGE: i64 = 8;
    pub const NOT_A_NUMBER: i64 = 9;
    pub const NOT_AN_INTEGER: i64 = 10;
    pub const TEXT_TOO_LONG: i64 = 11;
    /// The word is a span of the property's text: its start, and its end in the upper half.
    pub const MISSING: i64 = 12;
    /// The word is the address.
    pub const UNWRITABLE: i64 = 13;
    pub const DOES_NOT_FIT: i64 = 14;
    pub const EMPTY_RANGE: i64 = 15;
    /// The word is the length.
    pub const BAD_LENGTH: i64 = 16;
    /// The word is the limit.
    pub const TOO_MANY_VALUES: i64 = 17;

    /// A failure's tag is its lowest byte. Above that can be the span of the term that is undefined.
    pub const FAILURE_MASK: i64 = 0xFF;
    const SPAN_BITS: u32 = 27;

    pub fn of_term(span: Span) -> i64 {
        ((span.start | span.end << SPAN_BITS) << 8) as i64
    }

    pub fn without_term(failure: i64) -> (i64, Option<Span>) {
        let term = failure as usize >> 8;
        let span = Span { start: term & ((1 << SPAN_BITS) - 1), end: term >> SPAN_BITS };
        (failure & FAILURE_MASK, (term != 0).then_some(span))
    }
}

impl View {
    /// What tells generated code the type of a whole word that is seen this way.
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
