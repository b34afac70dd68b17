//! Lets a test make the tracer panic at any request to the kernel, to see that the program survives that.

use std::sync::OnceLock;

static OBSERVER: OnceLock<fn()> = OnceLock::new();

/// Has `observer` called before each ptrace request that resumes a thread or uses its registers, and before each write
/// to the target's memory. A test uses this to make the tracer panic at any such point, and see that the program
/// survives.
#[cfg(feature = "internals")]
pub fn observe_requests(observer: fn()) {
    OBSERVER.get_or_init(|| observer);
}

pub(super) fn before_request() {
    if let Some(observer) = OBSERVER.get() {
        observer();
    }
}
