//! Feeds any bytes to the code that frames and parses a debugger's packets before gdbstub sees them.

#![no_main]

use propmon::internals::live::gdb::packet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut received = bytes.to_vec();
    while let Some(packet) = packet::take(&mut received) {
        let _ = packet::parse(&packet);
    }
});
