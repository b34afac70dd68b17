//! The library, through its public names only.

mod events;
mod example;
mod programs;
mod properties;

use std::env;
use std::path::Path;
use std::process::Command;

use harness::monitor_path;
use propmon::Property;

fn queue() -> Property {
    Property::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/queue.prop")).unwrap()
}

/// The examples need `monitor` on `PATH` and their own working directory, so this test starts itself again with those.
/// That also shows that the library prints nothing.
#[test]
fn the_examples_run_in_silence() {
    if env::var_os("IS_EXAMPLE_RUN").is_some() {
        example::check_events().unwrap();
        example::check_a_program().unwrap();
        // The program's PATH does not decide where `monitor` is found.
        let heap = Property::stock("heap").unwrap();
        propmon::Command::new("/bin/true").property(&heap).env("PATH", "/nowhere").run().unwrap();
        return;
    }
    let path = format!("{}:{}", Path::new(monitor_path()).parent().unwrap().display(), env::var("PATH").unwrap());
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "the_examples_run_in_silence", "--nocapture"])
        .envs([("IS_EXAMPLE_RUN", "1"), ("PATH", &path)])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

/// Rustdoc cannot run the example of `Command`, as it does not know where `monitor` is built.
#[test]
fn the_documentation_shows_the_examples_that_run() {
    let unindented = |text: &str| String::from_iter(text.lines().map(|line| format!("{}\n", line.trim_start())));
    let examples = unindented(include_str!("example.rs"));
    let page = include_str!("../../docs/library.md");
    let blocks = Vec::from_iter(page.split("```rust\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    assert_eq!(blocks.len(), 2);
    for block in &blocks {
        assert!(examples.contains(&unindented(block)), "{block}");
    }
    assert!(include_str!("../../src/api/command.rs").replace("/// ", "").contains(blocks[0]));
}
