//! Whole replays, in which the processes of a recording begin, fork and end in any order.

#![no_main]

use propmon::internals::check::replay;
use propmon::internals::lang;

const PROPERTY: &str = include_str!("../../../tests/record/fixtures/held.prop");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let properties = lang::parse("held.prop", "held", PROPERTY).unwrap();
    _ = replay::replay(properties, bytes, "fuzz", 16 << 20, None);
});
