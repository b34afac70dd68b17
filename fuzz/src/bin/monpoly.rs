//! MonPoly's logs.

#![no_main]

use propmon::internals::check::trace::{self, Format, Notation, Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let notation = Notation { format: Some(Format::MonPoly), ..Notation::default() };
    let request = Request { name: "fuzz", notation, needs_time: true, ..Request::default() };
    _ = trace::read(
        bytes,
        &request,
        |name| (name.len() % 2 == 0).then_some(0),
        |record| {
            for argument in (0..8).filter_map(|position| record.positional_argument(position)) {
                _ = (argument.scalar(), argument.number());
            }
            Ok(())
        },
    );
});
