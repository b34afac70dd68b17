//! The socket, or the pair of streams, on which the tracer waits for a debugger.

use std::fs::{File, Permissions};
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{dup2_stdin, dup2_stdout, geteuid};
use tempfile::{TempDir, TempPath};

use super::wire::Wire;
use crate::output::report;

/// A place that a debugger can connect to. Dropping it removes any socket file and folder that it created.
pub enum Listener {
    Unix { socket: UnixListener, path: TempPath, _directory: Option<TempDir> },
    Tcp(TcpListener),
    Stdio { input: OwnedFd, output: OwnedFd },
}

impl Listener {
    /// Listens on `address`, which is a socket's path, `HOST:PORT`, `:PORT` for this machine only, or `-` for stdin and
    /// stdout.
    pub fn bind(address: &str) -> Result<Listener> {
        let port = address.rsplit_once(':').filter(|(host, port)| !host.contains('/') && port.parse::<u64>().is_ok());
        let tcp = |address: &str| Ok(Listener::Tcp(TcpListener::bind(address)?));
        match port {
            None if address == "-" => Self::take_stdio(),
            None => Self::unix(address.into(), None),
            Some(("", port)) => tcp(&format!("127.0.0.1:{port}")),
            Some(_) => tcp(address),
        }
        .with_context(|| format!("cannot listen for a debugger on {address}"))
    }

    /// Listens on a socket in a new directory that only this user can enter.
    pub fn private() -> Result<Listener> {
        let under = |parent: &Path| {
            let directory = tempfile::Builder::new()
                .prefix("monitor-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            Self::unix(directory.path().join("gdb"), Some(directory))
        };
        // The path must fit in a socket address, and be one word on GDB's command line.
        let preferred = std::env::temp_dir();
        let is_plain =
            preferred.to_str().is_some_and(|path| path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)));
        if is_plain && let Ok(listener) = under(&preferred) {
            return Ok(listener);
        }
        let socket = under("/tmp".as_ref());
        socket.context("cannot create a socket for the debugger; set TMPDIR to a writable directory with a short name")
    }

    fn unix(path: PathBuf, directory: Option<TempDir>) -> Result<Listener> {
        if is_stale_socket(&path) {
            std::fs::remove_file(&path)?;
        }
        let socket = UnixListener::bind(&path)?;
        let path = TempPath::try_from_path(path)?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        Ok(Listener::Unix { socket, path, _directory: directory })
    }

    /// Takes stdin and stdout for the connection. As under gdbserver, a program that is launched after this reads
    /// nothing, and writes to stderr.
    fn take_stdio() -> Result<Listener> {
        let input = std::io::stdin().as_fd().try_clone_to_owned()?;
        let output = std::io::stdout().as_fd().try_clone_to_owned()?;
        dup2_stdin(File::open("/dev/null")?)?;
        dup2_stdout(report::message_stream())?;
        Ok(Listener::Stdio { input, output })
    }

    /// The address for GDB's `target remote`. There is none for stdin and stdout, where the debugger is connected
    /// already.
    pub fn address(&self) -> Result<Option<String>> {
        Ok(match self {
            Listener::Unix { path, .. } => Some(path.display().to_string()),
            Listener::Tcp(socket) => Some(socket.local_addr()?.to_string()),
            Listener::Stdio { .. } => None,
        })
    }

    /// A descriptor that becomes readable when there is a connection to accept.
    pub fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Listener::Unix { socket, .. } => socket.as_fd(),
            Listener::Tcp(socket) => socket.as_fd(),
            Listener::Stdio { input, .. } => input.as_fd(),
        }
    }

    /// Accepts a connection. Returns `None` if it came to a Unix socket from another user than this one or root, and so
    /// has been turned away.
    pub fn accept(&self) -> Result<Option<Wire>> {
        let (input, output) = match self {
            Listener::Unix { socket, .. } => {
                let (stream, _) = socket.accept()?;
                if ![0, geteuid().as_raw()].contains(&getsockopt(&stream, PeerCredentials)?.uid()) {
                    return Ok(None);
                }
                (stream.try_clone()?.into(), stream.into())
            }
            Listener::Tcp(socket) => {
                let (stream, _) = socket.accept()?;
                stream.set_nodelay(true)?;
                (stream.try_clone()?.into(), stream.into())
            }
            Listener::Stdio { input, output } => (input.try_clone()?, output.try_clone()?),
        };
        Ok(Some(Wire::new(input, output)))
    }
}

/// Whether `path` is a socket that nobody has open. Connecting a datagram socket finds that out without disturbing a
/// live listener, for which the kernel answers that it is of another type.
fn is_stale_socket(path: &Path) -> bool {
    let is_refused = |error: std::io::Error| error.kind() == std::io::ErrorKind::ConnectionRefused;
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixDatagram::unbound().and_then(|socket| socket.connect(path)).is_err_and(is_refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_socket_is_private_and_leaves_nothing_behind() {
        let listener = Listener::private().unwrap();
        let path = PathBuf::from(listener.address().unwrap().unwrap());
        let directory = path.parent().unwrap();
        assert_eq!(directory.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        drop(listener);
        assert!(!directory.exists());
    }

    #[test]
    fn a_path_that_is_in_use_is_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let [file, socket] = ["file", "socket"].map(|name| directory.path().join(name).display().to_string());
        std::fs::write(&file, "kept").unwrap();
        let _first = Listener::bind(&socket).unwrap();
        for path in [file, socket] {
            assert!(Listener::bind(&path).is_err());
            assert!(Path::new(&path).exists());
        }
    }
}
