//! The terminal, at which the debugger and the target take turns.
//!
//! Each has a process group and terminal modes of its own. The tracer blocks `SIGTTOU`, so it can change both from the
//! background. Failures are ignored: they mean that the terminal has hung up, which the front process reports.

use std::fs::File;

use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{
    InputFlags, LocalFlags, OutputFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use nix::unistd::{tcgetpgrp, tcsetpgrp};

use crate::target::process::{FrontProcess, Pid, proc};

/// A process group that uses the terminal, with the modes that it last had.
struct Job {
    group: Pid,
    modes: Termios,
}

/// The controlling terminal while a debugger and the monitored program take turns as its foreground job, each with its
/// own terminal modes. Dropping this value gives the terminal back to the program.
pub struct Terminal {
    device: File,
    program: Job,
    debugger: Job,
}

/// Opens the controlling terminal, if there is one.
pub fn open() -> Option<File> {
    File::options().read(true).write(true).open("/dev/tty").ok()
}

/// Whether the foreground process group of the terminal `device` is that of the `monitor` that the user started, or
/// that of a traced process.
pub fn is_ours(device: &File, front: &FrontProcess) -> bool {
    let is_traced = |leader| proc::status(leader).is_ok_and(|status| status.tracer == Some(Pid::this()));
    tcgetpgrp(device).is_ok_and(|group| group == front.group() || is_traced(group))
}

impl Terminal {
    /// Takes the terminal from the target, whose modes are kept for later, and sets the usual modes, which a debugger
    /// expects to start with.
    pub fn take(device: File) -> nix::Result<Terminal> {
        let program = Job { group: tcgetpgrp(&device)?, modes: tcgetattr(&device)? };
        let mut modes = program.modes.clone();
        modes.input_flags |= InputFlags::ICRNL;
        modes.output_flags |= OutputFlags::OPOST | OutputFlags::ONLCR;
        modes.local_flags |= LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG | LocalFlags::IEXTEN;
        // Ctrl-Z is disabled for the debugger. It is the tracer's child, so no shell would notice that it had stopped.
        modes.control_chars[SpecialCharacterIndices::VSUSP as usize] = libc::_POSIX_VDISABLE;
        let mut terminal = Terminal { device, program, debugger: Job { group: nix::unistd::getpgrp(), modes } };
        terminal.give_to_debugger();
        Ok(terminal)
    }

    /// Puts the debugger in the foreground, once it has been started in its process `group`.
    pub fn set_debugger_group(&mut self, group: Pid) {
        self.debugger.group = group;
        let _ = tcsetpgrp(&self.device, group);
        self.wake_debugger();
    }

    pub fn give_to_debugger(&mut self) {
        // The monitored program may have made another of its process groups the terminal's foreground job, as a shell
        // does. That is then the group to give the terminal back to later.
        if let Ok(group) = tcgetpgrp(&self.device)
            && proc::status(group).is_ok_and(|leader| leader.tracer == Some(Pid::this()))
        {
            self.program.group = group;
        }
        pass(&self.device, &mut self.program, &self.debugger);
        self.wake_debugger();
    }

    pub fn give_to_program(&mut self) {
        pass(&self.device, &mut self.debugger, &self.program);
    }

    /// Continues the debugger if the kernel has stopped it for reading from the background.
    fn wake_debugger(&self) {
        if proc::status(self.debugger.group).is_ok_and(|status| status.state == 'T') {
            let _ = killpg(self.debugger.group, Signal::SIGCONT);
        }
    }
}

/// Makes `to` the terminal's foreground job, with its terminal modes, and saves those of `from`. Does nothing unless
/// `from` is in the foreground, because the shell takes the terminal back when `monitor` stops or dies.
fn pass(device: &File, from: &mut Job, to: &Job) {
    if tcgetpgrp(device) == Ok(from.group)
        && let Ok(modes) = tcgetattr(device)
    {
        from.modes = modes;
        let _ = tcsetattr(device, SetArg::TCSANOW, &to.modes);
        let _ = tcsetpgrp(device, to.group);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_to_program();
        // Send the monitored program `SIGCONT`, as `fg` does. If it was detached while the debugger had the terminal,
        // the kernel may have stopped it for reading from the background.
        if tcgetpgrp(&self.device) == Ok(self.program.group) {
            let _ = killpg(self.program.group, Signal::SIGCONT);
        }
    }
}
