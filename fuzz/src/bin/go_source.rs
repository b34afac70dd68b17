//! Go source, through the whole analysis.

#![no_main]

libfuzzer_sys::fuzz_target!(|main: &[u8]| {
    propmon_fuzz::analyse_go(b"module fuzz\ngo 1.22\n", main);
});
