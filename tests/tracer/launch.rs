//! A program that `monitor` starts keeps its streams, signals, limits and children.

use harness::properties::COUNTING;
use harness::{ENGINES, Folder, NOBODY, lacks_root};
use nix::sys::signal::Signal;
use propmon::internals::target::process::Pid;
use propmon::internals::target::process::thread::kill;

fn obedient(folder: Folder) -> Folder {
    folder.build("tracer/obedient").write("count.prop", COUNTING);
    folder
}

#[test]
fn the_program_keeps_its_input_output_and_status() {
    let folder = obedient(Folder::new());
    let mut run = folder.start_monitor("--prop count.prop -- ./obedient");
    run.send_line("count 5\nexit 9");
    assert_eq!(run.finish().expect(9, &["count: satisfied (5 events)"]).output, "ready\ndone\n");
}

#[test]
fn an_installed_program_runs_unchanged_under_a_property_on_malloc_and_free() {
    let folder = Folder::new();
    let rule = "slice on p
        state new { transition { after event malloc(ret as p) success live } }
        state live { transition { event free(arg 0 as p) success gone } }
        state gone final";
    folder.write("blocks.prop", rule).write("lines", "pear\napple\nfig\n");
    for engine in ENGINES {
        let ended = folder.monitor(&format!("--engine {engine} --prop blocks.prop -- sort lines"));
        assert_eq!(ended.expect(0, &["blocks: satisfied"]).output, "apple\nfig\npear\n");
        assert!(folder.events() > 0);
    }
}

#[test]
fn properties_are_independent_and_continue_reports_each_violation() {
    let folder = obedient(Folder::new());
    folder.write("any.prop", "state s { transition { event tally(n) success { print(\"saw %d\" % n) } s } }");
    let mut run = folder.start_monitor("--on-violation continue --prop count.prop --prop any.prop -- ./obedient");
    // After a violation the instance is silent until an event starts it anew.
    run.send_line("count 2\ntally 7\ntally 8\ntally 0\ntally 5");
    let ended = run.finish();
    ended.expect(66, &["count: violated (5 events, 2 violations)", "any: satisfied (6 events)", "saw 8\n"]);
    assert_eq!(ended.output.matches("done").count(), 5);
}

#[test]
fn stop_kills_the_program_before_the_guilty_call_returns() {
    let folder = obedient(Folder::new());
    let mut run = folder.start_monitor("--prop count.prop -- ./obedient");
    run.send_line("tally 3");
    assert_eq!(run.finish().expect(66, &["n == calls"]).output, "ready\n");
}

#[test]
fn a_signal_to_monitor_goes_to_the_program_and_the_report_is_written() {
    let folder = obedient(Folder::new());
    for signal in [libc::SIGTERM, libc::SIGALRM, libc::SIGRTMIN()] {
        let mut run = folder.start_monitor("--prop count.prop -- ./obedient");
        run.send_line("count 3");
        run.await_output("done");
        kill(run.pid(), signal).unwrap();
        assert_eq!(run.status(), 128 + signal);
        assert_eq!(folder.verdict_and_events(), ("satisfied".into(), 3));
    }
}

#[test]
fn a_helper_program_without_the_events_owes_the_property_nothing() {
    let folder = obedient(Folder::new());
    folder.write("must.prop", "state owed non-accepting { transition { event tally(n) success paid } } state paid");
    let script = |input| format!("--prop must.prop -- sh -c 'echo {input} | env ./obedient; /bin/true'");
    folder.monitor(&script("tally 1")).expect(0, &["must: satisfied"]);
    folder.monitor(&script("nothing")).expect(66, &["owed"]);
}

#[test]
fn a_program_outlives_a_monitor_that_is_killed() {
    let folder = obedient(Folder::new());
    for engine in ENGINES {
        let mut run = folder.start_monitor(&format!("--engine {engine} --prop count.prop -- ./obedient"));
        run.await_output("ready");
        run.signal(Signal::SIGKILL);
        run.await_error("count: satisfied");
        run.send_line("tally 99\nfork");
        assert_eq!(run.finish().output, "done\nchild 0\ndone\n");
    }
}

#[test]
fn a_daemon_is_let_go_when_its_parent_ends() {
    let folder = obedient(Folder::new());
    for engine in ENGINES {
        let mut run = folder.start_monitor(&format!("--engine {engine} --prop count.prop -- ./obedient"));
        run.send_line("count 4\ndaemon");
        assert_eq!((run.status(), folder.verdict_and_events()), (3, ("inconclusive".into(), 4)));
        run.await_error("outlives the program");
        run.send_line("tally 99\nfork");
        assert!(run.finish().output.ends_with("child 0\ndone\n"));
    }
}

#[test]
fn the_memory_limit_ends_in_an_error_and_a_clean_detach() {
    let folder = obedient(Folder::new());
    folder.write("all.prop", "slice on id state a { transition { event create(id) success b } } state b");
    let mut run = folder.start_monitor("--max-memory 2 --prop all.prop -- ./obedient");
    run.send_line("create 1000000\nfork");
    let ended = run.finish();
    assert_eq!(ended.expect(125, &["more than 2 MiB", "--max-memory"]).output, "ready\ndone\nchild 0\ndone\n");
    assert_eq!(folder.verdict(), "unchecked");
}

#[test]
fn a_filter_that_the_program_installs_is_never_tripped() {
    for folder in [Folder::new(), Folder::unprivileged()].map(obedient) {
        folder
            .write("all.prop", "slice on id state a { transition { event create(id, name: str) success b } } state b");
        let mut run = folder.start_monitor("--prop all.prop -- ./obedient");
        run.send_line("confine\ncreate 200000");
        run.finish().expect(0, &["all: satisfied (200000 events)"]);
    }
}

#[test]
fn small_resource_limits_do_not_harm_the_program() {
    let folder = obedient(Folder::new());
    for limit in ["-f 1", "-n 4", "-v 100000", "-s 64"] {
        let mut run = folder.start_monitor(&format!("--prop count.prop -- sh -c 'ulimit {limit}; exec ./obedient'"));
        run.send_line("count 3\nfork");
        let ended = run.finish();
        assert_eq!(ended.expect(0, &["count: satisfied (4 events)"]).output, "ready\ndone\nchild 0\ndone\n", "{limit}");
    }
}

#[test]
fn a_setuid_child_is_told_of() {
    if lacks_root("a_setuid_child_is_told_of") {
        return;
    }
    let folder = obedient(Folder::unprivileged());
    folder.shell("cp /usr/bin/id privileged; chmod u+s privileged");
    let ended = folder.monitor("--prop count.prop -- sh -c './privileged -u; ./obedient'");
    let has_rights = ended.output.starts_with("0\n");
    assert!(
        has_rights || ended.output.starts_with(&NOBODY.to_string()) && ended.errors.contains("without its setuid"),
        "{ended:?}"
    );
}

#[test]
fn a_signal_reaches_the_program_once_whether_sent_to_monitor_or_to_its_group() {
    let folder = obedient(Folder::new());
    let mut run = folder.start_monitor("--prop count.prop -- ./obedient");
    run.send_line("block");
    run.await_output("done");
    let counted = libc::SIGRTMIN();
    let last = libc::SIGRTMIN() + 1;
    for target in [-run.pid().as_raw(), run.pid().as_raw()].repeat(20) {
        kill(Pid::from_raw(target), counted).unwrap();
    }
    kill(run.pid(), last).unwrap();
    run.send_line("signals");
    assert_eq!(run.await_output("signals"), "40 signals");
}

#[test]
fn a_namesake_in_a_library_does_not_spoil_a_property_in_a_wrapper_or_a_helper() {
    let folder = Folder::new();
    let program = "#include <stdlib.h>\n__attribute__((noipa)) void start(int job) {}
        __attribute__((noipa)) void sync(int job) {}
        int main(void) { start(1); sync(1); return system(\"/bin/true\"); }";
    let rule = "state s { transition { event start(job) success s } transition { event sync(job) success s } }";
    folder.write("main.c", program).write("jobs.prop", rule).shell("gcc -g -O2 main.c -o prog");
    folder.monitor("--prop jobs.prop -- env ./prog").expect(0, &["jobs: satisfied (2 events)"]);
}

#[test]
fn an_undefined_action_shows_its_operands() {
    let folder = obedient(Folder::new());
    folder.write("zero.prop", "state s { transition { event tally(n) success { print(n / 0) } s } }");
    let mut run = folder.start_monitor("--prop zero.prop -- ./obedient");
    run.send_line("tally -7");
    run.finish().expect(66, &["division by zero", "n = -7"]);
}

#[test]
fn an_ignored_signal_that_comes_with_a_violation_does_not_repeat_its_event() {
    let folder = obedient(Folder::new());
    let rules = "
        property even { state s { transition { event tally(n) { return n == 0 } success s failure odd } } state odd non-accepting }
        property any { state s { transition { event tally(n) success s } } }";
    folder.write("two.prop", rules);
    for engine in ENGINES {
        let mut run =
            folder.start_monitor(&format!("--engine {engine} --on-violation continue --prop two.prop -- ./obedient"));
        run.send_line("ignored-timer 160");
        run.finish().expect(66, &["any: satisfied (160 events)"]);
    }
}
