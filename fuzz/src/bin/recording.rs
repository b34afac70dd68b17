//! The lines of a recording, and the values in them.

#![no_main]

use propmon::internals::check::trace::recording::{Line, Reader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((_, mut reader)) = Reader::open(bytes) else { return };
    // These are the names that the seeds have, whatever they are.
    let text = String::from_utf8_lossy(bytes);
    let names: std::collections::BTreeSet<_> = text.split('"').collect();
    while let Ok(Some((_, line))) = reader.next_line() {
        if let Line::Event(event) = line {
            for name in &names {
                _ = event.read_values(name, &mut Vec::new());
            }
        }
    }
});
