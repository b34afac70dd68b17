//! Whole replays of strace's logs, with a property that reads every kind of value.

#![no_main]

use propmon::internals::check::trace::Format;

const PROPERTY: &str = include_str!("../../../tests/record/fixtures/descriptors.prop");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| propmon_fuzz::replay("descriptors", PROPERTY, Some(Format::Strace), bytes));
