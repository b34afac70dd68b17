//! `--core`.

use std::os::unix::fs::PermissionsExt;

use harness::properties::LIMIT;
use harness::{DebugCase, Ended, Running, VIOLATED, batch_gdb};

use crate::{build, for_each_engine};

fn run(case: &DebugCase, options: &[&str], scenario: &str) -> Ended {
    case.start(&[&["--core", "dump"], options, &["--", "./program", scenario]].concat()).wait()
}

fn open(case: &DebugCase, files: &str, commands: &[&str]) -> Ended {
    Running::start_merged(case.command("sh").args(["-c", &format!("{} {files}", batch_gdb(commands))])).wait()
}

#[test]
fn gdb_opens_it_in_the_guilty_thread_with_the_programs_own_code() {
    for_each_engine(LIMIT, |case| {
        case.folder.write("dump", "an older file that anyone can read");
        run(case, &[], "late").shows(&["violated", "wrote a core file"]).has_status(VIOLATED);
        assert_eq!(case.folder.path("dump").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        open(case, "program dump", &["backtrace", "print balance", "thread 2", "backtrace"])
            .shows(&["#0  withdraw (amount=500)", "overdraw", "$1 = 1000", "in late ()"])
            .lacks("warning: Section");
        let code = |files| {
            let shown = open(case, files, &["output/x *(char (*)[16]) withdraw"]).output;
            shown[shown.rfind('{').unwrap()..].to_owned()
        };
        assert_eq!(code("program dump"), code("program"));
    });
}

#[test]
fn it_is_of_the_first_violation_while_the_program_goes_on() {
    let case = build("-O0", &LIMIT.replace("amount <= 100", "amount <= 10"));
    run(&case, &["--on-violation", "continue"], "plain").shows(&["wrote a core file", "balance 697"]);
    open(&case, "program dump", &["print amount"]).shows(&["$1 = 50"]);
}

#[test]
fn a_crash_keeps_its_signal() {
    let case = build("-O0", LIMIT);
    for options in [&[][..], &["--gdb", &batch_gdb(&["continue"])]] {
        run(&case, options, "crash").shows(&["wrote a core file"]).has_status(128 + libc::SIGSEGV);
        open(&case, "program dump", &["print $_siginfo.si_signo"]).shows(&["SIGSEGV", "#0  crash ()", "$1 = 11"]);
    }
}

#[test]
fn something_pending_at_exit_has_one_too() {
    let case = build(
        "-O0",
        "state idle accepting { transition { event begin() success busy } }\nstate busy non-accepting { transition { event withdraw() success idle } }",
    );
    run(&case, &[], "pending").has_status(VIOLATED);
    open(&case, "program dump", &["print balance"]).shows(&["_exit", "$1 = 1002"]);
}

#[test]
fn a_clean_run_writes_none_and_a_bad_path_is_refused_first() {
    let case = build("-O0", LIMIT);
    run(&case, &[], "none").has_status(0);
    assert!(!case.folder.path("dump").exists());
    std::os::unix::fs::symlink("start.prop", case.folder.path("dump")).unwrap();
    run(&case, &[], "plain")
        .shows(&["cannot write the core file dump", "not a plain file"])
        .lacks("violated")
        .has_status(125);
}
