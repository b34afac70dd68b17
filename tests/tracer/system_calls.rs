//! System calls as events, in programs that we did not write. `tests/runtime/cases` has the single hazards.

use std::collections::BTreeSet;

use harness::observe::code_of;
use harness::{ENGINES, Folder, VIOLATED};
use nix::sys::signal::Signal;

/// The calls whose count differs between two runs, or that strace shows otherwise than the manual defines them.
const INCOMPARABLE: [&str; 4] = ["execve", "rt_sigreturn", "exit_group", "brk"];

/// The name of each system call in a log of `strace -f`, in order.
fn names_in(log: &str) -> Vec<&str> {
    let calls = log.lines().filter_map(|line| line.split_once(' ')?.1.trim_start().split_once('('));
    let is_name = |name: &&str| name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    calls.map(|(name, _)| name).filter(is_name).filter(|name| !INCOMPARABLE.contains(name)).collect()
}

/// Asserts that `command` has an entry and a return for each call that strace sees, of those that `is_wanted`. With
/// `is_ordered`, they must also come in the same order.
#[track_caller]
fn assert_agrees_with_strace(folder: &Folder, command: &str, is_ordered: bool, is_wanted: fn(&str) -> bool) {
    // The first run fills caches and makes files, which the later ones find.
    let traced = shlex::split(&format!("strace -f -o log {command}")).unwrap();
    for _ in 0..2 {
        folder.start(&Vec::from_iter(traced.iter().map(String::as_str))).finish().expect(0, &[]);
    }
    let log = folder.read("log");
    let mut expected = Vec::from_iter(names_in(&log).into_iter().filter(|name| is_wanted(name)));
    assert!(expected.len() > 20, "{log}");
    let rule = |name| {
        format!("on syscall {name}() {{ print(\">{name}\") }} on after syscall {name}() {{ print(\"<{name}\") }}\n")
    };
    folder.write("all.prop", String::from_iter(BTreeSet::from_iter(expected.clone()).into_iter().map(rule)));
    if !is_ordered {
        expected.sort_unstable();
    }
    for engine in ENGINES {
        let ended = folder.monitor(&format!("--engine {engine} --prop all.prop -- {command}"));
        ended.expect(0, &["all: satisfied"]);
        for mark in ['>', '<'] {
            let mut seen = Vec::from_iter(ended.errors.lines().filter_map(|line| line.strip_prefix(mark)));
            if !is_ordered {
                seen.sort_unstable();
            }
            let parting = seen.iter().zip(&expected).find(|(seen, expected)| seen != expected);
            assert!(seen == expected, "`{mark}` under --engine {engine}: they part at {parting:?}");
        }
    }
}

#[test]
fn ls_and_python_make_the_calls_that_strace_sees_in_the_same_order() {
    let folder = Folder::new();
    assert_agrees_with_strace(&folder, "ls -l /usr", true, |_| true);
    // How often Python's allocator maps memory depends on the addresses that it gets.
    let is_steady = |name: &str| !["mmap", "munmap"].contains(&name);
    assert_agrees_with_strace(&folder, "/usr/bin/python3 -I -c 'import decimal, sqlite3, ssl'", true, is_steady);
}

#[test]
fn gcc_and_its_children_make_the_calls_that_strace_sees() {
    let folder = Folder::with(&[("main.c", "int main(void) { return 0; }")]);
    // Random file names take a varying number of tries. `posix_spawn` resets the handler of each blocked signal, and a
    // breakpoint unblocks SIGTRAP.
    let is_steady = |name: &str| !["getrandom", "rt_sigaction"].contains(&name);
    assert_agrees_with_strace(&folder, "gcc main.c -o main", false, is_steady);
}

#[test]
fn gofmt_makes_the_calls_on_files_that_strace_sees() {
    let folder = Folder::new();
    for number in 0..10 {
        folder.write(&format!("source/{number}.go"), "package p\n");
    }
    let is_on_files = |name: &str| ["openat", "close", "getdents64", "newfstatat", "fstat"].contains(&name);
    assert_agrees_with_strace(&folder, "gofmt -l source", false, is_on_files);
}

#[test]
fn an_attach_to_redis_sees_each_reply_and_leaves_nothing_behind() {
    let folder = Folder::new();
    let mut redis = folder.start(&["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]);
    redis.await_output("to accept connections");
    let original = code_of(redis.pid());
    folder.write("pong.prop", r#"on after syscall write(arg 2 as size : long, ret as n) [size == 7 and n == 7] { }"#);
    for engine in ENGINES {
        let monitor = folder.attach(&redis, &format!("--engine {engine} --prop pong.prop"));
        // The last command has a reply of another size, which shows that the one before it has been counted.
        folder.shell("redis-cli -s socket -r 50 ping; redis-cli -s socket echo done");
        monitor.signal(Signal::SIGINT);
        monitor.finish().expect(0, &["(50 events)"]);
        assert_eq!(code_of(redis.pid()), original);
    }
    folder.shell(&format!(
        "grep -qx 'Seccomp:.0' /proc/self/status || exit 0; grep -qx 'Seccomp:.0' /proc/{}/status",
        redis.pid()
    ));
}

#[test]
fn a_forbidden_call_is_stopped_before_the_kernel_sees_it() {
    let folder = Folder::with(&[
        ("kept", ""),
        ("rule.prop", "on syscall unlinkat(arg 1 as path : str) fail \"removed {path}\""),
    ]);
    for engine in ENGINES {
        folder.monitor(&format!("--engine {engine} --prop rule.prop -- rm kept")).expect(VIOLATED, &["removed kept"]);
        assert!(folder.path("kept").exists());
    }
}

#[test]
fn what_a_system_call_does_not_have_is_refused() {
    let folder = Folder::new();
    for (rule, message) in [
        ("on syscall opneat() { }", "did you mean `openat`"),
        ("on syscall close(fd) [fd > 0] { }", "as in `arg 0 as fd`"),
        ("on syscall close(arg 6 as n) { }", "at most six arguments"),
        ("on syscall close(arg 0 as fd) [fd < 0] { }", "give the parameter a type"),
        ("on syscall chdir(arg 0 as path) [path == \"/\"] { }", ": str`"),
        ("on after syscall close() [errno == 9] { }", "`errno` is not set yet"),
        ("on after syscall close() [ret == -EBADF] { }", "declare `const EBADF = 9`"),
        ("on syscall close(arg0 as fd) { print(fd) }", "follows a space: `arg 0`"),
        ("on after syscall close() [elapsed > 1s] { }", "write `elapsed()`"),
    ] {
        let ended = folder.write("rule.prop", rule).run("--prop rule.prop -- true");
        assert!(ended.expect(125, &[message]).errors.starts_with("error: "), "{ended:?}");
    }
    folder.write("rule.prop", "on syscall rt_sigreturn() { }");
    folder
        .monitor("--prop rule.prop -- true")
        .expect(0, &["inconclusive", "`syscall rt_sigreturn` cannot be observed"]);
}

#[test]
fn the_tracer_checks_the_calls_of_a_program_that_can_be_given_no_code() {
    let rules = r#"
        on syscall chdir(arg 0 as path : str) [starts_with(path, "no/")] { }
        on after syscall chdir(arg 0 as path : str, ret as result) [ends_with(path, "/folder") and result == -2] { }"#;
    let folder = Folder::unprivileged();
    let mut target = folder.build("tracer/confined_calls").write("rule.prop", rules).start(&["./confined_calls"]);
    target.await_output("ready");
    let monitor = folder.attach(&target, "--prop rule.prop");
    target.send_line("");
    monitor.finish().expect(0, &["rule: satisfied (200 events)"]);
    target.finish().expect(0, &[]);
}

#[test]
fn a_wildcard_stands_for_each_call_that_it_matches_once() {
    let folder = Folder::new();
    folder.start(&["strace", "-f", "-o", "log", "true"]).finish().expect(0, &[]);
    let log = folder.read("log");
    // The log starts with the `execve` that launches the program, and ends with a line about the exit.
    let all = log.lines().count() - 2;
    let mapping = names_in(&log).into_iter().filter(|name| name.starts_with('m') || name.ends_with("map")).count();
    for (rule, events) in [
        ("event any() = syscall *()\non any() { }", all),
        ("on after syscall *() { }", all - 1),
        ("on syscall m*() | syscall *map() | syscall mmap() { }", mapping),
    ] {
        let ended = folder.write("rule.prop", rule).monitor("--prop rule.prop -- true");
        assert_eq!(ended.expect(0, &[]).errors, format!("monitor: rule: satisfied ({events} events)\n"), "{rule}");
    }
    folder.write("rule.prop", "on syscall *nothing*() { }");
    folder.run("--prop rule.prop -- true").expect(125, &["no system call `*nothing*`"]);
}

#[test]
fn the_clock_runs_and_a_violation_is_found_while_the_loader_is_still_at_work() {
    let folder =
        Folder::with(&[("rule.prop", r#"on after syscall openat() [now() > 0 and elapsed() > 0] fail "early""#)]);
    let ended = folder.monitor("--prop rule.prop -- true");
    assert!(!ended.expect(VIOLATED, &["early", "(1 event)"]).errors.contains("not found"), "{ended:?}");
}

#[test]
fn a_value_that_the_loader_has_yet_to_set_up_is_no_violation() {
    let program =
        r#"int level = 1; const char *mode = "strict"; int open(const char *, int); int main(void) { open("/", 0); }"#;
    let folder = Folder::with(&[("main.c", program)]);
    folder.shell("gcc -g -pie -fPIE main.c -o main");
    for (guard, status, message) in [
        ("level == 1", 0, "satisfied"),
        (r#"inside(main) and mode == "strict""#, 0, "satisfied (1 event)"),
        (r#"mode == "strict""#, 125, "does not exist yet"),
        ("inside(main) and errno == 0", 0, "a system call of the dynamic loader was not checked"),
    ] {
        folder.write("rule.prop", format!("on syscall openat() [{guard}] {{ }}"));
        folder.monitor("--prop rule.prop -- ./main").expect(status, &[message]);
    }
}

#[test]
fn the_search_of_a_new_library_does_not_count_as_the_time_of_its_mmap() {
    let folder = Folder::with(&[("rule.prop", "on after syscall mmap() [elapsed() > 10ms] fail")]);
    // The search of the C library takes longer than that each time, whereas a busy machine delays only some runs.
    assert!((0..20).any(|_| folder.monitor("--prop rule.prop -- true").status == 0));
}

#[test]
fn a_child_of_a_go_program_that_is_not_go_has_no_goroutine() {
    let program = r#"package main
        import ("os"; "os/exec")
        func main() { os.Mkdir("by-go", 0o700); exec.Command("mkdir", "by-child").Run() }"#;
    let rule = r#"on syscall mkdir() | syscall mkdirat() { print("goroutine " + goroutine()) }"#;
    let folder = Folder::with(&[("main.go", program), ("rule.prop", rule)]);
    folder.shell("go build -o main main.go");
    folder.monitor("--prop rule.prop -- ./main").expect(0, &["goroutine 1", "goroutine 0", "satisfied (2 events)"]);
}
