//! Runs generated code in this process: for `replay`, and for a target that cannot be given code.
//!
//! `formula`, `spec` and `initial` evaluate single expressions this way. `parked` and `snapshot` set instances aside
//! and bring them back.

mod formula;
mod initial;
mod mapping;
mod parked;
mod snapshot;
mod spec;

use std::cell::RefCell;
use std::io::IoSliceMut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::getpid;

pub use self::formula::{Calculator, Formula};
use self::mapping::{Mapping, Mappings};
pub use self::parked::Parked;
pub use self::snapshot::{Rewinder, Snapshot};
pub use self::spec::{CompiledSpec, SpecArgument};
use crate::engine::codegen::emit::compile;
use crate::engine::layout::memory::shared;
use crate::engine::layout::upcall::{EnginePlacement, Upcall};
use crate::engine::machine::{Machine, WORTH_HUGE_PAGES};
use crate::engine::tracer_side::Engine;
use crate::engine::tracer_side::ThreadingMode;
use crate::target::probe::frame;

/// The frame with which generated code is called inside this process. It has the layout of a probe's saved registers,
/// followed by spare words that pass a trace event's arguments in, or an expression's results out.
#[derive(Clone)]
pub struct LocalFrame([u64; frame::FULL_SIZE / 8 + LocalFrame::SPARE_WORDS]);

impl LocalFrame {
    pub const SPARE_WORDS: usize = 512;

    /// The byte offset of spare word number `index`. Spare words follow the saved registers in the frame, and carry
    /// arguments and results.
    pub const fn spare(index: usize) -> i32 {
        (frame::FULL_SIZE + 8 * index) as i32
    }

    pub fn set(&mut self, offset: i32, word: u64) {
        self.0[offset as usize / 8] = word;
    }

    /// Reads result number `index` that generated code has stored after the saved registers in the frame, as its
    /// payload and its type tag.
    fn spare_value(&self, index: usize) -> (u64, i64) {
        let first = LocalFrame::spare(2 * index) as usize / 8;
        (self.0[first], self.0[first + 1].cast_signed())
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0[..frame::FULL_SIZE / 8].iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}

impl Default for LocalFrame {
    fn default() -> Self {
        LocalFrame([0; _])
    }
}

/// A callback that serves the requests which generated code would make to the tracer, such as reading the target's
/// memory. It returns `None` if a read has failed, which sets `frame::FAULT`.
type UpcallHandler<'a> = dyn FnMut(Upcall, u64, u64) -> Option<u64> + 'a;

/// This process, as a [`Machine`] in which generated code runs.
pub struct Local {
    shared: Mapping,
    mappings: RefCell<Mappings>,
    /// The address of a stub `(frame, step)` that calls the generated function `step` with r15 pointing to `frame`,
    /// where generated code expects a probe's saved registers.
    enter: u64,
}

impl Local {
    pub fn new(memory_limit: u64) -> Result<(Local, Engine)> {
        let mut local = Local { shared: Mapping::new(shared::SIZE, false)?, mappings: RefCell::default(), enter: 0 };
        let enter = compile(2, |e, given| {
            let outer = e.frame();
            e.set_frame(given[0]);
            let result = e.call(given[1], &[]);
            e.set_frame(outer);
            result
        })?;
        local.enter = local.map(enter.bytes.len() as u64, true)?;
        local.write(local.enter, &enter.bytes)?;
        let answer: extern "C" fn(u64, u64, u64, *mut u64) -> u64 = answer;
        let shared = local.shared.address();
        let engine =
            Engine::new(&local, EnginePlacement::Tracer, shared, memory_limit, |_| Ok(answer as usize as u64))?;
        engine.set_threading_mode(&local, ThreadingMode::SingleThreaded);
        Ok((local, engine))
    }

    /// The words of the shared memory that make up the `length` bytes at `address`. `None` unless those bytes are whole
    /// words of it.
    fn shared_words(&self, address: u64, length: usize) -> Option<&[AtomicU64]> {
        let offset = address.checked_sub(self.shared.address())? as usize;
        let is_aligned = offset.is_multiple_of(8) && length.is_multiple_of(8);
        self.shared.words().get(offset / 8..)?.get(..length / 8).filter(|_| is_aligned)
    }

    /// Calls the generated function `step`, which must have been installed in this `Local`. `handler` serves its
    /// requests to the tracer. Any strings that `frame` points to must outlive the call.
    pub fn run(&self, step: frame::Step, frame: &mut LocalFrame, mut handler: &mut UpcallHandler) {
        // No trampoline runs here, so the frame's slot for the CPU flags is unused. It carries a pointer to `handler`,
        // which the C callback `answer` picks up.
        frame.set(frame::FLAGS, &raw mut handler as u64);
        // SAFETY: `enter` and `step` are System V functions that the engine generated for this `Local`. They touch only
        // its mappings, `frame` and the strings that `frame` points to. They read the target only through the callback
        // `answer`.
        unsafe {
            let enter = std::mem::transmute::<usize, extern "C" fn(*mut u64, u64) -> u64>(self.enter as usize);
            enter(frame.0.as_mut_ptr(), step.address);
        }
    }
}

extern "C" fn answer(upcall: u64, first: u64, second: u64, frame: *mut u64) -> u64 {
    // SAFETY: only generated code that `Local::run` has started calls this. It passes the frame in which `run` stored a
    // pointer to its `handler`, which is still alive.
    unsafe {
        let handler = &mut *(*frame.add(frame::FLAGS as usize / 8) as *mut &mut UpcallHandler);
        Upcall::from_number(upcall).and_then(|upcall| handler(upcall, first, second)).unwrap_or_else(|| {
            *frame.add(frame::FAULT as usize / 8) = 1;
            0
        })
    }
}

impl Machine for Local {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if let Some(words) = self.shared_words(address, bytes.len()) {
            for (word, bytes) in words.iter().zip(bytes.as_chunks_mut().0) {
                *bytes = word.load(Relaxed).to_ne_bytes();
            }
        } else if let Some(part) = self.mappings.borrow_mut().part(address, bytes.len()) {
            bytes.copy_from_slice(part);
        } else {
            // A string that was passed to generated code lies outside our mappings, elsewhere in this process.
            // `process_vm_readv` has the kernel check the address, so a bad one is an error and not a crash.
            let source = RemoteIoVec { base: address as usize, len: bytes.len() };
            let copied = process_vm_readv(getpid(), &mut [IoSliceMut::new(bytes)], &[source]);
            ensure!(copied == Ok(source.len), "cannot read the monitor's own memory at {address:#x}");
        }
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if let Some(words) = self.shared_words(address, bytes.len()) {
            for (word, bytes) in words.iter().zip(bytes.as_chunks().0) {
                word.store(u64::from_ne_bytes(*bytes), Relaxed);
            }
            return Ok(());
        }
        let mut mappings = self.mappings.borrow_mut();
        let part = mappings.part(address, bytes.len());
        part.with_context(|| format!("the monitor has no memory of its own at {address:#x}"))?.copy_from_slice(bytes);
        Ok(())
    }

    fn map(&self, size: u64, executable: bool) -> Result<u64> {
        let mapping = Mapping::new(size as usize, executable)?;
        if size >= WORTH_HUGE_PAGES {
            mapping.prefer_huge_pages();
        }
        let address = mapping.address();
        self.mappings.borrow_mut().add(mapping);
        Ok(address)
    }

    fn shared(&self) -> &[AtomicU64] {
        self.shared.words()
    }
}

#[cfg(test)]
mod tests {
    use super::Local;
    use crate::engine::{DEFAULT_MEMORY_LIMIT, Machine};

    #[test]
    fn an_address_outside_the_machine_is_an_error() {
        let (local, _) = Local::new(DEFAULT_MEMORY_LIMIT).unwrap();
        let page = local.map(4096, false).unwrap();
        let foreign = *b"a string";
        let mut bytes = [0; 8];
        for address in [0, 8, 1 << 63, u64::MAX - 3] {
            assert!(local.read(address, &mut bytes).is_err());
            assert!(local.write(address, &bytes).is_err());
        }
        assert!(local.write(page + 4092, &bytes).is_err());
        assert!(local.write(foreign.as_ptr() as u64, &bytes).is_err());
        local.read(foreign.as_ptr() as u64, &mut bytes).unwrap();
        assert_eq!(bytes, foreign);
    }
}
