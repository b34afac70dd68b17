//! Fuzzes the parsing, lowering and binding of property files, and the rendering of the errors in them.

#![no_main]

use propmon::internals::check::bind;
use propmon::internals::engine::EventOrigin;
use propmon::internals::lang;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = lang::parse_specs("fuzz.prop", text);
    match lang::parse("fuzz.prop", "fuzz", text) {
        Ok(properties) => {
            for property in properties {
                _ = bind::automaton(property, EventOrigin::Trace, None);
            }
        }
        Err(diagnostic) => {
            diagnostic.render(false);
        }
    }
});
