//! Automata in DOT.

#![no_main]

use propmon::internals::automata::dot::Document;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let automaton = Document::parse("fuzz.dot", text).and_then(|document| {
        _ = document.unreachable_edge();
        document.to_lts(|label| Ok(Some(label.to_owned())))
    });
    if let Err(diagnostic) = automaton {
        _ = diagnostic.render(false);
    }
});
