//! What a checkpoint must not leave behind, and what it must refuse.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use harness::observe::children;
use harness::properties::LIMIT;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use propmon::internals::target::process::proc;

use crate::{build, for_each_engine, from_mark, start_at_mark};

#[test]
fn the_program_finds_no_child_no_signal_and_no_open_pipe() {
    for_each_engine(LIMIT, |case| {
        let commands = ["continue", "monitor checkpoint", "monitor restore 1", "continue", "continue"];
        from_mark(case, "invisible", &commands).shows(&["2 taken", "1 restored", "balance 499", "exited normally"]);
    });
}

#[test]
fn no_process_is_left_however_monitor_ends() {
    let case = build("-O0", LIMIT);
    for ending in ["kill", "detach", "front", "tracer"] {
        assert!(case.command("mkfifo").arg(ending).status().unwrap().success());
        let last = if ending == "detach" { ending } else { "kill" };
        let mut running = start_at_mark(&case, "plain", &[&format!("shell cat {ending}"), last]);
        running.expect("checkpoint 1 taken");
        let is_named = |name: &'static str| move |&pid: &Pid| proc::thread_name(pid).is_ok_and(|own| own == name);
        let tracer = children(running.pid()).into_iter().find(|&child| !children(child).is_empty()).unwrap();
        let copy = children(tracer).into_iter().find(is_named("checkpoint")).unwrap();
        // SAFETY: the call takes only numbers, and the descriptor that it returns is new.
        let handle = unsafe { OwnedFd::from_raw_fd(libc::syscall(libc::SYS_pidfd_open, copy.as_raw(), 0) as i32) };
        let gate = std::fs::File::create(case.folder.path(ending)).unwrap();
        match ending {
            "front" => running.signal(Signal::SIGKILL),
            "tracer" => kill(tracer, Signal::SIGKILL).unwrap(),
            _ => {}
        }
        drop(gate);
        let ended = poll(&mut [PollFd::new(handle.as_fd(), PollFlags::POLLIN)], PollTimeout::from(60_000u16));
        assert_eq!(ended, Ok(1), "after {ending}");
        running.wait();
    }
}

#[test]
fn what_cannot_be_saved_is_refused_and_the_program_goes_on() {
    let case = build("-O0", LIMIT);
    for (scenario, why) in
        [("shared", "shared and writable"), ("parent", "child process"), ("reaper", "adopts orphans")]
    {
        from_mark(&case, scenario, &["monitor restore 1", "continue"]).shows(&[
            "cannot take a checkpoint",
            why,
            "there is none yet",
            "balance 1000",
            "exited normally",
        ]);
    }
}

#[test]
fn a_restore_that_is_refused_changes_nothing() {
    from_mark(&build("-O0", LIMIT), "closing", &["continue", "monitor restore 1", "print amount", "continue"])
        .shows(&["cannot restore checkpoint 1", "closed descriptor", "pipe:", "$1 = 500", "balance 500"]);
}

#[test]
fn the_oldest_of_too_many_makes_room() {
    let commands = [&["monitor checkpoint"; 64][..], &["monitor restore 1", "monitor restore 2"]].concat();
    from_mark(&build("-O0", LIMIT), "plain", &commands).shows(&["only checkpoints 2 to 65", "checkpoint 2 restored"]);
}
