//! Specs, quantifiers, invariants and contracts.

mod compiled;
mod invariants;
mod live;
mod refusals;
#[path = "../support/workshop.rs"]
mod support;
mod traces;

use support::{Ended, Workshop};

/// A folder in which `fixtures/NAME.c` has been built as `NAME`.
fn workshop(name: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.shell(&format!(
        "gcc -g -O2 -pthread '{}/tests/specs/fixtures/{name}.c' -o {name}",
        env!("CARGO_MANIFEST_DIR")
    ));
    workshop
}

/// Checks a property of `fixtures/arrays.c`.
fn check(workshop: &Workshop, options: &str, property: &str) -> Ended {
    workshop.write("case.prop", property).monitor(&format!("{options} --prop case.prop -- ./arrays"))
}

fn replay(workshop: &Workshop, trace: &str) -> Ended {
    workshop.subcommand(&format!("replay --prop case.prop {trace}"))
}
