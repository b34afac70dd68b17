//! The values of C, C++, Rust and Go, as rules read them from programs that real compilers have built.

mod c;
mod cxx;
mod go;
mod operators;
mod rust;

use harness::{Ended, Folder};

/// A folder with the fixture `source`, which `build` has made into `prog`.
fn built(source: &str, build: &str) -> Folder {
    let folder = Folder::new();
    folder.copy_in(&format!("tests/values/fixtures/{source}")).shell(&format!("{build} -o prog {source}"));
    folder
}

fn check(folder: &Folder, options: &str, property: &str) -> Ended {
    folder.write("case.prop", property).monitor(&format!("{options} --prop case.prop -- ./prog"))
}

fn replay(folder: &Folder, trace: &str) -> Ended {
    folder.run(&format!("replay --prop case.prop {trace}"))
}

/// Checks what each expression prints at `event`, which happens once: in a recorded run, and in its replay.
#[track_caller]
fn assert_values(folder: &Folder, event: &str, expected: &[(&str, &str)]) {
    let prints: String = expected.iter().map(|(expression, _)| format!("print(\">\", {expression})\n")).collect();
    let live = check(folder, "--record run.jsonl", &format!("on {event} {{\n{prints}}}"));
    for run in [live, replay(folder, "run.jsonl")] {
        let values = run.expect(0, &[]).errors.lines().filter_map(|line| line.strip_prefix('>')).map(str::trim);
        assert_eq!(Vec::from_iter(expected.iter().map(|&(expression, _)| expression).zip(values)), expected);
    }
}

/// Checks that each expression is undefined at `event` for its reason, and that the program runs on to its end.
#[track_caller]
fn assert_undefined(folder: &Folder, event: &str, expected: &[(&str, &str)]) {
    let property = |(number, (expression, _)): (usize, &(&str, &str))| {
        format!("property p{number} {{ on {event} [{expression}] {{ }} else {{ }} }}\n")
    };
    let properties: String = expected.iter().enumerate().map(property).collect();
    check(folder, "--on-violation continue", &properties).expect(66, &[]);
    let violations = folder.violations();
    for (number, (expression, reason)) in expected.iter().enumerate() {
        let own = violations.iter().find(|violation| violation["property"] == format!("p{number}"));
        let own = own.unwrap_or_else(|| panic!("`{expression}` has a value"));
        assert!(own["kind"] == "undefined" && own.to_string().contains(reason), "`{expression}`: {own}");
    }
}

/// Checks that each property is refused, with all of its messages.
#[track_caller]
fn assert_refused(folder: &Folder, expected: &[(&str, &[&str])]) {
    for (property, messages) in expected {
        check(folder, "", property).expect(125, messages);
    }
}
