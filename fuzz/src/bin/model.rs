//! Fuzzes the loading of model files, and the rendering of the errors in them.

#![no_main]

use propmon::internals::base::diagnostic::Diagnostic;
use propmon::internals::lang;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = propmon_fuzz::scratch();
    let path = folder.path().join("fuzz.model");
    std::fs::write(&path, bytes).unwrap();
    if let Err(error) = lang::load_model(&path)
        && let Some(diagnostic) = error.downcast_ref::<Diagnostic>()
    {
        diagnostic.render(false);
    }
});
