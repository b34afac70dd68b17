//! The saved local views of a Go program. The input is their files, with a NUL after each.

#![no_main]

use propmon::internals::automata::dot::Document;
use propmon::internals::go::choreography::{Views, find_deadlock};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |file| Some(("fuzz.view.dot".to_owned(), Document::parse("fuzz.view.dot", file).ok()?));
    let files: Vec<_> = text.split('\0').filter_map(parse).collect();
    if let Ok(views) = Views::read(&files) {
        _ = find_deadlock(&views, 200);
    }
});
