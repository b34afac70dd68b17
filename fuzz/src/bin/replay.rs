//! Whole replays, in which the processes of a recording begin, fork and end in any order.

#![no_main]

use std::rc::Rc;

use propmon::internals::base::report::Silent;
use propmon::internals::check::replay::{self, ReplayOptions};
use propmon::internals::lang;

const PROPERTY: &str = include_str!("../../../tests/record/fixtures/held.prop");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let properties = lang::parse("held.prop", "held", PROPERTY).unwrap();
    let options = ReplayOptions { memory_limit: 16 << 20, history: None, sink: Rc::new(Silent) };
    if let Ok(report) = replay::replay(properties, bytes, "fuzz", options) {
        for violation in &report.violations {
            violation.render(false);
        }
    }
});
