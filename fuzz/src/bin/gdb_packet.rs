//! A debugger's bytes, as far as we parse them before gdbstub does.

#![no_main]

use propmon::internals::live::gdb::packet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut received = bytes.to_vec();
    while let Some(packet) = packet::take(&mut received) {
        _ = packet::parse(&packet);
    }
});
