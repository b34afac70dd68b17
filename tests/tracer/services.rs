//! Several processes: `--pid` more than once, and `--children`.

use harness::observe::{code_of, is_untraced};
use harness::properties::LIMIT;
use harness::{ENGINES, Folder, Running, VIOLATED};
use nix::sys::signal::Signal;
use nix::sys::{ptrace, wait};
use nix::unistd::Pid;

const OPTIONS: &str = "--prop limit.prop --on-violation continue";

/// The three generations of the fixture. Each withdraws once for a line of input.
struct Service {
    master: Running,
    child: Pid,
    grandchild: Pid,
}

impl Service {
    fn start(folder: &Folder) -> Service {
        let mut master = folder.start(&["./service"]);
        let line = master.await_output("ready");
        let pids: Vec<_> = line.split_whitespace().skip(1).map(|word| Pid::from_raw(word.parse().unwrap())).collect();
        Service { master, child: pids[0], grandchild: pids[1] }
    }

    fn pids(&self) -> [Pid; 3] {
        [self.master.pid(), self.child, self.grandchild]
    }

    /// Has the grandchild withdraw `amount`.
    fn withdraw(&mut self, amount: u32) {
        self.master.send_line(&amount.to_string()).await_output(&amount.to_string());
    }

    /// Asserts that no process is traced, and that all three still work.
    fn finish(mut self) {
        assert!(self.pids().into_iter().all(is_untraced));
        self.withdraw(7);
        self.master.finish().has_status(0);
    }
}

fn folder() -> Folder {
    let folder = Folder::with(&[("limit.prop", LIMIT)]);
    folder.build("tracer/service");
    folder
}

fn interrupt(monitor: Running) -> harness::Ended {
    monitor.signal(Signal::SIGINT);
    monitor.finish()
}

#[test]
fn descendants_are_checked_once_however_they_are_reached_and_left_as_they_were() {
    let folder = folder();
    for engine in ENGINES {
        let mut service = Service::start(&folder);
        let code = service.pids().map(code_of);
        let [master, child, _] = service.pids();
        let pids = format!("--pid {child} --pid {master} --pid {child}");
        let mut monitor = folder.start_monitor(&format!("{OPTIONS} --engine {engine} {pids} --children"));
        assert!(monitor.await_error("attached").contains(&format!("processes {child}, {master} and 1 descendant")));
        service.withdraw(500);
        interrupt(monitor).has_status(VIOLATED);
        assert_eq!(folder.events(), 3);
        assert_eq!(folder.violations()[0]["process"], service.grandchild.as_raw());
        assert!(service.pids().map(code_of) == code);
        service.finish();
    }
}

#[test]
fn the_run_ends_with_the_last_named_process() {
    let folder = folder();
    let (first, mut second) = (Service::start(&folder), Service::start(&folder));
    let pids = format!("--pid {} --pid {}", first.grandchild, second.grandchild);
    let mut monitor = folder.start_monitor(&format!("{OPTIONS} {pids} --record run.jsonl --stats"));
    monitor.await_error("attached");
    first.master.finish().has_status(0);
    second.withdraw(500);
    second.master.finish().has_status(0);
    monitor.finish().has_status(VIOLATED);
    folder.run("replay --prop limit.prop --report report.json run.jsonl").has_status(1);
    assert_eq!(folder.events(), 1);
}

#[test]
fn one_refusal_lets_all_named_processes_go() {
    let folder = folder();
    let service = Service::start(&folder);
    let [master, child, grandchild] = service.pids();
    let code = code_of(master);
    ptrace::seize(grandchild, ptrace::Options::empty()).unwrap();
    let ended = folder.monitor(&format!("{OPTIONS} --pid {master} --pid {grandchild} --pid {child}"));
    let passed_over = folder.monitor(&format!("{OPTIONS} --pid {master} --children --duration 0.01"));
    ptrace::interrupt(grandchild).unwrap();
    wait::waitpid(grandchild, Some(wait::WaitPidFlag::__WALL)).unwrap();
    ptrace::detach(grandchild, None).unwrap();
    assert!(!ended.expect(125, &["one tracer"]).errors.contains("attached"));
    passed_over.expect(0, &[&format!("the descendant {grandchild} (service) is not checked"), "and 1 descendant"]);
    assert_eq!(folder.verdict(), "inconclusive");
    assert!(code_of(master) == code);
    service.finish();
}

#[test]
fn a_descendant_that_cannot_be_set_up_is_let_go_and_the_rest_are_checked() {
    let folder = folder();
    let mut service = Service::start(&folder);
    folder.shell(&format!("prlimit --pid {} --as=1:", service.child));
    let mut monitor = folder.start_monitor(&format!("{OPTIONS} --children --pid {}", service.master.pid()));
    monitor.await_error(&format!("the descendant {} (service) is not checked", service.child));
    monitor.await_error("attached");
    folder.shell(&format!("prlimit --pid {} --as=unlimited:", service.child));
    service.withdraw(5);
    interrupt(monitor).has_status(0);
    assert_eq!(folder.verdict_and_events(), ("inconclusive".into(), 2));
    service.finish();
}

#[test]
fn no_child_that_is_forked_during_the_attach_is_missed() {
    let folder = folder();
    let mut master = folder.start(&["./service", "churn"]);
    master.await_output("ready");
    for _ in 0..10 {
        let monitor = folder.attach(&master, &format!("{OPTIONS} --children"));
        master.signal(Signal::SIGUSR1);
        assert_eq!(master.await_output("unprobed").trim(), "unprobed 0");
        let ended = interrupt(monitor);
        assert!(!ended.has_status(0).errors.contains("not checked"), "{ended:?}");
    }
}

#[test]
fn monitor_leaves_itself_out_of_the_children_of_its_shell() {
    let folder = folder();
    let script = folder.with_monitor_defined("monitor --prop heap --pid $$ --children --duration 0.01; exit $?");
    let ended = folder.start(&["sh", "-c", &script]).finish();
    assert!(!ended.expect(0, &["and 0 descendants"]).errors.contains("not checked"), "{ended:?}");
    let script = format!("exec {} --prop heap --pid $$", folder.monitor_path());
    folder.start(&["sh", "-c", &script]).finish().expect(125, &["it is monitor itself"]);
}

#[test]
fn an_attach_that_sees_nothing_points_to_the_children() {
    let folder = folder();
    let mut service = Service::start(&folder);
    interrupt(folder.attach(&service.master, OPTIONS)).expect(0, &["2 child processes", "--children"]);
    let monitor = folder.attach(&service.master, OPTIONS);
    service.withdraw(5);
    assert!(!interrupt(monitor).errors.contains("--children"));
    service.finish();
}

#[test]
fn abort_ends_one_worker_of_a_service() {
    let folder = folder();
    let mut service = Service::start(&folder);
    let monitor = folder.attach(&service.master, "--prop limit.prop --on-violation abort --children");
    service.master.send_line("500");
    // The child passes the grandchild's failure on as the status 1, and so does the master.
    assert_eq!(service.master.finish().has_status(1).output, "");
    monitor.finish().has_status(VIOLATED);
}

#[test]
fn the_debuggers_kill_spares_the_other_processes() {
    let folder = folder();
    let (mut guilty, other) = (Service::start(&folder), Service::start(&folder));
    let pids = format!("--pid {} --pid {} --children", other.master.pid(), guilty.master.pid());
    let mut monitor = folder.start_monitor(&format!("--prop limit.prop --gdb 'gdb -nx -batch -ex bt -ex kill' {pids}"));
    monitor.await_error("attached");
    guilty.master.send_line("500");
    monitor.finish().has_status(VIOLATED);
    assert_eq!(guilty.master.finish().has_status(1).output, "");
    other.finish();
}

#[test]
fn the_debugger_gets_the_first_process_from_the_start() {
    let folder = folder();
    let service = Service::start(&folder);
    let [master, child, _] = service.pids();
    let debugger = "--debug --gdb \"gdb -nx -batch -ex 'info inferiors' -ex detach\"";
    let ended = folder.monitor(&format!("--prop limit.prop {debugger} --pid {child} --pid {master} --children"));
    let transcript = format!("{}{}", ended.has_status(0).output, ended.errors);
    assert!(transcript.contains(&format!("process {child} ")), "{ended:?}");
    service.finish();
}

#[test]
fn each_go_process_is_searched_for_blocked_goroutines() {
    let source = r#"package main
import "os"
func main() {
    go func() { <-make(chan int) }()
    for line := make([]byte, 1); ; {
        if count, _ := os.Stdin.Read(line); count == 0 {
            return
        }
        os.Stdout.WriteString("ready\n")
    }
}"#;
    let folder = Folder::with(&[("main.go", source), ("go.mod", "module leaky\ngo 1.19\n")]);
    // The two processes have the same executable at different addresses.
    folder.shell("go build -buildmode=pie -o leaky .");
    let mut programs = [folder.start(&["./leaky"]), folder.start(&["./leaky"])];
    for program in &mut programs {
        program.send_line("").await_output("ready");
    }
    let [first, second] = programs.each_ref().map(Running::pid);
    folder.monitor(&format!("--duration 0.1 --pid {first} --pid {second}")).has_status(VIOLATED);
    let count = |violation: &serde_json::Value| violation["count"].as_u64().unwrap();
    assert_eq!(folder.violations().iter().map(count).sum::<u64>(), 2);
    for program in programs {
        program.finish().has_status(0);
    }
}

#[test]
fn a_launch_waits_for_a_daemon() {
    let folder = folder();
    let mut monitor = folder.start_monitor(&format!("{OPTIONS} --children -- ./service daemon"));
    monitor.await_output("ready");
    monitor.send_line("5").await_output("5");
    monitor.finish().expect(3, &["limit: satisfied"]);
    assert_eq!(folder.events(), 3);

    let mut monitor = folder.start_monitor(&format!("{OPTIONS} -- ./service daemon"));
    monitor.await_error("outlives the program");
    monitor.finish().expect(3, &["--children"]);
}

#[test]
fn a_signal_ends_the_wait_for_a_daemon_and_lets_it_go() {
    let folder = folder();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut monitor = folder.start_monitor(&format!("{OPTIONS} --children -- ./service daemon"));
        monitor.await_output("ready");
        monitor.signal(signal);
        monitor.await_error("limit: inconclusive");
        monitor.send_line("500").await_output("500");
        monitor.finish().has_status(3);
    }
}

#[test]
fn a_signal_that_ends_the_program_ends_the_run() {
    let folder = folder();
    let script = "exec 3<&0; ./service <&3 & wait";
    let mut monitor = folder.start_monitor(&format!("{OPTIONS} --children -- sh -c '{script}'"));
    monitor.await_output("ready");
    monitor.signal(Signal::SIGTERM);
    monitor.await_error("outlives the program");
    monitor.finish().has_status(128 + Signal::SIGTERM as i32);
}
