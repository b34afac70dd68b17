//! The two forms in which an event reaches the steps: as a record that is still text, and as a [`TypedEvent`].

use std::borrow::Cow;

use crate::base::value::Datum;
use crate::check::bind::trace::Column;
use crate::check::trace::{Argument, Header, Record, Scalar};
use crate::check::verdicts::EventLocation;

/// An event that a caller has built in memory from typed values, as opposed to one that is parsed from a trace file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TypedEvent {
    /// The event's name as it would appear in a trace file, such as `queue_push`.
    pub name: String,
    /// Whether it is the return of the function, and not the call.
    pub is_return: bool,
    pub thread: Option<i64>,
    /// When it happened, in nanoseconds up to `i64::MAX`.
    pub time: Option<u64>,
    pub arguments: TypedArguments,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TypedArguments {
    /// The values of the event's parameters, in their order.
    Positional(Vec<TypedArgument>),
    /// The event's values, each under a parameter's name or the source text of an expression such as `q->size`. If a
    /// name occurs twice, the later value is used.
    Named(Vec<(String, TypedArgument)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TypedArgument {
    /// A value of a known type. An undefined one counts as absent.
    Scalar(Datum),
    Array(Vec<i64>),
    /// An argument that is still text, such as the `3` in the label of a model's transition. Its type is inferred from
    /// its spelling, unless the property declares the parameter `: str`. `is_string` says that it was quoted or is not
    /// a JSON literal, so that it can only be a string or an address.
    Word {
        text: String,
        is_string: bool,
    },
}

/// An event to be checked, whether it was parsed from a trace file or built in memory. Code that takes one is generic,
/// so reading a trace pays for no dynamic dispatch.
pub(super) trait Occurrence {
    type Argument<'a>: ArgumentValue<'a>
    where
        Self: 'a;

    /// The number of the event's name, among the names that the properties use.
    fn name_number(&self) -> usize;
    /// The event's position among all events, counted from 1.
    fn index(&self) -> u64;
    /// Whether it is a return. `None` stands for a call and then its return, since CSV cannot tell them apart.
    fn is_return(&self) -> Option<bool>;
    fn thread(&self) -> Option<i64>;
    /// When it happened, in nanoseconds.
    fn time(&self) -> Option<u64>;
    /// If the event is a row of a CSV trace with a header row, that header, whose titles say which column holds which
    /// value.
    fn header(&self) -> Option<&Header>;
    fn origin(&self) -> EventLocation;
    /// Looks up the value that `column` describes: by its name if the event's values have names, and otherwise at
    /// `position`.
    fn argument(&self, column: &Column, position: Option<usize>) -> Option<Self::Argument<'_>>;
}

/// One argument of an event, which a property can read as a scalar, as text or as an array of integers.
pub(super) trait ArgumentValue<'a> {
    /// The argument as an integer, an address, a float or a string, whichever it is. Returns `None` for an array or an
    /// integer too wide for 64 bits, which the caller then treats as a string.
    fn as_scalar(&self) -> Option<Scalar<'a>>;
    /// The argument as a trace has written it. A value that a caller has built has a type, and keeps that.
    fn as_written(&self) -> Option<Argument<'a>> {
        None
    }
    /// The value for a parameter that is declared `: str`.
    fn as_text(&self) -> Cow<'a, [u8]>;
    /// The elements, if the value is an array of integers.
    fn as_integers(&self) -> Option<Vec<i64>>;
}

impl Occurrence for Record<'_> {
    type Argument<'a>
        = Argument<'a>
    where
        Self: 'a;

    fn name_number(&self) -> usize {
        self.event
    }

    fn index(&self) -> u64 {
        self.index
    }

    fn is_return(&self) -> Option<bool> {
        self.after
    }

    fn thread(&self) -> Option<i64> {
        self.thread
    }

    fn time(&self) -> Option<u64> {
        self.time
    }

    fn header(&self) -> Option<&Header> {
        self.header
    }

    fn origin(&self) -> EventLocation {
        EventLocation::TraceLine(self.line)
    }

    #[inline(always)]
    fn argument(&self, column: &Column, position: Option<usize>) -> Option<Argument<'_>> {
        if self.has_names() {
            self.named_argument(&column.name).or_else(|| self.named_argument(column.field.as_ref()?))
        } else {
            self.positional_argument(position?)
        }
    }
}

impl<'a> ArgumentValue<'a> for Argument<'a> {
    #[inline(always)]
    fn as_scalar(&self) -> Option<Scalar<'a>> {
        Some(self.scalar())
    }

    #[inline(always)]
    fn as_written(&self) -> Option<Argument<'a>> {
        Some(*self)
    }

    #[inline(always)]
    fn as_text(&self) -> Cow<'a, [u8]> {
        Cow::Borrowed(self.text)
    }

    fn as_integers(&self) -> Option<Vec<i64>> {
        self.integers()
    }
}

/// An event that was built in memory, with the index of its name among the event names that the properties use, and its
/// position in the sequence of events being checked.
pub(super) struct Numbered<'e> {
    pub event: &'e TypedEvent,
    pub name_number: usize,
    pub index: u64,
}

impl Occurrence for Numbered<'_> {
    type Argument<'a>
        = &'a TypedArgument
    where
        Self: 'a;

    fn name_number(&self) -> usize {
        self.name_number
    }

    fn index(&self) -> u64 {
        self.index
    }

    fn is_return(&self) -> Option<bool> {
        Some(self.event.is_return)
    }

    fn thread(&self) -> Option<i64> {
        self.event.thread
    }

    fn time(&self) -> Option<u64> {
        self.event.time
    }

    fn header(&self) -> Option<&Header> {
        None
    }

    fn origin(&self) -> EventLocation {
        EventLocation::Typed(self.index)
    }

    fn argument(&self, column: &Column, position: Option<usize>) -> Option<&TypedArgument> {
        let argument = match &self.event.arguments {
            TypedArguments::Positional(values) => values.get(position?)?,
            TypedArguments::Named(values) => {
                values.iter().rfind(|(name, _)| *name == column.name).map(|(_, value)| value)?
            }
        };
        match argument {
            TypedArgument::Scalar(Datum::Undefined(..)) => None,
            _ => Some(argument),
        }
    }
}

impl<'a> ArgumentValue<'a> for &'a TypedArgument {
    fn as_scalar(&self) -> Option<Scalar<'a>> {
        match *self {
            TypedArgument::Scalar(Datum::Integer(value)) => {
                let fits = (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(value);
                fits.then_some(Scalar::Integer(*value))
            }
            TypedArgument::Scalar(Datum::Address(address)) => Some(Scalar::Address(*address)),
            TypedArgument::Scalar(Datum::Float(bits)) => Some(Scalar::Float(f64::from_bits(*bits))),
            TypedArgument::Scalar(Datum::Text(bytes)) => Some(Scalar::Text(bytes)),
            TypedArgument::Scalar(Datum::Undefined(..)) | TypedArgument::Array(_) => None,
            TypedArgument::Word { text, is_string } => Some(Argument::new(text.as_bytes(), *is_string).scalar()),
        }
    }

    fn as_text(&self) -> Cow<'a, [u8]> {
        let written = match *self {
            TypedArgument::Scalar(Datum::Text(bytes)) => return Cow::Borrowed(bytes),
            TypedArgument::Word { text, .. } => return Cow::Borrowed(text.as_bytes()),
            TypedArgument::Scalar(Datum::Integer(value)) => value.to_string(),
            TypedArgument::Scalar(Datum::Address(address)) => format!("{address:#x}"),
            TypedArgument::Scalar(Datum::Float(bits)) => format!("{:?}", f64::from_bits(*bits)),
            TypedArgument::Scalar(Datum::Undefined(..)) => String::new(),
            TypedArgument::Array(elements) => format!("{elements:?}"),
        };
        Cow::Owned(written.into_bytes())
    }

    fn as_integers(&self) -> Option<Vec<i64>> {
        match *self {
            TypedArgument::Scalar(_) => None,
            TypedArgument::Array(elements) => Some(elements.clone()),
            TypedArgument::Word { text, is_string } => Argument::new(text.as_bytes(), *is_string).integers(),
        }
    }
}
