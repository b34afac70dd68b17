//! `--pid`: attaching to a running process, and leaving it as it was.

use std::fs;

use harness::observe::{code_of, is_untraced};
use harness::properties::{COUNTING, STATELESS};
use harness::{ENGINES, Folder, Running, lacks_root, until};
use nix::sys::signal::Signal;
use propmon::internals::target::process::{Memory, SyscallRestarter, proc};

/// Writes the two properties, starts a fixture with the command line `words`, and waits until it is ready.
fn ready(folder: &Folder, words: &[&str]) -> Running {
    folder.write("rule.prop", STATELESS).write("count.prop", COUNTING);
    let mut target = folder.start(words);
    target.await_output("ready");
    target
}

/// Sends the fixture a command, and waits until the fixture has carried it out.
fn command(target: &mut Running, line: &str) {
    target.send_line(line);
    target.await_output("done");
}

#[test]
fn an_attach_that_is_refused_halfway_lets_the_other_threads_go() {
    use nix::sys::{ptrace, wait};
    let folder = Folder::new();
    let target = ready(folder.build("tracer/busy"), &["./busy"]);
    // The first thread after the leader keeps raising a signal, so it soon stops.
    let taken = proc::threads(target.pid()).unwrap()[1];
    ptrace::seize(taken, ptrace::Options::empty()).unwrap();
    wait::waitpid(taken, Some(wait::WaitPidFlag::__WALL)).unwrap();
    // The program also sends its threads an ignored signal, which cuts a wait short only because this test traces them.
    SyscallRestarter::default().repair(taken, &Memory::open(taken).unwrap()).unwrap();
    let ended = folder.monitor(&format!("--prop rule.prop --pid {}", target.pid()));
    // Before any assertion: a process cannot be reaped while one of its threads is ours.
    ptrace::detach(taken, None).unwrap();
    ended.expect(125, &["one tracer"]);
    assert!(is_untraced(target.pid()));
    target.finish().expect(0, &[]);
}

#[test]
fn an_attach_that_runs_out_of_address_space_leaves_no_mapping_behind() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let pid = target.pid();
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let maps = read("maps");
    let pages: u64 = read("statm").split(' ').next().unwrap().parse().unwrap();
    // The limit rises until the attach succeeds, so that each of its mappings is once the first to fail.
    let mut refusals = 0;
    loop {
        folder.shell(&format!("prlimit --pid {pid} --as={}:", pages * 4096 + refusals * (256 << 10)));
        let ended = folder.monitor(&format!("--prop rule.prop --duration 0.002 --pid {pid}"));
        assert_eq!(read("maps"), maps, "after {refusals} refusals: {ended:?}");
        if ended.status == 0 {
            break;
        }
        ended.has_status(125);
        refusals += 1;
    }
    assert!(refusals > 1);
    command(&mut target, "count 10");
    target.finish().expect(0, &[]);
}

#[test]
fn a_thread_that_is_being_started_during_the_attach_is_traced_too() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/relay"), &["./relay"]);
    for _ in 0..100 {
        folder
            .monitor(&format!("--engine trap --prop rule.prop --duration 0.002 --pid {}", target.pid()))
            .expect(0, &[]);
        target.send_line("");
        target.await_output("ready");
    }
    target.finish().expect(0, &[]);
}

#[test]
fn a_fork_that_is_under_way_during_the_attach_gets_a_whole_copy() {
    let folder = Folder::new();
    let target = ready(folder.build("tracer/forker"), &["./forker"]);
    for _ in 0..100 {
        let ended = folder.monitor(&format!("--prop rule.prop --duration 0.01 --pid {}", target.pid()));
        assert!(!ended.has_status(0).errors.contains("forked without"), "{ended:?}");
    }
    target.finish().expect(0, &[]);
}

#[test]
fn a_parent_whose_vfork_child_is_running_is_not_taken_for_that_child() {
    let folder = Folder::new();
    let target = ready(folder.build("tracer/vforker"), &["./vforker"]);
    for _ in 0..100 {
        folder.monitor(&format!("--prop rule.prop --duration 0.002 --pid {}", target.pid())).expect(0, &[]);
    }
    target.finish().expect(0, &[]);
}

#[test]
fn an_attach_does_not_wait_for_a_leader_that_is_halfway_through_its_exit() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/slow_exit"), &["./slow_exit"]);
    let monitor = folder.attach(&target, "--prop rule.prop");
    command(&mut target, "");
    monitor.signal(Signal::SIGINT);
    monitor.finish().expect(0, &[]);
    assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 2));
    command(&mut target, "");
    target.finish().expect(0, &[]);
}

#[test]
fn a_duration_ends_the_attach_and_no_event_is_inconclusive() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    folder
        .monitor(&format!("--prop rule.prop --duration 0.05 --pid {}", target.pid()))
        .expect(0, &["attached", "inconclusive"]);
    assert!(is_untraced(target.pid()));
    command(&mut target, "tally -1");
}

#[test]
fn a_violation_detaches_from_an_attached_process() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let original = code_of(target.pid());
    for engine in ENGINES {
        let monitor = folder.attach(&target, &format!("--engine {engine} --prop rule.prop"));
        command(&mut target, "tally -1");
        monitor.finish().expect(66, &["n >= 0", "main at "]);
        assert!(code_of(target.pid()) == original);
    }
}

#[test]
fn an_unseen_past_excuses_a_violation_unless_objects_are_assumed_fresh() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let monitor = folder.attach(&target, "--prop count.prop");
    command(&mut target, "tally 5\n");
    monitor.finish().expect(0, &["unseen past", "count: inconclusive"]);

    let mut target = ready(&folder, &["./obedient"]);
    let monitor = folder.attach(&target, "--prop count.prop --assume-fresh");
    command(&mut target, "tally 5");
    monitor.finish().expect(66, &["count: violated"]);
}

fn check_to_the_end(folder: &Folder, mut target: Running) {
    let monitor = folder.attach(&target, "--prop rule.prop");
    target.send_line("count 10\nexit 4");
    monitor.finish().expect(4, &["rule: satisfied (20 events)"]);
}

#[test]
fn a_deleted_binary_needs_no_privileges() {
    let folder = Folder::unprivileged();
    let target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    fs::remove_file(folder.path("obedient")).unwrap();
    check_to_the_end(&folder, target);
}

#[test]
fn a_binary_is_found_in_another_mount_namespace() {
    if lacks_root("a_binary_is_found_in_another_mount_namespace") {
        return;
    }
    let folder = Folder::new();
    folder.build("tracer/obedient").shell("mkdir hidden; cp /bin/true hidden/obedient");
    let script = "mount -t tmpfs none hidden; cp obedient hidden; exec hidden/obedient";
    check_to_the_end(&folder, ready(&folder, &["unshare", "--mount", "sh", "-ec", script]));
}

#[test]
fn a_stopped_process_stays_stopped() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let is_stopped = |pid| proc::status(pid).unwrap().state == 'T';
    target.signal(Signal::SIGSTOP);
    until("the stop", || is_stopped(target.pid()));
    target.send_line("count 1");
    let monitor = folder.attach(&target, "--prop rule.prop");
    monitor.signal(Signal::SIGINT);
    monitor.finish().expect(0, &["(0 events)"]);
    until("the stop after the detach", || is_stopped(target.pid()));
    target.signal(Signal::SIGCONT);
    target.await_output("done");
}

#[test]
fn a_seccomp_filter_is_never_tripped_without_privileges() {
    let folder = Folder::unprivileged();
    let rules = "
        property names { state s { transition { event create(name: str) { return name == \"an object\" } success s } } }
        property loops { state s { transition { event drain(left) success s } } }
        property stores { state s { transition { event write level(old, new) success s } } }";
    let mut target = ready(folder.build("tracer/obedient").write("more.prop", rules), &["./obedient"]);
    command(&mut target, "harden");
    let original = code_of(target.pid());
    let monitor = folder.attach(&target, "-v --prop rule.prop --prop more.prop");
    for line in ["count 10", "threads 50", "create 3", "drain 5"] {
        command(&mut target, line);
    }
    target.send_line("fork");
    assert_eq!(target.await_output("child"), "child 0");
    target.send_line("tally -1");
    let counts = [
        "rule: violated (321 events)",
        "names: inconclusive (3 events)",
        "loops: inconclusive (1 event)",
        "stores: inconclusive (6 events)",
    ];
    monitor.finish().expect(66, &counts).expect(66, &["cannot follow a fork (it has a seccomp filter)", "main at "]);
    assert!(code_of(target.pid()) == original);
    target.finish().expect(0, &[]);
}

#[test]
fn a_refused_attach_names_the_cause() {
    let folder = Folder::new();
    let target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let arguments = format!("--prop heap --pid {}", target.pid());
    if !lacks_root("the refusal of another user's process") {
        Folder::unprivileged().monitor(&arguments).expect(125, &["user"]);
    }
    let _first = folder.attach(&target, "--prop rule.prop");
    folder.monitor(&arguments).expect(125, &["one tracer"]);
    folder.monitor(&format!("--prop heap --pid {}", i32::MAX)).expect(125, &["no such process"]);
}

#[test]
fn an_object_whose_end_was_seen_has_no_unseen_past() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let monitor = folder.attach(&target, "--prop heap");
    target.send_line("free 2");
    monitor.finish().expect(66, &["invalid_free", "free(block);"]);
}

#[test]
fn a_write_that_waits_at_the_detach_keeps_its_count_and_does_not_hold_monitor_up() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/writer"), &["./writer"]);
    let monitor = folder.attach(&target, "--prop rule.prop");
    monitor.signal(Signal::SIGINT);
    monitor.finish().expect(0, &[]);
    target.send_line("");
    assert_eq!(target.finish().output, "wrote 1048576\nread 1048576\n");
}

#[test]
fn an_attach_with_a_duration_reports_and_goes_on() {
    let folder = Folder::new();
    let mut target = ready(folder.build("tracer/obedient"), &["./obedient"]);
    let monitor = folder.attach(&target, "--prop rule.prop --duration 1000");
    command(&mut target, "tally -1");
    command(&mut target, "count 1");
    assert!(!is_untraced(target.pid()));
    monitor.signal(Signal::SIGINT);
    monitor.finish().expect(66, &["n >= 0"]);
}

#[test]
fn a_detach_restores_code_that_is_writable_for_now_and_keeps_the_programs_own_patch() {
    let folder = Folder::new();
    folder.build("tracer/self_patching").write("any.prop", "never { tally(arg 0 as n : long) [n < 0] }");
    for (scenario, result, says) in [("unprotect", "8\n", "attach"), ("patch", "42\n", "replaced code")] {
        let mut target = ready(&folder, &["./self_patching", scenario]);
        let monitor = folder.attach(&target, "--prop any.prop");
        command(&mut target, "");
        monitor.signal(Signal::SIGINT);
        monitor.finish().expect(0, &[says]);
        target.send_line("");
        assert_eq!(target.finish().expect(0, &[]).output, result);
    }
}
