//! The options of `replay` that say how a trace is written.

use clap::{Args, ValueEnum};

use crate::check::trace::{Format, Notation, TimeUnit};

#[derive(Args)]
pub struct TraceNotation {
    /// The format of the trace [default: a recording, jsonl or csv, by its first line]
    #[arg(long)]
    format: Option<FormatName>,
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
enum FormatName {
    Csv,
    #[value(alias = "json")]
    Jsonl,
    Strace,
    Monpoly,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

impl From<TraceNotation> for Notation {
    fn from(TraceNotation { format, event_field, time_field, time_unit }: TraceNotation) -> Self {
        let time_unit = match time_unit {
            Unit::S => TimeUnit::Seconds,
            Unit::Ms => TimeUnit::Milliseconds,
            Unit::Us => TimeUnit::Microseconds,
            Unit::Ns => TimeUnit::Nanoseconds,
        };
        let format = format.map(|format| match format {
            FormatName::Csv => Format::Csv,
            FormatName::Jsonl => Format::JsonLines,
            FormatName::Strace => Format::Strace,
            FormatName::Monpoly => Format::MonPoly,
        });
        Notation { format, event_field, time_field, time_unit }
    }
}
