//! A program is checked against the files that it was really built from.

use harness::Folder;

use crate::{OLDEST_RELEASE, go_commands};

const MAIN: &str = "package main\nfunc main() {\nc := make(chan int, 3)\nprepare(c)\nc <- 1\n}\n";
const SENDS: &str = "func prepare(c chan int) {\nc <- 0\nc <- 0\n}\n";
const SILENT: &str = "func prepare(c chan int) {}\n";

/// A module whose `prepare` sends if the constraint holds, and else leaves no trace in the binary.
fn module(constraint: &str) -> Folder {
    let folder = Folder::new();
    folder.write("go.mod", "module m\n").write("main.go", MAIN);
    folder.write("yes.go", format!("//go:build {constraint}\n\npackage main\n{SENDS}"));
    folder.write("no.go", format!("//go:build !({constraint})\n\npackage main\n{SILENT}"));
    folder
}

/// Builds the module with `command`, and asserts that the program follows its source with this number of `sends`. The
/// search for leaks at exit counts as an event too.
#[track_caller]
fn assert_follows(folder: &Folder, command: &str, sends: u64) {
    let ended = folder.shell(command).monitor("--source . -- ./prog");
    assert_eq!(folder.verdict_and_events(), ("satisfied".into(), sends + 1), "{command}: {ended:?}");
}

#[test]
fn tags_come_from_the_build_information() {
    for go in go_commands(OLDEST_RELEASE) {
        for (constraint, variables, flags, sends) in [
            ("prod && fast", "", "-tags prod,fast", 3),
            ("!prod", "", "-tags prod -trimpath -ldflags='-s -w'", 1),
            ("prod", "", "", 1),
            ("cgo", "CGO_ENABLED=0", "", 1),
            ("go1.99", "", "", 1),
            ("go1.19", "", "", 3),
            // The toolchain's default experiments are not noted, and show only in which files have left code.
            ("goexperiment.regabiargs", "", "", 3),
        ] {
            assert_follows(&module(constraint), &format!("{variables} {go} build {flags} -o prog ."), sends);
        }
    }
}

#[test]
fn the_level_of_the_instruction_set_is_a_tag_since_go_1_20() {
    for go in go_commands(OLDEST_RELEASE) {
        let folder = module("go1.20 && amd64.v1 && amd64.v2 && !amd64.v3 || !go1.20 && !amd64.v1");
        assert_follows(&folder, &format!("GOAMD64=v2 {go} build -o prog ."), 3);
    }
}

#[test]
fn where_the_binary_does_not_tell_the_views_are_not_used() {
    for go in go_commands(OLDEST_RELEASE) {
        let folder = module("!goexperiment.regabiargs");
        let ended = folder.shell(&format!("{go} build -o prog .")).monitor("-- ./prog");
        ended.expect(0, &["does not say whether it was built with goexperiment.regabiargs"]);
    }
}

#[test]
fn a_list_of_files_leaves_out_the_others_of_its_folder() {
    for go in go_commands(OLDEST_RELEASE) {
        let folder = module("ignore");
        folder.write("other.go", "package main\nfunc main() {\nc := make(chan int)\nclose(c)\n}\n");
        assert_follows(&folder, &format!("{go} build -o prog main.go yes.go"), 3);
    }
}
