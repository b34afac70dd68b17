//! The messages on the socket between the front process and the tracer.
//!
//! A failure to send is ignored on both sides. It means that the other process has ended, which the next read says too.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use crate::target::process::Pid;

/// A message from the tracer to its parent, the front process that the user started. On their socket it is one byte for
/// the kind, and then the payload, if any.
pub enum ToFront {
    /// The tracer has launched the program to monitor. From now on Ctrl-Z is for that program to handle, so the
    /// tracer's parent must not stop at it by itself.
    Launched,
    /// The tracer has detached from the target that it launched.
    Detached,
    /// The tracer asks for what has been typed at the terminal.
    ReadKeys,
    /// Monitoring is over, and the tracer's parent is to exit with this status. The tracer itself stays alive in the
    /// background.
    Finished(u8),
    /// The tracer could not start, for this reason. The text has no length field, and runs until the socket closes.
    SetupFailed(String),
}

impl ToFront {
    const LAUNCHED: u8 = 0;
    const DETACHED: u8 = 1;
    const READ_KEYS: u8 = 2;
    const FINISHED: u8 = 3;
    const SETUP_FAILED: u8 = 4;

    pub fn send(&self, mut socket: &UnixStream) {
        let bytes = match self {
            Self::Launched => vec![Self::LAUNCHED],
            Self::Detached => vec![Self::DETACHED],
            Self::ReadKeys => vec![Self::READ_KEYS],
            Self::Finished(status) => vec![Self::FINISHED, *status],
            Self::SetupFailed(reason) => [&[Self::SETUP_FAILED], reason.as_bytes()].concat(),
        };
        let _ = socket.write_all(&bytes);
    }

    /// Reads the next message. Returns `None` once the tracer has closed the socket.
    pub fn receive(mut socket: &UnixStream) -> Option<Self> {
        let mut read_byte = || {
            let mut byte = [0];
            socket.read_exact(&mut byte).ok().map(|()| byte[0])
        };
        match read_byte()? {
            Self::LAUNCHED => Some(Self::Launched),
            Self::DETACHED => Some(Self::Detached),
            Self::READ_KEYS => Some(Self::ReadKeys),
            Self::FINISHED => Some(Self::Finished(read_byte()?)),
            Self::SETUP_FAILED => {
                // A read error at the end of the text is ignored. It only means that the tracer closed the socket with
                // some relayed signals still unread.
                let mut reason = String::new();
                let _ = socket.read_to_string(&mut reason);
                Some(Self::SetupFailed(reason))
            }
            _ => None,
        }
    }
}

/// A message to the tracer from its parent, the front process that the user started: a signal that the parent has
/// received, or a typed key. On their socket each message is six bytes:
///
/// ```text
///             0          1          2 to 5
/// Signal:   | signal   | to_group | sender |
/// Key:      | 0        | key      | 0      |
/// ```
#[derive(Clone, Copy)]
pub enum ToTracer {
    /// The tracer's parent has received `signal` from `sender`. `to_group` says whether it was sent to the parent's
    /// whole process group, as by Ctrl-C.
    Signal { signal: i32, to_group: bool, sender: Pid },
    /// This byte was typed at the terminal.
    Key(u8),
}

impl ToTracer {
    /// Sends all `messages` with one write.
    pub fn send(messages: impl IntoIterator<Item = Self>, mut socket: &UnixStream) {
        let bytes: Vec<u8> = messages.into_iter().flat_map(Self::encode).collect();
        let _ = socket.write_all(&bytes);
    }

    fn encode(self) -> [u8; 6] {
        match self {
            Self::Signal { signal, to_group, sender } => {
                let [a, b, c, d] = sender.as_raw().to_ne_bytes();
                [signal as u8, to_group.into(), a, b, c, d]
            }
            Self::Key(key) => [0, key, 0, 0, 0, 0],
        }
    }

    pub fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut bytes = [0; 6];
        socket.read_exact(&mut bytes)?;
        Ok(match bytes {
            [0, key, ..] => Self::Key(key),
            [signal, to_group, sender @ ..] => Self::Signal {
                signal: signal.into(),
                to_group: to_group != 0,
                sender: Pid::from_raw(i32::from_ne_bytes(sender)),
            },
        })
    }
}
