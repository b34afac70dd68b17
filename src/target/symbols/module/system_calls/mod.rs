//! Finds the instructions with which a module makes system calls.
//!
//! Decoding all of a large module is slow, so the search is for the two bytes of such an instruction, and only the
//! function around each match is decoded.
//!
//! - `candidates` tells an instruction from a part of another, and from data.
//! - `paths` finds the instructions that lead to a call, and the numbers that they can bring.

mod candidates;
mod paths;

use std::collections::BTreeSet;
use std::ops::Range;

use self::candidates::{Candidate, Classifier};
use self::paths::Paths;
use super::Module;
use crate::base::address::FileAddress;
use crate::target::arch::system_call::{ENCODINGS, ends_as_restorer};
use crate::target::arch::{Instruction, SYSCALL_LENGTH};

const EXIT: u32 = libc::SYS_exit as u32;
const MUNMAP: u32 = libc::SYS_munmap as u32;
/// The function in which a thread of Go's lets others reuse its stack, and then exits.
const GO_THREAD_EXIT: &[u8] = b"runtime.exitThread";

/// All that may make a system call in one module.
#[derive(Default)]
pub struct SystemCalls {
    pub sites: Vec<SystemCallSite>,
    pub unobservable: Vec<UnobservableCall>,
    /// The addresses of bytes that may be a system call or may be data. A probe must not change them.
    pub doubtful: Vec<FileAddress>,
    /// The pieces of code with system calls for which [`Module::extent`] has no bounds.
    pub(super) pieces: Vec<Range<FileAddress>>,
}

/// A `syscall` instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemCallSite {
    pub address: FileAddress,
    /// The calls that it can make, or `None` if its number is not known before it runs.
    pub numbers: Option<BTreeSet<u32>>,
    /// The instructions that fall through or branch to it. `None` if it is also reached in another way, as by a call.
    pub predecessors: Option<Vec<FileAddress>>,
    /// The address of the next instruction, unless there is none or it must not be probed.
    pub next: Option<FileAddress>,
}

/// A system call at which no probe can check an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnobservableCall {
    /// An instruction that can be probed, and that a thread passes on its way to the call.
    pub witness: FileAddress,
    pub obstacle: SystemCallObstacle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCallObstacle {
    /// The instruction is `int 0x80`.
    ThirtyTwoBit,
    /// A thread gives up its stack and then calls `exit`. A probe there would write to memory that may be another's.
    /// `has_unmapped` says that the thread gives it up by `munmap`, whose return cannot be probed either.
    ExitWithoutStack { has_unmapped: bool },
}

impl SystemCallSite {
    pub fn can_make(&self, number: u32) -> bool {
        self.numbers.as_ref().is_none_or(|numbers| numbers.contains(&number))
    }

    fn makes_only(&self, number: u32) -> bool {
        self.numbers.as_ref().is_some_and(|numbers| numbers.iter().eq(&[number]))
    }
}

impl SystemCallObstacle {
    /// Whether it may hide the entry, or else the return, of the system call `number`.
    pub fn hides(self, number: u32, is_return: bool) -> bool {
        match self {
            SystemCallObstacle::ThirtyTwoBit => true,
            SystemCallObstacle::ExitWithoutStack { has_unmapped } if is_return => has_unmapped && number == MUNMAP,
            SystemCallObstacle::ExitWithoutStack { .. } => number == EXIT,
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            SystemCallObstacle::ThirtyTwoBit => "the program makes a 32-bit system call, with `int 0x80`",
            SystemCallObstacle::ExitWithoutStack { .. } => "a thread gives up its stack before it exits",
        }
    }
}

impl SystemCalls {
    pub(super) fn find(module: &Module) -> SystemCalls {
        let mut found = SystemCalls::default();
        for section in code_of(module) {
            let bytes = module.bytes_in(&section);
            let mut offsets: Vec<usize> =
                ENCODINGS.iter().flat_map(|it| memchr::memmem::find_iter(bytes, it)).collect();
            // Unwinders and debuggers know a signal's frame by the bytes of the restorer, so those stay as they are.
            offsets.retain(|&offset| !ends_as_restorer(&bytes[..offset]));
            offsets.sort_unstable();

            let mut classifier = Classifier::new(module, section.clone());
            let mut calls = Vec::new();
            for address in offsets.into_iter().map(|offset| section.start + offset as u64) {
                match classifier.classify(address) {
                    Candidate::Call { instruction, code } => calls.push((code, instruction)),
                    Candidate::Doubtful => found.doubtful.push(address),
                    Candidate::NoCall => {}
                }
            }
            for group in calls.chunk_by(|(one, _), (next, _)| one == next) {
                found.add_function(module, &group[0].0, group.iter().map(|(_, call)| call));
            }
        }
        found
    }

    /// Adds the `calls` that are in `code`, which is a function or a piece of one.
    fn add_function<'a>(
        &mut self,
        module: &Module,
        code: &Range<FileAddress>,
        calls: impl Iterator<Item = &'a Instruction>,
    ) {
        if module.extent(code.start).is_none() {
            self.pieces.push(code.clone());
        }
        let paths = Paths::around(module, code);
        let is_go_exit = module.go_function(code.start).is_some_and(|it| it.name().as_bytes() == GO_THREAD_EXIT);
        for call in calls {
            let address = call.address();
            if call.is_32_bit_system_call() {
                self.unobservable
                    .push(UnobservableCall { witness: address, obstacle: SystemCallObstacle::ThirtyTwoBit });
                continue;
            }
            let has_next = call.end() < code.end || module.extent(call.end()).is_some();
            let site = SystemCallSite {
                address,
                numbers: paths.numbers_at(address),
                predecessors: paths.predecessors_of(address),
                next: has_next.then(|| call.end()),
            };
            // This is how musl ends a detached thread.
            let unmapping = self.sites.last_mut().filter(|last| {
                let mut between = module.instructions(last.address + SYSCALL_LENGTH..address);
                last.makes_only(MUNMAP) && code.contains(&last.address) && between.all(|it| it.is_straight())
            });
            let (witness, has_unmapped) = match unmapping {
                Some(last) if site.makes_only(EXIT) => {
                    last.next = None;
                    (last.predecessors.iter().flatten().next().copied().unwrap_or(last.address), true)
                }
                _ if is_go_exit => (code.start, false),
                _ => {
                    self.sites.push(site);
                    continue;
                }
            };
            let obstacle = SystemCallObstacle::ExitWithoutStack { has_unmapped };
            self.unobservable.push(UnobservableCall { witness, obstacle });
        }
    }
}

/// The sections of `module` that hold instructions or, if it has no section headers, its executable segments.
fn code_of(module: &Module) -> Vec<Range<FileAddress>> {
    let sections = module.elf.code();
    if !sections.is_empty() {
        return sections;
    }
    module.elf.segments.iter().filter(|segment| segment.executable).map(|segment| segment.addresses.clone()).collect()
}
