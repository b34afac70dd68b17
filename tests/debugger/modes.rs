//! `--on-violation` and `--listen`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use harness::properties::LIMIT;
use harness::{DebugCase, Running, VIOLATED, batch_gdb, monitor_path};
use nix::sys::signal::Signal;

use crate::for_each_engine;

fn connect(case: &DebugCase, address: &str, commands: &[&str]) -> Running {
    let gdb = batch_gdb(&[&["set sysroot /", &format!("target remote {address}")], commands].concat());
    Running::start_merged(case.command("sh").args(["-c", &format!("exec {gdb}")]))
}

/// Starts `monitor`, and returns it with the address at which it waits.
fn serve(case: &DebugCase, options: &[&str], scenario: &str) -> (Running, String) {
    let mut monitor = case.start(&[&["--on-violation", "serve"], options, &["--", "./program", scenario]].concat());
    let address = monitor.expect("target remote ").until("\n");
    (monitor, address)
}

#[test]
fn stop_kills_and_continue_goes_on() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let run = |mode| case.start(&["--on-violation", mode, "--", "./program", "threads"]).wait();
        run("stop").shows(&["overdrawn"]).lacks("balance -160").has_status(VIOLATED);
        assert_eq!(case.folder.events(), 2);
        run("continue").shows(&["overdrawn", "balance -160"]).has_status(VIOLATED);
        assert_eq!(case.folder.events(), 5);
        run("gdb").shows(&["overdrawn", "(gdb)"]).lacks("balance -160").has_status(VIOLATED);
    });
}

#[test]
fn serve_waits_at_a_path_or_a_port() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        for listen in ["./socket", "127.0.0.1:0"] {
            let (monitor, address) = serve(case, &["--listen", listen], "once");
            connect(case, &address, &["bt", "continue"]).wait().shows(&["#0  withdraw", "exited with code 03"]);
            monitor.wait().shows(&["balance 500"]).has_status(VIOLATED);
        }
        assert!(!case.folder.path("socket").exists());
    });
}

#[test]
fn serve_talks_over_stdio() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let monitor = monitor_path();
        let pipe = format!("| '{monitor}' --prop rule.prop --engine {} --listen - -- ./program once", case.engine);
        connect(case, &pipe, &["bt", "continue"]).wait().shows(&["#0  withdraw", "exited with code 03"]);
    });
}

#[test]
fn the_default_socket_is_closed_to_other_users_and_is_removed() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let (monitor, address) = serve(case, &[], "once");
        let directory = Path::new(&address).parent().unwrap();
        for path in [Path::new(&address), directory] {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
        monitor.signal(Signal::SIGINT);
        monitor.wait().has_status(VIOLATED);
        assert!(!directory.exists());
    });
}

#[test]
fn a_remote_debugger_can_interrupt() {
    for_each_engine("bank", "-O2", LIMIT, |case| {
        let (mut monitor, address) = serve(case, &[], "spin");
        let gdb = connect(case, &address, &["continue", "bt", "set var caught = 7", "continue"]);
        monitor.expect("spinning");
        gdb.signal(Signal::SIGINT);
        // A frame in our code would belong to no file. One in a stripped C library ends in `?? () from libc.so.6`.
        gdb.wait().shows(&["SIGINT", "main", "exited with code 03"]).lacks("?? ()\n");
        monitor.wait().shows(&["caught 7"]).has_status(VIOLATED);
    });
}
