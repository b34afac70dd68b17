//! Traces in CSV and in JSON Lines.

#![no_main]

use propmon::internals::check::trace;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parameters = ["queue".to_owned(), "value".to_owned()];
    let wanted = |name: &str| name.contains('_').then_some(0);
    _ = trace::read(bytes, "fuzz", wanted, &parameters, |record| {
        let arguments = (0..8).map(|position| record.positional_argument(position));
        for argument in arguments.chain([record.named_argument("queue")]).flatten() {
            _ = (argument.scalar(), argument.integers());
        }
        if let Some(header) = record.header {
            header.position("queue", &["value"])?;
        }
        Ok(())
    });
});
