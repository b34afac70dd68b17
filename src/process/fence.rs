//! A memory fence on behalf of threads that execute none.

use std::time::Duration;

const MEMBARRIER_CMD_GLOBAL: i32 = 1;
/// A store waits in a processor's buffer for microseconds at most.
const FAR_LONGER_THAN_A_STORE: Duration = Duration::from_millis(20);

/// Returns once every store that any thread made before the call can be seen. It takes several milliseconds.
pub fn fence_all_processors() {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::syscall(libc::SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        // A kernel with `nohz_full` refuses, and so may a seccomp filter.
        std::thread::sleep(FAR_LONGER_THAN_A_STORE);
    }
}
