//! Model files, and the messages about them.

#![no_main]

use propmon::internals::base::diagnostic::Diagnostic;
use propmon::internals::lang;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = propmon_fuzz::scratch();
    let path = folder.path().join("fuzz.model");
    std::fs::write(&path, bytes).unwrap();
    if let Err(error) = lang::load_model(&path) {
        _ = error.downcast_ref::<Diagnostic>().map(|diagnostic| diagnostic.render(false));
    }
});
