//! Written and saved choreographies.

#![no_main]

use propmon::internals::go::choreography::Contract;

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = Contract::parse("fuzz.dot", text);
});
