//! Programs that restrict themselves, as with a seccomp filter. They are mostly checked without privileges, which would
//! get round many of the restrictions.

use harness::Folder;

/// The output of a scenario of the fixture on its own.
fn alone(folder: &Folder, scenario: &str) -> String {
    let ended = folder.start(&["./hardened", scenario]).finish();
    assert!(ended.status == 0 && ended.output.contains("status 0"), "{ended:?}");
    ended.output
}

#[test]
fn a_hardened_program_and_its_child_are_checked_and_cannot_tell() {
    let folder = Folder::unprivileged();
    folder.build("tracer/hardened");
    for scenario in ["secret", "descriptors", "locked", "orphaned"] {
        let ended = folder.monitor(&format!("--prop heap -- ./hardened {scenario}"));
        assert_eq!(ended.expect(0, &["heap: satisfied"]).output, alone(&folder, scenario), "{scenario}");
    }
}

#[test]
fn a_program_with_no_spare_descriptor_or_with_locked_memory_can_be_attached_to() {
    let folder = Folder::unprivileged();
    folder.build("tracer/hardened");
    for scenario in ["descriptors", "locked"] {
        let mut target = folder.start(&["./hardened", scenario, "wait"]);
        target.await_output("ready");
        let monitor = folder.attach(&target, "--prop heap");
        target.send_line("");
        target.await_output("status 0");
        monitor.finish().expect(0, &["heap: satisfied"]);
    }
}

#[test]
fn a_child_that_cannot_be_checked_has_no_breakpoint_left() {
    let folder = Folder::unprivileged();
    folder.build("tracer/hardened").write("rule.prop", "never { dup(arg 0 as fd : int) [fd < 0] }");
    for (scenario, status, verdict) in [("filtered", 0, "inconclusive"), ("secret-filtered", 125, "is not dumpable")] {
        let ended = folder.monitor(&format!("--engine trap --prop rule.prop -- ./hardened {scenario}"));
        assert_eq!(ended.expect(status, &[verdict]).output, alone(&folder, scenario), "{scenario}");
    }
}

#[test]
fn a_filter_is_not_taken_for_ours_because_we_have_one_too() {
    let folder = Folder::new();
    let mut target = folder.build("tracer/hardened").start(&["./hardened", "filtered", "wait", "briefly"]);
    target.await_output("ready");
    let path = folder.monitor_path();
    let pid = target.pid().to_string();
    let mut monitor = folder.start(&["./hardened", "harmless-filter", path, "--prop", "heap", "--pid", &pid]);
    monitor.await_error("attached");
    target.send_line("");
    monitor.finish().expect(0, &["heap: satisfied"]);
    target.finish().expect(0, &[]);
}

#[test]
fn a_program_under_the_filter_that_we_have_gets_jumps() {
    let folder = Folder::new();
    let path = folder.build("tracer/hardened").monitor_path();
    let words = ["./hardened", "harmless-filter", path, "-v", "--prop", "heap", "--", "./hardened", "descriptors"];
    let ended = folder.start(&words).finish();
    assert!(!ended.expect(0, &["heap: satisfied", ": a jump"]).errors.contains("a breakpoint"), "{ended:?}");
}

#[test]
fn a_program_that_cannot_be_read_is_let_go() {
    let folder = Folder::unprivileged();
    folder.shell("cp /bin/echo unreadable; chmod 111 unreadable");
    let ended = folder.monitor("--prop heap -- sh -c './unreadable hello; exit 3'");
    assert_eq!(ended.expect(3, &["cannot check", "heap: inconclusive"]).output, "hello\n");
}
