//! Automata in the `.aut` format, and the values in their labels.

#![no_main]

use propmon::internals::analysis::verify::label;
use propmon::internals::automata::{Budget, aut};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The small buffer cuts lines, which the reader then has to join.
    let input = std::io::BufReader::with_capacity(32, bytes);
    if let Ok((_, labels)) = aut::read("fuzz.aut", input, Budget::new(16 << 20)) {
        for text in &labels {
            _ = (label::name(text), label::values(text).count());
        }
    }
});
