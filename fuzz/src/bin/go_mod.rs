//! `go.mod`.

#![no_main]

libfuzzer_sys::fuzz_target!(|go_mod: &[u8]| {
    propmon_fuzz::analyse_go(go_mod, b"package main\nimport \"fuzz/other\"\nfunc main() {}\n");
});
