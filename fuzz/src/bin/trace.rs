//! Traces in CSV and in JSON Lines.

#![no_main]

use propmon::internals::check::trace::{self, Notation, Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parameters = ["queue".to_owned(), "value".to_owned()];
    let wanted = |name: &str| name.contains('_').then_some(0);
    let notation = Notation { event_field: (bytes.len() % 2 == 1).then(|| "msg".to_owned()), ..Notation::default() };
    let request = Request { name: "fuzz", notation, events: &parameters, parameters: &parameters, needs_time: true };
    _ = trace::read(bytes, &request, wanted, |record| {
        let arguments = (0..8).map(|position| record.positional_argument(position));
        for argument in arguments.chain([record.named_argument("queue")]).flatten() {
            _ = (argument.scalar(), argument.integers(), argument.number());
        }
        if let Some(header) = record.header {
            header.position("queue", &["value"])?;
        }
        Ok(())
    });
});
