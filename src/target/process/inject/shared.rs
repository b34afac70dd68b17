//! Memory that the tracer shares with a target, and by which the target can tell that the tracer has gone.

use std::fs::File;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use memmap2::MmapRaw;

use super::{Injector, MapAddress};
use crate::base::address::Address;
use crate::target::process::{Errno, PAGE_SIZE, ProtFlags, proc};

/// Zeroed pages that both the tracer and the target can write. The tracer can still read them after the target's `exec`
/// or death.
///
/// ```text
/// 0            4                       64
/// | futex word | the rest of the mutex | free for the user of this type ...
/// ```
///
/// The first 64 bytes hold a robust mutex that the tracer keeps locked, and must not be written. When the tracer dies
/// or drops this value, the futex word gains the bit `FUTEX_OWNER_DIED`. The kernel does that for 2,048 mutexes at
/// most.
pub struct SharedMemory {
    local: MmapRaw,
    address: Address,
    /// Makes this type `!Send`, because the robust mutex in the shared pages belongs to the thread that locked it.
    not_send: PhantomData<*const ()>,
}

impl SharedMemory {
    /// Maps `length` bytes, rounded up to whole pages, in both processes. The target keeps no descriptor for them.
    pub fn create(target: &mut Injector, place: MapAddress, length: u64) -> Result<SharedMemory> {
        let length = length.max(1).checked_next_multiple_of(PAGE_SIZE).context("too much memory to share")?;
        match Self::create_with_descriptor(target, place, length) {
            Err(error) if error.downcast_ref() == Some(&Errno::EMFILE) => target.with_own_descriptors(|helper| {
                helper.syscall(libc::SYS_close, &[0])?;
                Self::create_with_descriptor(helper, place, length)
            }),
            outcome => outcome,
        }
    }

    fn create_with_descriptor(target: &mut Injector, place: MapAddress, length: u64) -> Result<SharedMemory> {
        let name = u64::from_le_bytes(*b"monitor\0");
        let fd = target
            .with_stack_word(name, |target, name| {
                target.syscall(libc::SYS_memfd_create, &[name, libc::MFD_CLOEXEC.into()])
            })
            .context("cannot create shared memory in the program")?;
        let shared = Self::map(target, place, length, fd);
        target.syscall(libc::SYS_close, &[fd])?;
        shared.context("cannot map memory to share with the program")
    }

    fn map(target: &mut Injector, place: MapAddress, length: u64, fd: u64) -> Result<SharedMemory> {
        let path = proc::path(target.tid(), &format!("fd/{fd}"));
        let file = File::options().read(true).write(true).open(path).map_err(proc::gone_if_missing)?;
        file.set_len(length)?;
        let mut shared =
            SharedMemory { local: MmapRaw::map_raw(&file)?, address: Address::ZERO, not_send: PhantomData };
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised before their use. The mutex fits in the header of a fresh page, which
        // stays mapped until `drop` has unlocked it.
        let locked = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr()) == 0
                && libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED) == 0
                && libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(shared.mutex(), attributes.as_ptr()) == 0
                && libc::pthread_mutex_lock(shared.mutex()) == 0
        };
        ensure!(locked, "this system has no robust mutexes");
        shared.address =
            target.map(place, length, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, libc::MAP_SHARED, fd)?;
        Ok(shared)
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.local.as_mut_ptr().cast()
    }

    /// The address of the memory in the target.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The whole memory as the tracer sees it, with the mutex at its start.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lives as long as `self`, and atomics allow for the target's writes.
        unsafe { std::slice::from_raw_parts(self.local.as_ptr().cast(), self.local.len() / 8) }
    }

    /// The word at an offset in bytes, which must be a multiple of 8 and inside the mapping.
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset.is_multiple_of(8));
        &self.words()[offset / 8]
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the mutex is still mapped. Unlocking takes it off this thread's robust list, and fails harmlessly if
        // it was never locked.
        unsafe { libc::pthread_mutex_unlock(self.mutex()) };
        self.word(0).fetch_or(libc::FUTEX_OWNER_DIED.into(), Ordering::SeqCst);
    }
}
