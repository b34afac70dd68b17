//! Tells a signal that was sent to the front alone from one that was sent to its whole process group.
//!
//! A launched program must get the first kind from us, and has its own copy of the second, but the kernel reports both
//! alike. So an idle process stands in the group, which nobody has reason to signal by its id.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult};

use super::Pid;
use super::front::{release_stdio, signal_fd};
use super::wait::reap;

pub struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    /// Call it while the process has one thread. The witness ends when every copy of the result has been dropped.
    pub fn start() -> Result<Witness> {
        let (socket, its_end) = UnixStream::pair().context("cannot create a socket")?;
        // SAFETY: the process has one thread, so the child inherits no lock that is held.
        match unsafe { unistd::fork() }.context("cannot start a process")? {
            ForkResult::Parent { child } => Ok(Witness { pid: child, socket }),
            ForkResult::Child => {
                drop(socket);
                std::process::exit(testify(its_end).is_err().into())
            }
        }
    }

    /// The kernel signals a group's youngest member first, so the answer is there by the time that the front asks.
    pub fn also_got(&mut self, signal: i32) -> bool {
        let mut message = [signal as u8];
        self.socket.write_all(&message).and_then(|()| self.socket.read_exact(&mut message)).is_ok() && message == [1]
    }

    pub fn dismiss(self) {
        drop(self.socket);
        _ = reap(self.pid);
    }
}

fn testify(mut socket: UnixStream) -> Result<()> {
    SigSet::all().thread_block()?;
    release_stdio()?;
    let (signals, mut got, mut asked) = (signal_fd(&SigSet::all())?, Vec::new(), [0]);
    while socket.read(&mut asked)? == 1 {
        while let Some(info) = signals.read_signal()? {
            got.push(info.ssi_signo as i32);
        }
        let found = got.iter().position(|&signal| signal == i32::from(asked[0]));
        socket.write_all(&[found.map(|index| got.swap_remove(index)).is_some().into()])?;
    }
    Ok(())
}
