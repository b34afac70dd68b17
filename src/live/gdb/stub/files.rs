//! Tells the debugger which files the program is made of, and lets it read them.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use gdbstub::target::TargetResult;
use gdbstub::target::ext::host_io::*;
use gdbstub::target::ext::{auxv::Auxv, exec_file::ExecFile, libraries::LibrariesSvr4};

use super::target::{StubTarget, refuse, supports};
use crate::target::process::loader::{self, LoadedObject, Rendezvous};
use crate::target::process::{Memory, Pid, maps, open_executable, proc};

/// Copies up to `length` bytes of `whole`, from `offset` on, into `buffer`, and returns how many there were. GDB's
/// remote protocol transfers long answers in such parts.
pub fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let length = length.min(rest.len()).min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

/// Whether a path leads to the same file for the thread `tid` as for the tracer, which it may not in a container.
pub fn shares_our_files(tid: Pid) -> bool {
    ["root", "ns/mnt"]
        .iter()
        .all(|entry| identity(&proc::path(tid, entry)) == identity(&proc::path(Pid::this(), entry)))
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// The path by which the tracer reaches what the thread `tid` calls `path`. A path in `/proc` is left as it is, because
/// the debugger names threads by the tracer's ids for them.
fn reach(tid: Pid, path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(_) if path.starts_with("/proc") => path.into(),
        Ok(relative) => proc::path(tid, "root").join(relative),
        Err(_) => proc::path(tid, "cwd").join(path),
    }
}

/// The dynamic loader's list of objects. It is empty for a static program, and before the loader has run.
pub fn loaded_objects(tid: Pid) -> nix::Result<Vec<LoadedObject>> {
    let memory = Memory::open(tid)?;
    match loader::find_rendezvous(&memory, &proc::auxv(tid)?)? {
        Some(address) => Rendezvous::read(&memory, address)?.objects(&memory),
        None => Ok(Vec::new()),
    }
}

/// The shared libraries of the process, in the XML of GDB's `qXfer:libraries-svr4:read`.
fn library_list(tid: Pid) -> nix::Result<String> {
    let objects = loaded_objects(tid)?;
    let mappings = maps(tid)?;
    let main = objects.first().map(|program| format!(r#" main-lm="{:#x}""#, program.entry)).unwrap_or_default();
    let mut xml = format!(r#"<library-list-svr4 version="1.0"{main}>"#);
    for LoadedObject { entry, namespace, bias, dynamic, name } in objects.iter().skip(1) {
        // A relative name was relative to a directory that the program may have left, so the mapping's path is used.
        // The vDSO has no file at all, and is left out.
        let mapped = || mappings.iter().find(|mapping| mapping.contains(*dynamic) && mapping.inode != 0);
        let Some(path) = (if name.is_absolute() { Some(name) } else { mapped().map(|mapping| &mapping.path) }) else {
            continue;
        };
        let path = path.to_string_lossy().replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
        let path = path.replace(char::is_control, "?");
        let _ = write!(xml, r#"<library name="{path}" lm="{entry:#x}" l_addr="{bias:#x}" l_ld="{dynamic:#x}""#);
        let _ = write!(xml, r#" lmid="{namespace:#x}"/>"#);
    }
    Ok(xml + "</library-list-svr4>")
}

impl LibrariesSvr4 for StubTarget<'_> {
    fn get_libraries_svr4(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(library_list(self.live_thread()).map_err(refuse)?.as_bytes(), offset, length, buffer))
    }
}

impl Auxv for StubTarget<'_> {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(proc::auxv(self.live_thread()).map_err(refuse)?.bytes(), offset, length, buffer))
    }
}

impl ExecFile for StubTarget<'_> {
    fn get_exec_file(
        &self,
        _: Option<gdbstub::common::Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let tid = self.live_thread();
        let (_, path) = open_executable(tid).map_err(refuse)?;
        let link = proc::path(tid, "exe");
        // If the executable has been rebuilt since the program started, its path leads to the new file. Only
        // `/proc/TID/exe` still leads to the one that runs.
        let path = if identity(&reach(tid, &path)) == identity(&link) { path } else { link };
        Ok(copy_part(path.as_os_str().as_bytes(), offset, length, buffer))
    }
}

impl HostIo for StubTarget<'_> {
    supports! {
        support_open: HostIoOpenOps,
        support_close: HostIoCloseOps,
        support_pread: HostIoPreadOps,
        support_fstat: HostIoFstatOps,
        support_readlink: HostIoReadlinkOps,
    }
}

impl StubTarget<'_> {
    fn file(&self, fd: u32) -> HostIoResult<&File, Self> {
        self.files.get(&fd).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }

    fn reach(&self, name: &[u8]) -> PathBuf {
        reach(self.live_thread(), OsStr::from_bytes(name).as_ref())
    }
}

impl HostIoOpen for StubTarget<'_> {
    fn open(&mut self, name: &[u8], flags: HostIoOpenFlags, _: HostIoOpenMode) -> HostIoResult<u32, Self> {
        if flags.intersects(HostIoOpenFlags::O_WRONLY | HostIoOpenFlags::O_RDWR) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let path = self.reach(name);
        // Opening a pipe or a device could block the tracer.
        if !path.metadata()?.is_file() {
            return Err(HostIoError::Errno(HostIoErrno::EINVAL));
        }
        let file = File::open(path)?;
        let fd = std::os::fd::AsRawFd::as_raw_fd(&file) as u32;
        self.files.insert(fd, file);
        Ok(fd)
    }
}

impl HostIoClose for StubTarget<'_> {
    fn close(&mut self, fd: u32) -> HostIoResult<(), Self> {
        self.files.remove(&fd).map(drop).ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for StubTarget<'_> {
    fn pread(&mut self, fd: u32, count: usize, offset: u64, buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let count = count.min(buffer.len());
        Ok(self.file(fd)?.read_at(&mut buffer[..count], offset)?)
    }
}

impl HostIoFstat for StubTarget<'_> {
    fn fstat(&mut self, fd: u32) -> HostIoResult<HostIoStat, Self> {
        let file = self.file(fd)?.metadata()?;
        Ok(HostIoStat {
            st_dev: file.dev() as u32,
            st_ino: file.ino() as u32,
            st_mode: HostIoOpenMode::from_bits_truncate(file.mode()),
            st_nlink: file.nlink() as u32,
            st_uid: file.uid(),
            st_gid: file.gid(),
            st_rdev: file.rdev() as u32,
            st_size: file.size(),
            st_blksize: file.blksize(),
            st_blocks: file.blocks(),
            st_atime: file.atime() as u32,
            st_mtime: file.mtime() as u32,
            st_ctime: file.ctime() as u32,
        })
    }
}

impl HostIoReadlink for StubTarget<'_> {
    fn readlink(&mut self, name: &[u8], buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        Ok(copy_part(self.reach(name).read_link()?.as_os_str().as_bytes(), 0, usize::MAX, buffer))
    }
}
