//! Gets debug files from debuginfod, the service by which distributions and build farms offer them by build id.
//!
//! elfutils' client keeps each file as `CACHE/BUILD_ID/debuginfo`, which it renames into place when it is complete. An
//! empty file there records that no server had it. That layout is not documented, but a file is used only if its build
//! id is right, so a change could only make us miss it.
//!
//! The monitored program may be stopped while a file is wanted, and the client tries a silent server for minutes. So
//! this process waits for all downloads together for at most [`PATIENCE`]. A client that takes longer is left running,
//! for the benefit of a later run.
//!
//! Each client inherits a lock on its build id's directory. The release of that lock shows that the client has ended,
//! which `waitpid` cannot, because the tracer's event loop reaps every child. The lock also keeps other runs, such as
//! parallel tests, from starting the same download.

use std::env;
use std::ffi::CString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nix::fcntl::OFlag;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;

/// The longest that one run waits for downloads, all taken together.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most downloads that a run leaves unfinished. Once it has this many, it asks for no more.
const MOST_UNFINISHED: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long the client believes that no server has a file, unless the cache's `cache_miss_s` says otherwise.
const DEFAULT_MISS_SECONDS: u64 = 600;
const FILE_NAME: &str = "debuginfo";

/// The state of this process's downloads.
struct Downloads {
    /// The part of [`PATIENCE`] that is left.
    time_left: Duration,
    /// The number of files that were still being downloaded when the waiting ended.
    unfinished: usize,
    /// Whether a request has failed for another reason than that no server has the file. The next would fail too.
    has_failed: bool,
}

fn downloads() -> MutexGuard<'static, Downloads> {
    static DOWNLOADS: Mutex<Downloads> =
        Mutex::new(Downloads { time_left: PATIENCE, unfinished: 0, has_failed: false });
    DOWNLOADS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes later downloads go on in the background, with no waiting at all.
pub fn stop_waiting() {
    downloads().time_left = Duration::ZERO;
}

/// The number of debug files that this run has done without, because their downloads had not ended.
pub fn unfinished_count() -> usize {
    downloads().unfinished
}

/// The directory of the client's cache, chosen by the client's own rules. It need not exist.
fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = variable("HOME").unwrap_or_else(|| "/".into());
    let deprecated = || Some(home.join(".debuginfod_client_cache")).filter(|path| path.exists());
    let standard = || variable("XDG_CACHE_HOME").unwrap_or_else(|| home.join(".cache")).join("debuginfod_client");
    variable("DEBUGINFOD_CACHE_PATH").or_else(deprecated).unwrap_or_else(standard)
}

/// The path that the debug file with the hexadecimal `build_id` has in the cache, if it is there.
pub fn cached_path(build_id: &str) -> PathBuf {
    cache().join(build_id).join(FILE_NAME)
}

/// Tries to bring the debug file with the hexadecimal `build_id` into the cache. This does nothing unless the user has
/// named servers in `DEBUGINFOD_URLS`.
pub fn download(build_id: &str) {
    let has_servers = env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.as_bytes().trim_ascii().is_empty());
    let file = cached_path(build_id);
    let mut downloads = downloads();
    if !has_servers || downloads.has_failed || downloads.unfinished >= MOST_UNFINISHED || is_known_miss(&file) {
        return;
    }
    let start = Instant::now();
    let has_ended = request(build_id, downloads.time_left);
    downloads.time_left = downloads.time_left.saturating_sub(start.elapsed());
    match has_ended {
        Ok(true) => downloads.has_failed = !file.exists(),
        Ok(false) => {
            downloads.time_left = Duration::ZERO;
            downloads.unfinished += 1;
        }
        Err(_) => downloads.has_failed = true,
    }
}

/// Whether the cache's `file` records that no server had it lately. The client would only say so again, and starting it
/// takes longer than most runs take to start.
fn is_known_miss(file: &Path) -> bool {
    let Some(miss) = file.metadata().ok().filter(|metadata| metadata.len() == 0) else { return false };
    let setting = fs::read_to_string(cache().join("cache_miss_s")).ok().and_then(|text| text.trim().parse().ok());
    age(&miss) < Duration::from_secs(setting.unwrap_or(DEFAULT_MISS_SECONDS))
}

/// The time since a file was last modified.
fn age(metadata: &fs::Metadata) -> Duration {
    metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// Starts a client for `build_id` unless one is running, and waits for at most `limit`. Returns whether it has ended.
fn request(build_id: &str, limit: Duration) -> Result<bool> {
    let directory = cache().join(build_id);
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    let lock = File::open(&directory)?;
    if try_lock(&lock)? {
        lock.set_modified(SystemTime::now())?;
        start_client(build_id, &lock)?;
    }
    // The directory's age is that of the download. If an earlier run has given up on it, this one does not wait again.
    let deadline = Instant::now() + limit.min(PATIENCE.saturating_sub(age(&lock.metadata()?)));
    // A lock belongs to an open file. The client shares the first one, so another is needed to see the lock go.
    drop(lock);
    let lock = File::open(&directory)?;
    while !try_lock(&lock)? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}

/// Locks `file` unless another holds its lock, and returns whether it did.
fn try_lock(file: &File) -> Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Starts `debuginfod-find`, which keeps `lock` open as its standard input. It may outlive this process, so it gets
/// no other descriptor of ours: a test runner or `make` would wait for the end of a pipe that we have inherited.
/// `std::process` would pass on the tracer's signal mask, under which the client could not be terminated.
fn start_client(build_id: &str, lock: &File) -> Result<()> {
    let mut streams = PosixSpawnFileActions::init()?;
    streams.add_dup2(lock.as_raw_fd(), libc::STDIN_FILENO)?;
    for output in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        streams.add_open(output, "/dev/null", OFlag::O_WRONLY, Mode::empty())?;
    }
    // The list includes the descriptor that reads it. `posix_spawn` ignores that this one is closed by then.
    for entry in fs::read_dir("/proc/self/fd")? {
        let descriptor = entry?.file_name().to_string_lossy().parse()?;
        if descriptor > libc::STDERR_FILENO {
            streams.add_close(descriptor)?;
        }
    }
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETPGROUP)?;
    let mut environment = Vec::new();
    for (name, value) in env::vars_os() {
        environment.push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
    }
    let program = c"debuginfod-find";
    posix_spawnp(program, &streams, &attributes, &[program, c"debuginfo", &CString::new(build_id)?], &environment)?;
    Ok(())
}
