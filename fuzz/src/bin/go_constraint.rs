//! The build constraints at the top of a Go file.

#![no_main]

libfuzzer_sys::fuzz_target!(|comments: &[u8]| {
    propmon_fuzz::analyse_go(b"module fuzz\n", &[comments, b"\n\npackage main\nfunc main() {}\n"].concat());
});
