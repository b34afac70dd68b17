//! What is left of a read or write that a stop has cut short.

use std::collections::VecDeque;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use libc::*;
use nix::sys::socket::{SockType, sockopt};

use super::descriptor;
use crate::base::address::Address;
use crate::target::process::{Lineage, Memory, Pid, Registers, is_unconfined, proc};

/// The most bytes that the kernel moves in one call. A call that returns this count was not cut short.
const MOST_MOVED_AT_ONCE: u64 = 0x7FFF_F000;

/// The part of a read or write that has yet to be done.
pub struct Transfer {
    pieces: VecDeque<Piece>,
    call: PieceCall,
}

/// One contiguous buffer of a transfer, as in a `struct iovec`.
#[derive(Clone, Copy, Default)]
struct Piece {
    address: u64,
    length: u64,
}

/// The system call with which an interrupted read or write is continued, one buffer at a time. The arguments that are
/// not named here stay as the program gave them.
#[derive(Clone, Copy)]
enum PieceCall {
    /// The call `number(fd, address, length, flags)`, such as `write` or `sendto`.
    Descriptor { number: i64, flags: u64 },
    /// The call `getrandom(address, length, flags)`.
    Random,
    /// The call `sendfile(to, from, offset, length)`. The kernel advances the offset itself, so a retry changes only
    /// the length.
    File,
}

impl Transfer {
    /// Works out what is left of the system call that has returned with the registers `call`. Returns `None` unless it
    /// is a read or write that would have moved more bytes if the tracer had not interrupted it.
    pub fn of(tid: Pid, call: &Registers, memory: &Memory) -> Option<Transfer> {
        if call.rax as i64 <= 0 {
            return None;
        }
        let mut transfer = Transfer::requested_by(tid, call, memory)?;
        transfer.advance(call.rax);
        let fd = call.rdi as i32;
        let can_be_cut_short = match transfer.call {
            PieceCall::Descriptor { flags, .. } if flags as i32 & MSG_DONTWAIT != 0 => false,
            // A signal can cut short a `sendfile` between files, but never a plain write to a regular file. A short
            // count from such a write is therefore not the tracer's doing, and is left as it is.
            PieceCall::Descriptor { .. } if proc::descriptor(tid, fd).is_some_and(|file| file.is_file()) => false,
            PieceCall::Descriptor { .. } | PieceCall::File => {
                is_endless(tid, fd) || !proc::descriptor_is_nonblocking(tid, fd)
            }
            PieceCall::Random => true,
        };
        let was_cut_short = !transfer.is_complete() && call.rax < MOST_MOVED_AT_ONCE && can_be_cut_short;
        was_cut_short.then_some(transfer)
    }

    /// All the buffers that the read or write with the registers `call` was asked to move, or `None` if it is not a
    /// system call that can be continued.
    #[expect(non_upper_case_globals, reason = "libc's names")]
    fn requested_by(tid: Pid, call: &Registers, memory: &Memory) -> Option<Transfer> {
        let one_piece = |address: u64, length: u64| VecDeque::from([Piece { address, length }]);
        let single = || one_piece(call.rsi, call.rdx);
        // A retry may use another system call than the program did, such as `write` for the rest of a `writev`. An
        // unknown seccomp filter might not allow that.
        let may_vary = || is_unconfined(tid, Lineage::Attached).unwrap_or(false);
        let vector = |address: u64, count: u64| {
            if !may_vary() {
                return None;
            }
            let piece = |index: u64| {
                let [address, length] = memory.read_words(Address::new(address.wrapping_add(16 * index))).ok()?;
                Some(Piece { address, length })
            };
            (0..count.min(UIO_MAXIOV as u64)).map(piece).collect::<Option<VecDeque<_>>>()
        };
        let message =
            || memory.read_words(Address::new(call.rsi)).ok().and_then(|[_, _, address, count]| vector(address, count));
        let by = |number: i64, flags: u64| PieceCall::Descriptor { number, flags };
        let fd = call.rdi as i32;
        // A retry passes `MSG_NOSIGNAL`. A socket raises SIGPIPE only if a call has sent nothing, and the program's own
        // call has sent something already, so it would not have got the signal.
        let by_send = |flags: u64| by(SYS_sendto, flags | MSG_NOSIGNAL as u64);
        let by_write = || {
            let is_socket = proc::descriptor(tid, fd).is_some_and(|file| file.file_type().is_socket());
            if is_socket && may_vary() { by_send(0) } else { by(SYS_write, 0) }
        };
        // A `recvmsg` is not continued if it asks for ancillary data. A retry would lose that data, and such a caller
        // expects short counts anyway.
        let has_no_control =
            || memory.read_words(Address::new(call.rsi)).is_ok_and(|[_, _, _, _, control]| control == 0);
        let (pieces, piece_call) = match call.orig_rax as i64 {
            SYS_write => (single(), by_write()),
            SYS_writev => (vector(call.rsi, call.rdx)?, by_write()),
            // With no offset and no flags, this is `writev`.
            SYS_pwritev2 if call.r10 == u64::MAX && call.r9 as i32 == 0 => (vector(call.rsi, call.rdx)?, by_write()),
            SYS_sendto => (single(), by_send(call.r10)),
            SYS_sendmsg => (message()?, by_send(call.rdx)),
            SYS_sendfile => (one_piece(0, call.r10), PieceCall::File),
            SYS_recvfrom if waits_for_all(tid, fd, call.r10) => (single(), by(SYS_recvfrom, call.r10)),
            SYS_recvmsg if waits_for_all(tid, fd, call.rdx) && has_no_control() => {
                (message()?, by(SYS_recvfrom, call.rdx))
            }
            SYS_read if is_endless(tid, fd) => (single(), by(SYS_read, 0)),
            SYS_readv if is_endless(tid, fd) => (vector(call.rsi, call.rdx)?, by(SYS_read, 0)),
            SYS_getrandom => (one_piece(call.rdi, call.rsi), PieceCall::Random),
            _ => return None,
        };
        Some(Transfer { pieces, call: piece_call })
    }

    pub fn is_complete(&self) -> bool {
        self.pieces.is_empty()
    }

    /// Removes the first `moved` bytes, which have now been read or written, from the buffers that the interrupted
    /// system call has left to do.
    pub fn advance(&mut self, mut moved: u64) {
        while let Some(Piece { address, length }) = self.pieces.pop_front() {
            if moved < length {
                self.pieces.push_front(Piece { address: address.wrapping_add(moved), length: length - moved });
                return;
            }
            moved -= length;
        }
    }

    /// Changes the registers `call`, which repeat the program's interrupted read or write, so that the call moves the
    /// first buffer that is still unfinished.
    pub fn next_attempt(&self, call: Registers) -> Registers {
        let Piece { address, length } = self.pieces.front().copied().unwrap_or_default();
        match self.call {
            PieceCall::Descriptor { number, flags } => {
                Registers { rax: number as u64, rsi: address, rdx: length, r10: flags, r8: 0, r9: 0, ..call }
            }
            PieceCall::Random => Registers { rdi: address, rsi: length, ..call },
            PieceCall::File => Registers { r10: length, ..call },
        }
    }
}

/// Whether a receive with `flags` returns only with a full buffer. For a datagram socket, `MSG_WAITALL` means nothing.
fn waits_for_all(tid: Pid, fd: i32, flags: u64) -> bool {
    flags as i32 & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL
        && descriptor::socket_option(tid, fd, sockopt::SockType).is_some_and(|kind| kind == SockType::Stream)
}

/// Whether a descriptor leads to `/dev/zero`, `/dev/full` or a random device, which always fill a buffer.
fn is_endless(tid: Pid, fd: i32) -> bool {
    const MEMORY_DEVICES: u32 = 1;
    const ENDLESS: [u32; 4] = [5, 7, 8, 9];
    proc::descriptor(tid, fd).is_some_and(|file| {
        let device = file.rdev();
        file.file_type().is_char_device() && major(device) == MEMORY_DEVICES && ENDLESS.contains(&minor(device))
    })
}
