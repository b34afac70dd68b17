//! Whole replays, in which the processes of a recording begin, fork and end in any order.

#![no_main]

use std::rc::Rc;

use propmon::internals::base::report::{Sink, Violation};
use propmon::internals::check::replay::{self, ReplayOptions};
use propmon::internals::lang;

const PROPERTY: &str = include_str!("../../../tests/record/fixtures/held.prop");

/// Words each violation as the terminal would, and drops the text.
struct Renderer;

impl Sink for Renderer {
    fn violation(&self, violation: &Violation) {
        violation.render(false);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let properties = lang::parse("held.prop", "held", PROPERTY).unwrap();
    let options = ReplayOptions { memory_limit: 16 << 20, history: None, sink: Rc::new(Renderer) };
    _ = replay::replay(properties, bytes, "fuzz", Default::default(), options);
});
