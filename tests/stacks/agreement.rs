//! The stacks that steps take in the target equal those that the tracer unwinds from the same place.

use harness::{ENGINES, Folder, VIOLATED};
use serde_json::Value;

use crate::{functions, moves};

/// The number of frames that the runs here keep.
const DEPTH: usize = 64;

/// The module and the offset of each call in `frames`. Inlined calls share theirs with the function that holds them.
fn calls(frames: &Value) -> Vec<(&Value, &Value)> {
    frames.as_array().unwrap().iter().map(|frame| (&frame["module"], &frame["offset"])).collect()
}

/// Runs `command` with as many `properties` that fail at calls of `function`, each for its share of the first argument.
/// Asserts that the stack of each violating move is the backtrace without the function itself, and returns the
/// violations.
fn compare(folder: &Folder, function: &str, properties: usize, options: &str, command: &str) -> Vec<Value> {
    let property = |share| {
        format!(
            "property p{share} {{ contract {function}(arg 0 as n : u64) {{ requires n % {properties} != {share} }} }}\n"
        )
    };
    folder.write("all.prop", (0..properties).map(property).collect::<String>());
    let arguments = format!("--prop all.prop --stack-depth {DEPTH} --on-violation continue {options} -- {command}");
    folder.monitor(&arguments).has_status(VIOLATED);
    let violations = folder.violations();
    for violation in &violations {
        let mut taken = calls(&moves(violation).last().unwrap()["stack"]);
        let mut unwound = calls(&violation["backtrace"]);
        let event = unwound[0];
        unwound.retain(|&call| call != event);
        let is_cut = taken.len() >= DEPTH;
        if is_cut {
            unwound.truncate(taken.len());
        }
        taken.retain(|&call| call != event);
        assert_eq!(taken, unwound, "{violation:#}");
    }
    violations
}

#[test]
fn in_a_compiler_that_has_no_frame_pointers() {
    let folder = Folder::new();
    folder.copy_in("tests/stacks/fixtures/frames.c");
    let violations = compare(&folder, "malloc", 23, "", "gcc -O2 -S frames.c");
    assert!(violations.len() > 1500, "{}", violations.len());
}

#[test]
fn through_signals_threads_and_realigned_frames() {
    for flags in ["-O0", "-O2", "-O2 -fno-omit-frame-pointer", "-O2 -static", "-O2 -fno-asynchronous-unwind-tables"] {
        let folder = Folder::new();
        folder.compile("tests/stacks/fixtures/frames.c", "frames", flags);
        for engine in ENGINES {
            let violations = compare(&folder, "mark", 1, &format!("--engine {engine}"), "./frames");
            let stacks = Vec::from_iter(violations.iter().map(|it| functions(&moves(it).last().unwrap()["stack"])));
            for wanted in [
                &["realigned", "sized", "main"][..],
                &["on_signal", "interrupted", "main"],
                &["on_signal", "on_own_stack", "main"],
                &["on_signal", "faulting", "main"],
                &["sized", "in_thread"],
                &["in_coroutine"],
            ] {
                let has_all = |stack: &Vec<&str>| {
                    let mut frames = stack.iter();
                    wanted.iter().all(|name| frames.any(|frame| frame == name))
                };
                assert!(stacks.iter().any(has_all), "{flags} {engine}: no {wanted:?} in {stacks:?}");
            }
        }
    }
}

#[test]
fn through_musl_and_other_code_without_unwind_tables() {
    for flags in
        ["-O2", "-O2 -static", "-O0 -fno-asynchronous-unwind-tables", "-Os -static -fno-asynchronous-unwind-tables"]
    {
        let folder = Folder::new();
        folder
            .copy_in("tests/stacks/fixtures/callbacks.c")
            .shell(&format!("musl-gcc {flags} callbacks.c -o callbacks"));
        for engine in ENGINES {
            let violations = compare(&folder, "mark", 1, &format!("--engine {engine}"), "./callbacks");
            let own = ["compare", "sort", "on_signal", "interrupted", "write_out", "print", "in_thread", "main"];
            let own_frames = |violation| {
                let mut stack = functions(&moves(violation).last().unwrap()["stack"]);
                stack.retain(|name| own.contains(name));
                stack.join(" ")
            };
            let mut stacks = Vec::from_iter(violations.iter().map(own_frames));
            stacks.dedup();
            let wanted =
                ["compare sort main", "on_signal interrupted main", "write_out print main", "compare sort in_thread"];
            assert_eq!(stacks, wanted, "{flags} {engine}");
        }
    }
}

#[test]
fn stale_return_addresses_do_not_confirm_a_prediction() {
    let folder = Folder::new();
    folder.build("stacks/stale");
    let violations = compare(&folder, "mark", 1, "", "./stale");
    assert_eq!(Vec::from_iter(violations.iter().map(|it| it["count"].as_u64().unwrap())), [3, 3]);
}

#[test]
fn in_go_where_stacks_move() {
    let folder = Folder::new();
    folder.copy_in("tests/stacks/fixtures/grow.go").shell("go build -o grow grow.go");
    let violations = compare(&folder, "\"main.mark\"", 1, "", "./grow");
    let stacks = Vec::from_iter(violations.iter().map(|it| functions(&moves(it).last().unwrap()["stack"])));
    assert!(stacks.iter().any(|stack| stack.contains(&"main.descend") && stack.contains(&"main.worker")), "{stacks:?}");
    assert!(stacks.iter().any(|stack| stack.contains(&"runtime.gopanic")), "{stacks:?}");
}

#[test]
fn a_corrupt_stack_ends_the_walk_and_does_no_harm() {
    let folder = Folder::new();
    folder.compile("tests/stacks/fixtures/corrupt.c", "corrupt", "-O0").write("tickets.prop", crate::TICKETS);
    for engine in ENGINES {
        let arguments =
            format!("--engine {engine} --prop tickets.prop --stack-depth 9 --on-violation continue -- ./corrupt");
        folder.monitor(&arguments).has_status(VIOLATED).shows(&["unharmed"]);
        let violations = folder.violations();
        assert_eq!(violations.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 8);
        for violation in &violations {
            assert_eq!(functions(&moves(violation)[0]["stack"])[0], "smash");
        }
    }
}
