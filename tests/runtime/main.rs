//! Runs `monitor` on whole programs, under both engines. Each folder in `cases` is a test, and `case.rs` says what it
//! holds.

mod case;

use std::fs;

use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let mut names: Vec<String> =
        fs::read_dir(case::CASES).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    let trials = names.into_iter().map(|name| {
        let lacks_toolchain = !case::has_toolchains(&name);
        Trial::test(name.clone(), move || case::check(&name).map_err(Failed::from)).with_ignored_flag(lacks_toolchain)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
