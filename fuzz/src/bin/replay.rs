//! Whole replays, in which the processes of a recording begin, fork and end in any order.

#![no_main]

const PROPERTY: &str = include_str!("../../../tests/record/fixtures/held.prop");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| propmon_fuzz::replay("held", PROPERTY, None, bytes));
