//! Lets a test make the tracer panic at any request to the kernel, to see that the program survives that.

use std::sync::OnceLock;

static OBSERVER: OnceLock<fn()> = OnceLock::new();

/// Has this function called before each request that resumes a thread, uses its registers or writes memory.
#[cfg(feature = "internals")]
pub fn observe_requests(observer: fn()) {
    OBSERVER.get_or_init(|| observer);
}

pub(super) fn before_request() {
    if let Some(observer) = OBSERVER.get() {
        observer();
    }
}
