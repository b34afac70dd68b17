//! The bytes to and from the debugger.

use std::cell::RefCell;
use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::packet;

/// The size of the largest packet that the stub accepts.
pub const MAX_PACKET: usize = 1 << 16;

/// A connection to a debugger, with a buffer in each direction. Nothing is sent before [`Wire::send`], so that the stub
/// can replace an answer of `gdbstub`'s.
pub struct Wire {
    input: File,
    output: File,
    received: RefCell<Vec<u8>>,
    unsent: RefCell<Vec<u8>>,
}

impl Wire {
    pub fn new(input: OwnedFd, output: OwnedFd) -> Wire {
        Wire { input: input.into(), output: output.into(), received: RefCell::default(), unsent: RefCell::default() }
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// Reads from the connection once. Returns false if the debugger has gone, or is sending a packet without end.
    pub fn receive(&self) -> bool {
        let mut buffer = [0; 4096];
        let length = (&self.input).read(&mut buffer).unwrap_or(0);
        let mut received = self.received.borrow_mut();
        received.extend(&buffer[..length]);
        length > 0 && received.len() <= 2 * MAX_PACKET
    }

    pub fn next_packet(&self) -> Option<Vec<u8>> {
        packet::take(&mut self.received.borrow_mut())
    }

    /// Queues a packet with `body`, which must need no escapes. If `acknowledge`, a `+` goes before it.
    pub fn reply(&self, body: &str, acknowledge: bool) {
        let checksum = body.bytes().fold(0, u8::wrapping_add);
        let _ = write!(self.unsent.borrow_mut(), "{}${body}#{checksum:02x}", if acknowledge { "+" } else { "" });
    }

    /// Discards what has been queued and not yet sent.
    pub fn retract(&self) {
        self.unsent.take();
    }

    /// Sends what has been queued. A failure is ignored: if the debugger has gone, the next read says so.
    pub fn send(&self) {
        let _ = (&self.output).write_all(&self.unsent.take());
    }
}

pub fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl gdbstub::conn::Connection for &Wire {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.unsent.borrow_mut().push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        // The server calls `send` itself, once it has had the chance to replace this answer.
        Ok(())
    }
}
