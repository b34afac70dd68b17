//! The events that a caller gives to a [`Checker`](super::Checker).

use std::time::Duration;

use crate::base::value::{Datum, Value};
use crate::check::replay::{TypedArgument, TypedArguments, TypedEvent};

/// One thing that has happened, with the values that properties may read.
///
/// A value goes by the name of the property's parameter: for `event push(queue, item)`, by `queue` and `item`, and for
/// `ret as ok`, by `ok`. An expression that a live run would read from the program, such as `queue->size`, goes by its
/// text. If a property needs a value that the event lacks, its verdict is `unchecked`.
///
/// ```
/// use propmon::{Event, Value};
///
/// let call = Event::call("push").with("queue", Value::Address(0x4052a0)).with("item", 3).on_thread(7);
/// let its_return = Event::after("push").with("queue", Value::Address(0x4052a0)).with("ok", true);
/// let sorted = Event::after("sort").with_array("xs", [1, 2, 3]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event(pub(super) TypedEvent);

impl Event {
    /// A call of the function `name`. The other kinds of event have names such as `write x` and `line file.c:42`.
    pub fn call(name: impl Into<String>) -> Event {
        let arguments = TypedArguments::Named(Vec::new());
        Event(TypedEvent { name: name.into(), is_return: false, thread: None, time: None, arguments })
    }

    /// The return from the function `name`, which a property waits for with `after event`.
    pub fn after(name: impl Into<String>) -> Event {
        Event(TypedEvent { is_return: true, ..Event::call(name).0 })
    }

    /// Gives `name` a value, in place of any earlier one. [`Value::Unknown`] leaves it without one.
    #[must_use]
    pub fn with(self, name: impl Into<String>, value: impl Into<Value>) -> Event {
        let datum = match value.into() {
            Value::Integer(integer) => Datum::Integer(integer),
            Value::Address(address) => Datum::Address(address),
            Value::Float(float) => Datum::Float(float.to_bits()),
            Value::Text(text) => Datum::Text(text.into_bytes()),
            Value::Unknown => Datum::MISSING,
        };
        self.with_argument(name.into(), TypedArgument::Scalar(datum))
    }

    /// Gives `name` an array of integers, which a property can pass as a sequence to a `spec`, one of its pure
    /// functions. If `name` is a parameter of the event, the array is also kept as a string such as `[1, 2]`, to
    /// identify an instance and to show in a violation's history. That string must fit in 64 KiB.
    #[must_use]
    pub fn with_array(self, name: impl Into<String>, elements: impl IntoIterator<Item = i64>) -> Event {
        self.with_argument(name.into(), TypedArgument::Array(elements.into_iter().collect()))
    }

    /// Sets the id of the thread on which the event happened. A property reads it as `thread`, and a violation that the
    /// event causes names it.
    #[must_use]
    pub fn on_thread(mut self, thread: i32) -> Event {
        self.0.thread = Some(thread.into());
        self
    }

    /// Sets the `time` at which the event happened, counted from any fixed moment. A property reads it as `now()`, and
    /// one that uses `now()` or `timeout` needs it. The duration of a call goes by the name `elapsed()`, in
    /// nanoseconds.
    #[must_use]
    pub fn at(mut self, time: Duration) -> Event {
        self.0.time = Some(nanoseconds(time));
        self
    }

    fn with_argument(mut self, name: String, argument: TypedArgument) -> Event {
        if let TypedArguments::Named(arguments) = &mut self.0.arguments {
            arguments.push((name, argument));
        }
        self
    }
}

/// A `time` as the engine counts it. One that is more than 292 years from the start is taken for that.
pub(super) fn nanoseconds(time: Duration) -> u64 {
    i64::try_from(time.as_nanos()).unwrap_or(i64::MAX).cast_unsigned()
}

macro_rules! integer_values {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value {
            fn from(integer: $integer) -> Value {
                Value::Integer(integer as i128)
            }
        }
    )*};
}

integer_values!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl From<f64> for Value {
    fn from(float: f64) -> Value {
        Value::Float(float)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text)
    }
}
