//! `mlockall` for a process in which some mappings are the tracer's.
//!
//! The kernel compares the size of the whole address space with `RLIMIT_MEMLOCK`, which is 8 MiB by default. The
//! tracer's mappings alone are larger, though hardly any of their pages are touched.

use std::ops::Range;

use anyhow::Result;

use super::Injector;
use crate::base::address::Address;

/// Emulates `mlockall` with `flags` in the target, but leaves out the tracer's own mappings in `ours`, which alone
/// would exceed `RLIMIT_MEMLOCK`. Returns whether the call would have succeeded without them.
pub fn lock_all_but(target: &mut Injector, flags: i32, ours: &[Range<Address>]) -> Result<bool> {
    /// Mappings from this address up are the kernel's, such as the vsyscall page. `/proc/TID/maps` lists that page, but
    /// `mlockall` does not count it as the process's memory.
    const GATE: Address = Address::new(1 << 63);
    let mappings = target.memory.maps()?;
    let counted = mappings.iter().filter(|mapping| mapping.start < GATE);
    let own: Vec<_> = counted.flat_map(|mapping| without(mapping.range(), ours)).collect();
    let [limit, _] = target.query(libc::SYS_prlimit64, |into| vec![0, libc::RLIMIT_MEMLOCK.into(), 0, into])?;
    if own.iter().map(|range| range.end - range.start).sum::<u64>() > limit {
        return Ok(false);
    }
    let on_fault = if flags & libc::MCL_ONFAULT != 0 { libc::MLOCK_ONFAULT } else { 0 };
    for range in own {
        // A failure is ignored, because `mlockall` too passes over a mapping that it cannot fill, such as a guard page.
        let _ = target.syscall(libc::SYS_mlock2, &[range.start.get(), range.end - range.start, on_fault.into()]);
    }
    if flags & libc::MCL_FUTURE != 0 {
        target.syscall(libc::SYS_mlockall, &[(flags & !libc::MCL_CURRENT) as u64])?;
    }
    Ok(true)
}

/// The parts of `mapping` outside `ranges`. The kernel may have merged a mapping of the tracer's with one of the
/// program's.
fn without(mapping: Range<Address>, ranges: &[Range<Address>]) -> Vec<Range<Address>> {
    let mut parts = vec![mapping];
    for range in ranges {
        let around =
            |part: Range<Address>| [part.start..part.end.min(range.start), part.start.max(range.end)..part.end];
        parts = parts.into_iter().flat_map(around).filter(|part| !part.is_empty()).collect();
    }
    parts
}
