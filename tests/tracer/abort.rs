//! `--on-violation abort`: only the guilty process ends, and its parent sees the status 66.

use harness::{ENGINES, Folder, VIOLATED};

const LIMIT: &str = "never { withdraw(arg 0 as amount : long) [amount > 100] }";
const LOANS: &str = "slice on book
state shelved accepting { transition { event borrow(arg 0 as book : long) success lent } }
state lent non-accepting { transition { event give_back(arg 0 as book : long) success shelved } }";
const OPTIONS: &str = "--on-violation abort --prop limit.prop --prop loans.prop";

fn with_properties(folder: Folder) -> Folder {
    folder.write("limit.prop", LIMIT).write("loans.prop", LOANS);
    folder
}

/// The output of a shell that runs `./guilty` once with each of the `scenarios`, and prints each status.
#[track_caller]
fn statuses(folder: &Folder, engine: &str, scenarios: &str) -> String {
    let script = format!("for how in {scenarios}; do ./guilty $how; echo $?; done");
    folder.monitor(&format!("--engine {engine} {OPTIONS} -- sh -c '{script}'")).expect(VIOLATED, &[]).output.clone()
}

#[test]
fn each_guilty_process_ends_before_its_call_and_the_others_go_on() {
    let folder = with_properties(Folder::unprivileged());
    folder.build("tracer/guilty");
    for engine in ENGINES {
        let output = statuses(&folder, engine, "plain innocent plain busy busy-thread filtered innocent");
        assert_eq!(output, "66\n0\n66\n66\n66\n66\n0\n", "{engine}");
        // The book that each had borrowed is not held against it.
        assert!(folder.violations().iter().all(|violation| violation["property"] == "limit"), "{engine}");
    }
}

#[test]
fn what_is_pending_at_the_exit_changes_the_status() {
    let folder = with_properties(Folder::unprivileged());
    folder.build("tracer/guilty");
    for engine in ENGINES {
        assert_eq!(statuses(&folder, engine, "pending busy-pending filtered-pending innocent"), "66\n66\n66\n0\n");
    }
    for compiler in ["cc -static", "musl-gcc", "musl-gcc -static"] {
        folder.copy_in("tests/tracer/fixtures/*").shell(&format!("{compiler} -g -O2 -pthread guilty.c -o guilty"));
        assert_eq!(statuses(&folder, "auto", "pending innocent"), "66\n0\n", "{compiler}");
    }
}

#[test]
fn an_exit_whose_status_cannot_be_changed_is_pointed_out() {
    let folder = with_properties(Folder::new());
    let ended = folder.build("tracer/guilty").monitor(&format!("{OPTIONS} -- sh -c './guilty raw; echo $?'"));
    assert_eq!(ended.expect(VIOLATED, &["does not see the status 66"]).output, "3\n");
}

#[test]
fn the_parent_of_a_guilty_vfork_child_goes_on_with_its_instances() {
    let folder = with_properties(Folder::new());
    folder.build("tracer/guilty");
    for engine in ENGINES {
        assert_eq!(statuses(&folder, engine, "vfork busy-vfork"), "child 66\n0\nchild 66\n0\n", "{engine}");
        assert_eq!(folder.report()["properties"][1]["verdict"], "satisfied");
    }
}

#[test]
fn an_attached_process_is_ended_too() {
    let folder = with_properties(Folder::unprivileged());
    folder.build("tracer/guilty");
    for scenario in ["waiting", "waiting-pending", "waiting-filtered", "waiting-filtered-pending"] {
        let mut target = folder.start(&["./guilty", scenario]);
        target.await_output("ready");
        let monitor = folder.attach(&target, &format!("{OPTIONS} --assume-fresh"));
        target.send_line("");
        assert_eq!(target.finish().expect(VIOLATED, &[]).output, "", "{scenario}");
        monitor.finish().expect(VIOLATED, &[]);
    }
}

#[test]
fn a_go_program_is_ended_at_its_call_and_at_its_exit() {
    let source = r#"package main
import "os"
//go:noinline
func borrow() { println("borrowed") }
//go:noinline
func forbidden() { os.Stdout.WriteString("went on\n") }
func main() {
    switch os.Args[1] {
    case "call": forbidden()
    case "return": borrow()
    case "exit": borrow(); os.Exit(3)
    }
}"#;
    let folder = Folder::with(&[
        ("main.go", source),
        ("limit.prop", "never { main.forbidden() }"),
        (
            "loans.prop",
            "state free accepting { transition { event main.borrow() success lent } } state lent non-accepting",
        ),
    ]);
    folder.shell("go build -o guilty main.go");
    assert_eq!(statuses(&folder, "auto", "call return exit innocent"), "66\n66\n66\n0\n");
}

#[test]
fn a_replay_of_an_aborted_process_finds_nothing_pending() {
    let folder = with_properties(Folder::new());
    let script = "./guilty plain; ./guilty innocent";
    folder.build("tracer/guilty").monitor(&format!("{OPTIONS} --record run.jsonl -- sh -c '{script}'"));
    let live = folder.report()["properties"].clone();
    folder.run("replay --prop limit.prop --prop loans.prop --report report.json run.jsonl").has_status(1);
    for index in 0..2 {
        assert_eq!(folder.report()["properties"][index]["verdict"], live[index]["verdict"]);
    }
    assert_eq!(folder.violations().len(), 1);
}

#[test]
fn a_suppressed_violation_ends_nothing() {
    let folder = with_properties(Folder::new());
    folder.build("tracer/guilty").write("limit.supp", "limit:overdraw\n").write("loans.supp", "loans:guilty\n");
    let options = format!("{OPTIONS} --suppressions limit.supp --suppressions loans.supp");
    let ended = folder.monitor(&format!("{options} -- sh -c './guilty thread; ./guilty pending; echo $?'"));
    assert_eq!(ended.has_status(0).output, "went on\n0\n");
    folder.monitor(&format!("{options} --html loans.supp -- true")).expect(125, &["loans.supp is an input"]);
}
