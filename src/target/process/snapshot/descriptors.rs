//! The open files of a process.
//!
//! Nothing is held open for a snapshot, because the other end of a pipe, or whoever waits for a lock, would notice. So
//! what the program has closed since can come back only if it has a name.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::target::process::{Injector, Pid, proc};

/// The open descriptors of a process at one moment, by number.
pub struct Descriptors(BTreeMap<u64, Descriptor>);

struct Descriptor {
    /// The file's path, or a name such as `pipe:[12]`.
    name: PathBuf,
    file: Metadata,
    flags: i32,
    position: u64,
}

fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

impl Descriptor {
    fn read(tid: Pid, fd: u64) -> Option<Descriptor> {
        let link = proc::path(tid, &format!("fd/{fd}"));
        let details = proc::read_text(tid, &format!("fdinfo/{fd}")).ok()?;
        Some(Descriptor {
            name: link.read_link().ok()?,
            file: link.metadata().ok()?,
            flags: i32::from_str_radix(proc::field(&details, "flags")?, 8).ok()?,
            position: proc::field(&details, "pos")?.parse::<i64>().ok()? as u64,
        })
    }

    /// Whether the descriptor leads to a file or a folder, which has a position and can be opened again by name.
    fn is_stored(&self) -> bool {
        self.file.is_file() || self.file.is_dir()
    }

    /// Whether both descriptors lead to the same file, with the same access mode.
    fn is_like(&self, other: &Descriptor) -> bool {
        // Descriptors for epoll, timers and their like all share one anonymous inode, so their names in `/proc` must be
        // compared too.
        is_same_file(&self.file, &other.file)
            && (self.is_stored() || self.name == other.name)
            && (self.flags ^ other.flags) & libc::O_ACCMODE == 0
    }
}

impl Descriptors {
    pub fn read(tid: Pid) -> Result<Descriptors> {
        let numbers = proc::descriptors(tid)?.into_iter();
        let read = |fd| Ok((fd, Descriptor::read(tid, fd).with_context(|| format!("cannot examine descriptor {fd}"))?));
        numbers.map(read).collect::<Result<_>>().map(Descriptors)
    }

    fn find(&self, fd: u64, like: &Descriptor) -> Option<&Descriptor> {
        self.0.get(&fd).filter(|own| own.is_like(like))
    }

    /// Fails if the process `tid` has, since the snapshot, closed one of these descriptors that cannot be opened again,
    /// such as a pipe or a deleted file.
    pub fn require_restorable(&self, tid: Pid) -> Result<()> {
        let present = Descriptors::read(tid)?;
        for (fd, closed) in self.0.iter().filter(|(fd, saved)| present.find(**fd, saved).is_none()) {
            ensure!(
                closed.is_stored() && closed.name.metadata().is_ok_and(|file| is_same_file(&file, &closed.file)),
                "the program has closed descriptor {fd} ({}), which cannot be opened again",
                closed.name.display()
            );
        }
        Ok(())
    }

    /// Gives the process the descriptors of the snapshot again: it closes those opened since, reopens those closed
    /// since, and puts back the positions in files.
    pub fn restore(&self, target: &mut Injector) -> Result<()> {
        let present = Descriptors::read(target.tid())?;
        for (&fd, _) in present.0.iter().filter(|(fd, open)| self.find(**fd, open).is_none()) {
            // The descriptor is closed even if the call reports an error.
            let _ = target.syscall(libc::SYS_close, &[fd]);
        }
        for (&fd, saved) in &self.0 {
            let kept = present.find(fd, saved);
            if kept.is_none() {
                let opened = target.open(&saved.name, saved.flags)?;
                if opened != fd {
                    target.syscall(libc::SYS_dup3, &[opened, fd, (saved.flags & libc::O_CLOEXEC) as u64])?;
                    target.syscall(libc::SYS_close, &[opened])?;
                }
            }
            // A file's position is rolled back to the snapshot's, except for stdout and stderr. Other processes write
            // to those too, and share their position.
            let is_shared_output =
                kept.is_some() && [1, 2].iter().filter_map(|fd| self.0.get(fd)).any(|it| it.is_like(saved));
            if saved.is_stored() && !is_shared_output && kept.map_or(0, |kept| kept.position) != saved.position {
                target.syscall(libc::SYS_lseek, &[fd, saved.position, libc::SEEK_SET as u64])?;
            }
        }
        Ok(())
    }
}
