//! Tells whether a module's file has been overwritten in place, as `cp` does, which changes what is mapped from it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

/// The number of bytes that are kept from the start of a file. They hold its headers and, as a rule, its build id.
const HEAD_SIZE: u64 = 2048;

/// A module's file, and how it was when it was opened. It is kept open because it may be renamed or deleted too.
pub struct Origin {
    file: File,
    size: u64,
    modified: SystemTime,
    head: Vec<u8>,
}

impl Origin {
    pub fn new(file: &File) -> io::Result<Origin> {
        let metadata = file.metadata()?;
        let size = metadata.len();
        Ok(Origin { file: file.try_clone()?, size, modified: metadata.modified()?, head: read_head(file, size)? })
    }

    /// Whether the file may have other contents now. If the module's `build_id` is still in place, a new time of
    /// modification alone does not count, since `touch` or a copy of the same build changes nothing.
    pub fn is_overwritten(&self, build_id: Option<&[u8]>) -> bool {
        let is_identified = build_id.is_some_and(|id| memchr::memmem::find(&self.head, id).is_some());
        let is_same = || -> io::Result<bool> {
            let metadata = self.file.metadata()?;
            Ok(metadata.len() == self.size
                && (is_identified || metadata.modified()? == self.modified)
                && read_head(&self.file, self.size)? == self.head)
        };
        !is_same().unwrap_or(false)
    }
}

fn read_head(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut head = vec![0; size.min(HEAD_SIZE) as usize];
    file.read_exact_at(&mut head, 0)?;
    Ok(head)
}
