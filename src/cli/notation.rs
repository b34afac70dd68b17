//! The options of `replay` that say how a trace is written.

use clap::{Args, ValueEnum};

use crate::check::trace::{Notation, TimeUnit};

#[derive(Args)]
pub struct TraceNotation {
    /// The JSON member or CSV column that names the event [default: event]
    #[arg(long, value_name = "NAME")]
    event_field: Option<String>,
    /// The JSON member or CSV column that holds the time [default: time or timestamp]
    #[arg(long, value_name = "NAME")]
    time_field: Option<String>,
    /// What a time counts, if it is a number
    #[arg(long, value_name = "UNIT", default_value = "s")]
    time_unit: Unit,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl From<TraceNotation> for Notation {
    fn from(TraceNotation { event_field, time_field, time_unit }: TraceNotation) -> Self {
        let time_unit = match time_unit {
            Unit::S => TimeUnit::Seconds,
            Unit::Ms => TimeUnit::Milliseconds,
            Unit::Us => TimeUnit::Microseconds,
            Unit::Ns => TimeUnit::Nanoseconds,
        };
        Notation { event_field, time_field, time_unit }
    }
}
