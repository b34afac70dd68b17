//! Reads a value of a trace as the number or the string that a property takes it for, with or without quotes.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::check::bind::trace::Reading;
use crate::check::trace::{Argument, Scalar};

/// Whether the first integer in a class of values was in quotes. `None` until there has been one.
type FirstSpelling = Rc<Cell<Option<bool>>>;

/// A [`Reading`], with what the trace has decided so far.
pub(super) enum Spelling {
    AsWritten,
    Number,
    Text,
    LikeFirst(FirstSpelling),
}

/// The classes of values that are read like their first, by their names. Several events can share one.
#[derive(Default)]
pub(super) struct Spellings(FxHashMap<String, FirstSpelling>);

impl Spellings {
    pub fn of(&mut self, reading: &Reading) -> Spelling {
        match reading {
            Reading::AsWritten => Spelling::AsWritten,
            Reading::Number => Spelling::Number,
            Reading::Text => Spelling::Text,
            Reading::LikeFirst(class) => Spelling::LikeFirst(self.0.entry(class.clone()).or_default().clone()),
        }
    }
}

impl Spelling {
    /// Whether a value that looks like `scalar` is just that, as most are.
    #[inline(always)]
    pub fn keeps(&self, scalar: &Scalar) -> bool {
        match (self, scalar) {
            (Spelling::AsWritten, _) | (Spelling::Number, Scalar::Integer(_) | Scalar::Float(_)) => true,
            (Spelling::LikeFirst(first), Scalar::Integer(_)) => first.get() == Some(false),
            (_, Scalar::Address(_)) => true,
            _ => false,
        }
    }

    /// The value of `argument`, which looks like `scalar`.
    pub fn convert<'a>(&self, argument: Argument<'a>, scalar: Scalar<'a>) -> Result<Scalar<'a>> {
        let text = Scalar::Text(argument.text);
        Ok(match (self, scalar) {
            (Spelling::Number, Scalar::Text(_)) => argument.number()?.unwrap_or(scalar),
            (Spelling::Text, Scalar::Integer(_) | Scalar::Float(_)) => text,
            (Spelling::LikeFirst(first), _) if let Some(integer) = argument.canonical_integer() => {
                let is_quoted = first.get().unwrap_or(matches!(scalar, Scalar::Text(_)));
                first.set(Some(is_quoted));
                if is_quoted { text } else { Scalar::Integer(integer) }
            }
            _ => scalar,
        })
    }
}
