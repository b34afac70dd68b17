//! Files of suppressions, and the line that is offered for a violation with arbitrary names.

#![no_main]

use propmon::internals::base::report::{StackFrame, Violation, ViolationKind};
use propmon::internals::check::suppressions::{Suppressions, line_for};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut names = text.split('\0').map(str::to_owned);
    let file = names.next().unwrap_or_default();
    let mut violation = Violation::new(names.next().unwrap_or("heap".into()), ViolationKind::State, "freed".into());
    let frame = StackFrame { module: names.next(), file: names.next(), function: names.next(), ..Default::default() };
    violation.backtrace.push(StackFrame { line: Some(1), ..frame });

    match Suppressions::parse("fuzz.supp", &file) {
        Ok(mut suppressions) => _ = suppressions.suppresses(&violation),
        Err(error) => _ = error.to_string(),
    }
    assert!(Suppressions::parse("fuzz.supp", &line_for(&violation)).unwrap().suppresses(&violation));
});
