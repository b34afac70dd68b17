//! The front process, launching a program, and the waiter.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use harness::Folder;
use propmon::internals::target::process::*;

use crate::support::*;

#[test]
fn a_signal_to_either_process_becomes_a_message() {
    traced(|front| {
        let mut waiter = Waiter::new(front)?;
        for (receiver, signal) in [(front.pid(), libc::SIGTERM), (Pid::this(), libc::SIGINT)] {
            thread::kill(receiver, signal)?;
            let message = FrontMessage::Signal { signal, to_group: false, sender: Pid::this() };
            assert_eq!(waiter.next(None, None)?, WaitEvent::Front(message));
        }
        Ok(())
    });
}

#[test]
fn the_tracer_outlives_a_kill_of_the_fronts_group() {
    traced(|front| {
        nix::sys::signal::killpg(front.group(), nix::sys::signal::SIGKILL)?;
        assert_eq!(Waiter::new(front)?.next(None, None)?, WaitEvent::Front(FrontMessage::Died));
        Ok(())
    });
}

#[test]
fn a_tracer_that_cannot_be_set_up_reports_that_through_the_front_process() {
    traced(|_| {
        forbid(libc::SYS_setpgid, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
        let error = split(|_| 0).unwrap_err().to_string();
        assert!(error.starts_with("cannot set up the tracer process: EPERM"), "{error}");
        Ok(())
    });
}

#[test]
fn the_front_stops_and_continues_on_request() {
    traced(|front| {
        let is_stopped = || proc::status(front.pid()).unwrap().state == 'T';
        front.stop(libc::SIGTSTP);
        until(is_stopped);
        front.resume();
        until(|| !is_stopped());
        Ok(())
    });
}

#[test]
fn a_program_inherits_nothing_of_the_tracers() {
    let mask = proc::status(nix::unistd::gettid()).unwrap().blocked;
    traced(|front| {
        let pid = launch(&["sh", "-c", "exit 7"], front)?;
        let status = proc::status(pid)?;
        assert_eq!(status.blocked, mask);
        assert_eq!(status.disposition(libc::SIGPIPE), proc::Disposition::Terminates);
        assert_eq!(nix::unistd::getpgid(Some(pid))?, front.group());
        assert_eq!(finish(pid, 0)?, WaitStatus::Exited(7));
        Ok(())
    });
}

#[test]
fn a_program_that_cannot_run_has_the_status_that_env_gives() {
    traced(|front| {
        for (program, status) in [("no-such-program", 127), (concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), 126)] {
            assert_eq!(launch(&[program], front).unwrap_err().downcast::<CannotExecute>()?.exit_status(), status);
        }
        Ok(())
    });
}

#[test]
fn a_program_does_not_run_where_ptrace_is_forbidden() {
    traced(|front| {
        forbid(libc::SYS_ptrace, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
        let folder = Folder::new();
        let marker = folder.path("ran");
        let error = launch(&["touch".as_ref(), marker.as_os_str()], front).unwrap_err();
        assert!(error.to_string().contains("ptrace is forbidden"), "{error}");
        assert!(!marker.exists(), "{marker:?} exists");
        Ok(())
    });
}

#[test]
fn a_flood_of_stops_starves_nothing() {
    traced(|front| {
        let mut waiter = Waiter::new(front)?;
        start("trap", front)?;
        let mut next = |extra, deadline| loop {
            match waiter.next(extra, deadline).unwrap() {
                WaitEvent::Thread(tid, _) => thread::cont(tid, 0).unwrap(),
                other => return other,
            }
        };
        let (mut reader, mut writer) = std::io::pipe()?;
        let watched = reader.try_clone()?;
        writer.write_all(b"x")?;
        assert_eq!(next(Some(watched.as_fd()), None), WaitEvent::Readable);
        reader.read_exact(&mut [0])?;
        assert_eq!(next(Some(watched.as_fd()), Some(Instant::now())), WaitEvent::Deadline);
        thread::kill(front.pid(), libc::SIGUSR1)?;
        let event = next(None, None);
        assert!(matches!(event, WaitEvent::Front(FrontMessage::Signal { signal: libc::SIGUSR1, .. })), "{event:?}");
        Ok(())
    });
}
