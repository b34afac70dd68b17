//! System calls whose results the tracer's stops must not change.

use std::io::Read;

use anyhow::Result;
use propmon::internals::target::process::*;

use crate::support::*;

/// Interrupts the thread `pid` once it sleeps, unless it stops by itself, and resumes it. If the thread is about to
/// exit instead, returns its exit status.
fn disturb(pid: Pid, memory: &Memory, calls: &mut SyscallRestarter) -> Result<Option<i32>> {
    let state = || proc::status(pid).unwrap().state;
    until(|| matches!(state(), 'S' | 't'));
    if state() != 't' {
        thread::interrupt(pid)?;
    }
    let status = wait_for(pid)?;
    calls.stopped(pid, status)?;
    match status {
        WaitStatus::Exiting(status) => return Ok(Some(status)),
        WaitStatus::Interrupt => calls.repair(pid, memory)?,
        _ => {}
    }
    calls.resume(pid, memory, 0)?;
    Ok(None)
}

#[test]
fn a_wait_times_out_however_often_it_is_interrupted() {
    for mode in ["epoll", "sigtimedwait"] {
        traced(|front| {
            let (pid, memory) = start(mode, front)?;
            let mut calls = SyscallRestarter::default();
            loop {
                if let Some(status) = disturb(pid, &memory, &mut calls)? {
                    assert_eq!(status, 0, "{mode}");
                    return Ok(());
                }
            }
        });
    }
}

#[test]
fn only_a_handler_interrupts_a_wait() {
    traced(|front| {
        let (pid, memory) = start("handled", front)?;
        let mut calls = SyscallRestarter::default();
        for signal in [libc::SIGWINCH, libc::SIGWINCH, libc::SIGUSR1] {
            until_asleep_in(pid, libc::SYS_epoll_wait);
            thread::kill(pid, signal)?;
            loop {
                let status = wait_for(pid)?;
                calls.stopped(pid, status)?;
                if status == WaitStatus::Signal(signal) {
                    break;
                }
                calls.resume(pid, &memory, 0)?;
            }
            if signal == libc::SIGWINCH {
                calls.repair(pid, &memory)?;
            }
            calls.resume(pid, &memory, signal)?;
        }
        assert_eq!(wait_for(pid)?, WaitStatus::Exiting(0));
        Ok(())
    });
}

#[test]
fn a_write_that_was_cut_short_is_finished() {
    for mode in ["write", "writev"] {
        traced(|front| {
            let (mut reader, output) = std::io::pipe()?;
            nix::unistd::dup2_stdout(output)?;
            let (pid, memory) = start(mode, front)?;
            release_stdio()?;
            let mut calls = SyscallRestarter::default();
            let mut received = Vec::new();
            let mut piece = vec![0; 30_000];
            while received.len() < 1 << 19 {
                let length = reader.read(&mut piece)?;
                received.extend_from_slice(&piece[..length]);
                assert_eq!(disturb(pid, &memory, &mut calls)?, None);
            }
            let rest = std::thread::spawn(move || reader.read_to_end(&mut received).map(|_| received));
            let status = loop {
                if let Some(status) = disturb(pid, &memory, &mut calls)? {
                    break status;
                }
            };
            thread::cont(pid, 0)?;
            let intact = rest.join().unwrap()?.into_iter().eq((0..1 << 20).map(|index| (index % 251) as u8));
            assert_eq!((status, intact), (0, true), "{mode}");
            Ok(())
        });
    }
}
