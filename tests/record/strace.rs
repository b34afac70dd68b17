//! `--format strace`, on logs that strace writes here and on lines that are hard to provoke.

use harness::{Ended, Folder};
use serde_json::Value;

use crate::{replay, shell, with_fixtures};

const CLOSED_ONCE: &str = "slice on fd
state open { on syscall close(arg 0 as fd : int) -> closed }
state closed {
  on after syscall openat(ret as fd) -> open
  on syscall close(arg 0 as fd : int) fail \"closed twice\"
}";

fn check(property: &str, log: &str) -> Ended {
    replay(&Folder::with(&[("rule.prop", property), ("log", log)]), "--format strace --prop rule.prop log")
}

/// The verdicts, counts and violations of the report, and the lines that the property `values` has printed.
fn outcome(folder: &Folder, ended: &Ended) -> (Vec<[Value; 2]>, Vec<[Value; 2]>, Vec<String>) {
    let summaries = folder.report()["properties"].as_array().unwrap().clone();
    let is_printed = |line: &&str| ["read", "got ", "open ", "write "].iter().any(|start| line.starts_with(start));
    let text = format!("{}{}", ended.output, ended.errors).replace("12 and no newline", "");
    (
        summaries.iter().map(|it| [it["verdict"].clone(), it["events"].clone()]).collect(),
        folder.violations().iter().map(|it| [it["kind"].clone(), it["binding"].clone()]).collect(),
        text.lines().filter(is_printed).map(str::to_owned).collect(),
    )
}

#[test]
fn a_log_gives_what_the_live_run_gives_however_strace_writes_it() {
    let folder = with_fixtures();
    folder.compile("tests/record/fixtures/descriptors.c", "descriptors", "-O2 -pthread -w");
    for (mistake, verdict) in [("none", "satisfied"), ("twice", "violated"), ("leak", "violated")] {
        let ended =
            folder.monitor(&format!("--prop descriptors.prop --on-violation continue -- ./descriptors {mistake}"));
        let live = outcome(&folder, &ended);
        assert_eq!(folder.verdict(), verdict, "{ended:?}");
        assert_eq!(live.2, ["read", "got 1", "read", "got -4", "read", "got 1", "open -100 524289 -2", "write 17"]);
        for options in
            ["-o log", "-o log -ttt -T -yy", "-o log -t -i -n -x -X verbose", "-o log -qq -r -X raw", "", "-q -tt -y"]
        {
            let stream = if options.contains("-o") { "/dev/null" } else { "log" };
            shell(&folder, &format!("strace -f -s 4096 {options} ./descriptors {mistake} 2>{stream}")).has_status(0);
            let ended = replay(&folder, "--format strace --prop descriptors.prop log");
            assert_eq!(outcome(&folder, &ended), live, "strace {options}: {ended:?}\n{}", folder.read("log"));
        }
    }
}

#[test]
fn a_log_without_the_children_proves_nothing() {
    let folder = Folder::with(&[("rule.prop", CLOSED_ONCE)]);
    shell(&folder, "strace -o log sh -c '/bin/true; /bin/true'").has_status(0);
    replay(&folder, "--format strace --prop rule.prop log").expect(0, &["inconclusive", "run strace with -f"]);
}

#[test]
fn a_filtered_log_does_not_take_processes_for_threads() {
    let log = "10 close(5) = 0\n11 close(5) = 0\n11 +++ exited with 0 +++\n";
    check(CLOSED_ONCE, log).expect(1, &["taken for a thread", "%process"]);
    let signal = "--- SIGCHLD {si_signo=SIGCHLD, si_code=CLD_EXITED, si_pid=11, si_uid=0} ---";
    check(CLOSED_ONCE, &format!("{log}10 {signal}\n")).expect(0, &["satisfied"]);
    check(CLOSED_ONCE, &format!("11 close(5) = 0\n10 {signal}\n10 close(5) = 0\n")).expect(0, &["satisfied"]);
}

#[test]
fn a_child_that_runs_before_its_parent_returns_is_that_parents() {
    let log = |first: u32, second: u32| {
        format!(
            "1 fork() = 2\n2 close(5) = 0\n1 fork( <unfinished ...>\n2 fork( <unfinished ...>\n3 close(5) = 0\n\
             2 <... fork resumed>) = {second}\n1 <... fork resumed>) = {first}\n"
        )
    };
    check(CLOSED_ONCE, &log(3, 4)).has_status(0);
    check(CLOSED_ONCE, &log(4, 3)).expect(1, &["closed twice"]);
}

#[test]
fn an_exec_by_another_thread_starts_afresh() {
    let log = "1 close(5) = 0\n1 clone3({flags=CLONE_VM|CLONE_THREAD, stack=0x1}, 88) = 2\n\
        2 execve(\"/bin/true\", [], 0x1 /* 0 vars */ <pid changed to 1 ...>\n1 +++ superseded by execve in pid 2 +++\n\
        1 <... execve resumed>) = 0\n1 close(5) = 0\n";
    check(CLOSED_ONCE, log).expect(0, &["satisfied (2 events)"]);
}

#[test]
fn a_value_that_the_log_lacks_is_never_guessed() {
    let path = "on syscall openat(arg 1 as path : str) [path != \"/etc/passwd\"] else fail \"opened\"";
    let flags = "on syscall openat(arg 2 as flags : int) [flags == 0] else fail \"writes\"";
    let slow = "on after syscall openat() [elapsed() < 1s] else fail \"slow\"";
    for (property, log, cause) in [
        (path, "1 openat(AT_FDCWD, \"/etc/passwd\"..., O_RDONLY) = 3", "larger -s"),
        (path, "1 openat(AT_FDCWD, 0x7ffc0000, O_RDONLY) = -1 EFAULT (Bad address)", "no string"),
        (flags, "1 openat(AT_FDCWD, \"a\", O_RDONLY|O_NEWFANGLED) = 3", "-X raw"),
        (flags, "1 openat(AT_FDCWD, \"a\", O_RDONLY", "cut off"),
        (slow, "1 openat(AT_FDCWD, \"a\", O_RDONLY) = 3", "-T"),
        (CLOSED_ONCE, "close(4) = 0\n50%close(4) = 0", "-o FILE"),
        (CLOSED_ONCE, "1 close(4) = 0\nclosed 4", "no line of strace's"),
        (CLOSED_ONCE, "close,4", "no line of strace's"),
        (CLOSED_ONCE, "1 getpid() = 1", "no line of the trace is one of its events"),
    ] {
        check(property, log).expect(2, &[cause]);
    }
    check(slow, "1 openat(AT_FDCWD, \"a\", O_RDONLY) = 3 <1.000001>").expect(1, &["slow"]);
    check(slow, "1 23:59:59.9 openat(3, \"a\", 0 <unfinished ...>\n1 00:00:01.0 <... openat resumed>) = 3")
        .expect(1, &[]);
}

#[test]
fn what_the_program_writes_between_straces_words_is_no_call() {
    let rule = "on syscall close() fail \"closed\"  on after syscall write(ret as n) [n == 21]";
    let log = "write(2, \"oh\\nclose(3) is next\\n\", 21oh\nclose(3) is next\n) = 21\n";
    check(rule, log).expect(0, &["satisfied (1 event)"]);
}

#[test]
fn a_timeout_goes_by_the_times_of_the_lines() {
    let rule = "state idle { on syscall read() -> waiting }
        state waiting { on after syscall read() -> idle  timeout 50ms fail \"slow\" }";
    check(rule, "1 1700000000.0 read(0, \"\", 1) = 0 <0.049>\n1 1700000009.0 +++ exited with 0 +++").has_status(0);
    check(rule, "1 1700000000.0 read(0, \"\", 1) = 0 <0.051>").expect(1, &["slow"]);
    check(rule, "1 12:00:00 read(0,  <unfinished ...>\n1 12:00:01 +++ killed by SIGKILL +++").expect(1, &["slow"]);
    check(rule, "1 12:00:00 read(0, \"\", 1) = 0").expect(2, &["-ttt -T"]);
}

#[test]
fn an_event_that_no_log_has_is_refused() {
    check("on close(fd)", "1 close(3) = 0").expect(2, &["only system calls"]);
}

#[test]
fn the_format_is_suggested_if_it_is_not_given() {
    let folder = Folder::with(&[("rule.prop", CLOSED_ONCE), ("log", "7 close(3) = 0")]);
    replay(&folder, "--prop rule.prop log").expect(2, &["--format strace"]);
}
