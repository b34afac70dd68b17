//! What the numbers in a goroutine's status mean. They are read from the names that the runtime has for its tracebacks.

use anyhow::{Context, Result};

use super::code::Code;
use crate::base::address::FileAddress;

/// The bit of a goroutine's status word which says that the garbage collector is scanning its stack, and may be moving
/// it.
const BEING_SCANNED: u64 = 0x1000;
/// How many entries are read from the Go runtime's array of names for goroutine statuses. The runtime has twelve, and
/// what lies beyond them has none of the names that matter.
const MOST_STATUSES: u64 = 32;
const STRING_SIZE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The goroutine has never started, has ended, or is reserved for a thread that C code has made.
    Unused,
    /// The goroutine is parked until something wakes it.
    Waiting,
    /// The goroutine is not running, but will go on without being woken. Its pc and stack pointer are saved.
    Suspended,
    /// The goroutine is running, or its stack may be moving. An unknown status counts as this one, so that it is never
    /// taken for a leak.
    Active,
}

#[derive(Clone, Debug)]
pub struct Statuses(Vec<Status>);

impl Statuses {
    pub fn read(code: &Code) -> Result<Statuses> {
        let lists = code.taken_addresses("runtime.goroutineheader");
        let found = lists.into_iter().find_map(|list| Statuses::named_at(code, list));
        found.context("its runtime.goroutineheader has no names for the statuses of goroutines")
    }

    fn named_at(code: &Code, list: FileAddress) -> Option<Statuses> {
        let name = |number: u64| {
            let text = code.module.go_pointer(list, number * STRING_SIZE)?;
            let length = code.module.go_word(list, number * STRING_SIZE + 8)?;
            code.module.bytes(text)?.get(..length as usize)
        };
        let status = |number| match name(number) {
            Some(b"idle" | b"dead" | b"waiting for cgo callback") => Status::Unused,
            Some(b"waiting" | b"leaked") => Status::Waiting,
            Some(b"runnable" | b"syscall" | b"preempted") => Status::Suspended,
            _ => Status::Active,
        };
        let statuses: Vec<Status> = (0..MOST_STATUSES).map(status).collect();
        let is_the_list = name(0) == Some(b"idle") && statuses.contains(&Status::Waiting);
        is_the_list.then_some(Statuses(statuses))
    }

    pub fn of(&self, number: u64) -> Status {
        match self.0.get((number & !BEING_SCANNED) as usize) {
            Some(Status::Unused) => Status::Unused,
            Some(&status) if number & BEING_SCANNED == 0 => status,
            _ => Status::Active,
        }
    }
}
