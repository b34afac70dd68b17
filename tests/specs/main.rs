//! Specs, quantifiers, invariants and contracts.

mod compiled;
mod invariants;
mod live;
mod refusals;
mod traces;

use harness::{Ended, Folder};

/// A folder in which `fixtures/NAME.c` has been built as `NAME`.
fn built(name: &str) -> Folder {
    let folder = Folder::new();
    folder.build(&format!("specs/{name}"));
    folder
}

/// Checks a property of `fixtures/arrays.c`.
fn check(folder: &Folder, options: &str, property: &str) -> Ended {
    folder.write("case.prop", property).monitor(&format!("{options} --prop case.prop -- ./arrays"))
}

fn replay(folder: &Folder, trace: &str) -> Ended {
    folder.run(&format!("replay --prop case.prop {trace}"))
}
