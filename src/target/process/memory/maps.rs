//! A process's mappings, and the files behind them.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::base::address::Address;
use crate::target::process::{Errno, Pid, proc};

/// A line of `/proc/TID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: Address,
    pub end: Address,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's inode number, or 0 if no file is behind the mapping.
    pub inode: u64,
    /// A file's path, a name such as `[vdso]`, or empty.
    pub path: PathBuf,
    /// Whether the file has been removed or replaced since it was mapped.
    pub deleted: bool,
}

/// The mappings of the process that `tid` belongs to, in the order of their addresses.
pub fn maps(tid: Pid) -> nix::Result<Vec<Mapping>> {
    parse_all(&proc::read(tid, "maps")?)
}

pub(super) fn parse_all(text: &[u8]) -> nix::Result<Vec<Mapping>> {
    let mappings: Vec<_> = text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect();
    if mappings.is_empty() { Err(Errno::ESRCH) } else { Ok(mappings) }
}

/// Opens the program's file, even if it was deleted or is in another mount namespace. Also returns the path that it
/// had.
pub fn open_executable(tid: Pid) -> Result<(File, PathBuf)> {
    let link = proc::path(tid, "exe");
    let open = || {
        let (path, _) = undeleted(link.read_link()?.as_os_str().as_bytes());
        Ok((File::open(&link)?, path))
    };
    open().map_err(proc::gone_if_missing).with_context(|| format!("cannot read the executable of process {tid}"))
}

/// Takes off the suffix that `/proc` puts behind the path of a deleted file, and says whether it was there.
fn undeleted(name: &[u8]) -> (PathBuf, bool) {
    let kept = name.strip_suffix(b" (deleted)");
    (OsStr::from_bytes(kept.unwrap_or(name)).into(), kept.is_some())
}

impl Mapping {
    pub(super) fn parse(line: &[u8]) -> Option<Mapping> {
        let mut columns = line.splitn(6, |&byte| byte == b' ');
        let mut column = || str::from_utf8(columns.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = column()?.split_once('-')?;
        let permissions = column()?;
        let offset = hex(column()?)?;
        let (major, minor) = column()?.split_once(':')?;
        let inode = column()?.parse().ok()?;
        let (path, deleted) = undeleted(columns.next().unwrap_or_default().trim_ascii_start());
        Some(Mapping {
            start: Address::new(hex(start)?),
            end: Address::new(hex(end)?),
            readable: permissions.contains('r'),
            writable: permissions.contains('w'),
            executable: permissions.contains('x'),
            shared: permissions.contains('s'),
            offset,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode,
            path,
            deleted,
        })
    }

    pub fn contains(&self, address: Address) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn range(&self) -> std::ops::Range<Address> {
        self.start..self.end
    }

    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    /// Whether the kernel provides this mapping to every process, as it does the vDSO.
    pub fn is_from_kernel(&self) -> bool {
        ["[vdso]", "[vvar]", "[vvar_vclock]", "[vsyscall]", "[uprobes]"].iter().any(|name| self.path == Path::new(name))
    }

    pub fn is_vdso(&self) -> bool {
        self.path == Path::new("[vdso]")
    }

    /// Opens the very file that is mapped in the process of `tid`, and never another that has taken its path.
    pub fn open(&self, tid: Pid) -> Result<File> {
        let regular = |path: PathBuf| path.is_file().then(|| File::open(path).ok()).flatten();
        let by_name = [
            proc::path(tid, "root").join(self.path.strip_prefix("/").unwrap_or(&self.path)),
            self.path.clone(),
            proc::path(tid, "exe"),
        ];
        // Only a privileged user may follow the links in `map_files`.
        let exact = regular(proc::path(tid, &format!("map_files/{:x}-{:x}", self.start, self.end)));
        let mut candidates = exact.into_iter().chain(by_name.into_iter().filter_map(regular));
        if let Some(file) = candidates.find(|file| self.is_of(file)) {
            return Ok(file);
        }
        // This call only checks that the thread still exists. If it has gone, that is the error to report, and not the
        // failure to open the mapped file.
        proc::status(tid)?;
        let why = if self.deleted {
            "it was deleted or replaced; restart the program, or run as root"
        } else {
            "it is not readable"
        };
        anyhow::bail!("cannot open {}, which process {tid} has loaded: {why}", self.path.display())
    }

    /// Whether `file` is the file behind this mapping.
    pub(crate) fn is_of(&self, file: &File) -> bool {
        let identity = (self.device, self.inode);
        let stated = file.metadata().map(|file| ((libc::major(file.dev()), libc::minor(file.dev())), file.ino()));
        stated.is_ok_and(|stated| stated == identity) || identity_when_mapped(file) == Some(identity)
    }
}

/// The device and inode that `/proc/self/maps` shows for `file`. On overlayfs and btrfs, `stat` gives different
/// numbers.
fn identity_when_mapped(file: &File) -> Option<((u32, u32), u64)> {
    let mapped = memmap2::MmapOptions::new().len(1).map_raw_read_only(file).ok()?;
    let own =
        maps(Pid::this()).ok()?.into_iter().find(|mapping| mapping.contains(Address::new(mapped.as_ptr() as u64)))?;
    Some((own.device, own.inode))
}
