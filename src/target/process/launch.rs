//! Starting a program under the tracer.

use std::ffi::{CString, OsStr};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::unistd::{ForkResult, execvp, fork, setpgid};

use super::front::startup;
use super::tracing::{attach, wait};
use super::{Errno, FrontProcess, Pid, WaitStatus, thread, wait_for};

/// The error with which [`launch`] fails when the program could not be executed.
#[derive(Debug)]
pub struct CannotExecute {
    pub program: PathBuf,
    pub cause: Errno,
}

impl CannotExecute {
    /// The status for `monitor` to exit with: 127 if the program was not found and 126 otherwise, as `env` has it.
    pub fn exit_status(&self) -> i32 {
        if self.cause == Errno::ENOENT { 127 } else { 126 }
    }
}

impl std::fmt::Display for CannotExecute {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cannot run {}: {}", self.program.display(), self.cause.desc())?;
        let is_bare_name = !self.program.as_os_str().as_bytes().contains(&b'/');
        match (self.cause, self.program.is_file(), is_bare_name) {
            (Errno::ENOENT, true, true) => write!(f, " in PATH; did you mean ./{}?", self.program.display()),
            (Errno::ENOENT, true, false) => write!(f, "; the file is there, so its interpreter or loader is missing"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for CannotExecute {}

/// Starts the command `argv` under ptrace, as a shell would have, in the process group of the `monitor` that the user
/// started. Returns the new process, which is stopped at its exec event.
pub fn launch(argv: &[impl AsRef<OsStr>], front: &FrontProcess) -> Result<Pid> {
    let program = PathBuf::from(argv.first().context("no program to run")?);
    let argv: Vec<_> = argv.iter().map(|word| CString::new(word.as_ref().as_bytes())).collect::<Result<_, _>>()?;
    let (permission, mut permit) = std::io::pipe()?;
    let (mut failure, report_failure) = std::io::pipe()?;
    front.leave_job_control_to_program();
    // SAFETY: the tracer has one thread, so the child inherits no lock that is held.
    let ForkResult::Parent { child } = unsafe { fork() }.context("cannot create a process for the program")? else {
        drop(permit);
        execute(&argv, front.group(), permission, report_failure);
        // SAFETY: it ends the process at once, without the tracer's exit handlers.
        unsafe { libc::_exit(127) }
    };
    drop(report_failure);
    if let Err(error) = attach::seize(child) {
        let refusal = attach::refusal(child, error);
        drop(permit);
        wait::reap(child)?;
        bail!("cannot trace {}: {refusal}", program.display());
    }
    permit.write_all(&[0])?;
    loop {
        let resumed = match wait_for(child)? {
            WaitStatus::Exec { .. } => return Ok(child),
            WaitStatus::Exited(_) | WaitStatus::Killed { .. } => break,
            WaitStatus::Signal(signal) => thread::cont(child, signal),
            WaitStatus::GroupStop(_) => thread::listen(child),
            _ => thread::cont(child, 0),
        };
        if resumed != Err(Errno::ESRCH) {
            resumed?;
        }
    }
    let mut cause = [0; 4];
    if failure.read_exact(&mut cause).is_err() {
        bail!("{} was killed before it started", program.display());
    }
    Err(CannotExecute { program, cause: Errno::from_raw(i32::from_ne_bytes(cause)) }.into())
}

/// Kills and reaps a program that [`launch`] has just returned, so that it runs no instruction.
pub fn abandon_launch(pid: Pid) {
    _ = thread::kill(pid, libc::SIGKILL);
    while let Ok(WaitStatus::Exiting(_)) = wait_for(pid) {
        _ = thread::cont(pid, 0);
    }
}

/// The child's side of [`launch`]. It executes the program once a byte on `permission` says that the child is traced.
/// If that fails, it writes the error number to `report_failure` and returns.
fn execute(argv: &[CString], group: Pid, mut permission: PipeReader, mut report_failure: PipeWriter) {
    if permission.read_exact(&mut [0]).is_ok() {
        // Join `monitor`'s process group. This fails only if the group is gone because the process that the user
        // started has died, which the tracer is about to learn.
        let _ = setpgid(Pid::this(), group);
        startup::reclose_standard_descriptors();
        startup::restore_startup_state();
        let Err(cause) = execvp(&argv[0], argv);
        let _ = report_failure.write_all(&(cause as i32).to_ne_bytes());
    }
}
