//! Reads and writes a process's memory through `/proc`, which can write to read-only pages and needs no thread to be
//! stopped.

use std::cell::RefCell;
use std::fs::File;
use std::io::{IoSlice, Read, Seek};
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_writev};

use super::{Mapping, maps};
use crate::base::address::Address;
use crate::target::process::fault_injection::before_request;
use crate::target::process::{Errno, PAGE_SIZE, Pid, errno_of, proc};

/// One address space, which lasts until the process's next `exec`. Its `/proc` files are kept open, because they cannot
/// be opened again once the process has made itself not dumpable.
///
/// An address that is not mapped gives `EIO`; an address space that has gone gives `ESRCH`.
#[derive(Debug)]
pub struct Memory(RefCell<Files>);

#[derive(Debug)]
struct Files {
    /// The thread in whose `/proc` folder the files were opened.
    tid: Pid,
    contents: File,
    maps: File,
}

impl Files {
    fn open(tid: Pid) -> nix::Result<Files> {
        let contents = File::options().read(true).write(true).open(proc::path(tid, "mem"));
        let maps = File::open(proc::path(tid, "maps"));
        Ok(Files {
            tid,
            contents: contents.map_err(proc::gone_if_missing)?,
            maps: maps.map_err(proc::gone_if_missing)?,
        })
    }

    fn mappings(&self) -> nix::Result<Vec<Mapping>> {
        let mut file = &self.maps;
        let mut text = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut text)).map_err(errno_of)?;
        maps::parse_all(&text)
    }
}

impl Memory {
    pub fn open(tid: Pid) -> nix::Result<Memory> {
        Files::open(tid).map(RefCell::new).map(Memory)
    }

    /// The thread in whose `/proc` folder the `mem` and `maps` files were opened. Once that thread has ended, the
    /// mappings cannot be listed, and with the kernel option `proc_mem.force_override=ptrace` code cannot be written.
    /// [`Memory::reopen`] switches to another thread.
    pub fn thread(&self) -> Pid {
        self.0.borrow().tid
    }

    /// Opens the process's memory files again, in the `/proc` folder of `tid`, which is another of its threads. This is
    /// needed when the thread that they were opened through has ended.
    pub fn reopen(&self, tid: Pid) -> nix::Result<()> {
        let files = Files::open(tid)?;
        // Some kernels let the `/proc` files of a thread be opened even if it no longer has an address space, so read
        // the mappings to check that they work.
        files.mappings()?;
        self.0.replace(files);
        Ok(())
    }

    /// The mappings, in the order of their addresses.
    pub fn maps(&self) -> nix::Result<Vec<Mapping>> {
        self.0.borrow().mappings()
    }

    /// Fills `buffer` up to the first page that is not mapped, and returns the number of bytes. Fails if there are
    /// none.
    pub fn read_some(&self, address: Address, buffer: &mut [u8]) -> nix::Result<usize> {
        transferred(buffer.len(), self.0.borrow().contents.read_at(buffer, address.get()))
    }

    pub fn read(&self, address: Address, buffer: &mut [u8]) -> nix::Result<()> {
        if self.read_some(address, buffer)? == buffer.len() { Ok(()) } else { Err(Errno::EIO) }
    }

    pub fn read_vec(&self, address: Address, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_u64(&self, address: Address) -> nix::Result<u64> {
        self.read_words(address).map(|[word]| word)
    }

    /// Reads the pointer at `address`.
    pub fn read_pointer(&self, address: Address) -> nix::Result<Address> {
        self.read_u64(address).map(Address::new)
    }

    pub fn read_words<const N: usize>(&self, address: Address) -> nix::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    /// The bytes from `address` up to the first NUL, but at most `limit` of them.
    pub fn read_c_string(&self, address: Address, limit: usize) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let next = address + text.len() as u64;
            let piece = self.read_vec(next, (limit - text.len()).min((PAGE_SIZE - next.get() % PAGE_SIZE) as usize))?;
            let end = memchr::memchr(0, &piece);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(text)
    }

    pub fn write(&self, address: Address, bytes: &[u8]) -> nix::Result<()> {
        before_request();
        let written = transferred(bytes.len(), self.0.borrow().contents.write_at(bytes, address.get()))?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::EIO) }
    }

    pub fn write_u64(&self, address: Address, value: u64) -> nix::Result<()> {
        self.write(address, &value.to_le_bytes())
    }
}

/// Writes to the memory of `tid` as the program itself could. Unlike [`Memory::write`], this fails on read-only pages.
pub fn store(tid: Pid, address: Address, bytes: &[u8]) -> nix::Result<()> {
    let place = RemoteIoVec { base: address.get() as usize, len: bytes.len() };
    if process_vm_writev(tid, &[IoSlice::new(bytes)], &[place])? == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
}

/// Translates the result of a read or write of `wanted` bytes of `/proc/TID/mem` into the errors that [`Memory`] gives.
fn transferred(wanted: usize, result: std::io::Result<usize>) -> nix::Result<usize> {
    match result.map_err(errno_of) {
        Ok(0) if wanted > 0 => Err(Errno::ESRCH),
        // An address in the upper half of the address space is not a valid file offset.
        Err(Errno::EINVAL | Errno::EOVERFLOW) => Err(Errno::EIO),
        other => other,
    }
}
