//! The identities by which a code host recognises a violation that an earlier run has reported.

use std::collections::HashMap;

use crate::base::frames::{base_name, is_runtime};
use crate::base::report::{StackFrame, Violation};
use crate::output::report::source::source_lines;
use crate::output::report::values::list;

/// Gives each violation of one log a different fingerprint.
#[derive(Default)]
pub struct Fingerprints {
    /// The number of violations so far that had each hash.
    seen: HashMap<u32, u32>,
}

impl Fingerprints {
    /// The fingerprint of the next violation: its hash, and its position among those with the same hash. `guilty` is the
    /// frame at which it is shown.
    pub fn next(&mut self, violation: &Violation, guilty: Option<&StackFrame>) -> String {
        let hash = hash(violation, guilty);
        let position = self.seen.entry(hash).or_default();
        *position += 1;
        format!("{hash:08x}:{position}")
    }
}

/// A hash of the property, the state, the calling functions and the text of the guilty line. It leaves out what changes
/// while the fault stays the same: addresses, line numbers, directories and the runtime's frames.
fn hash(violation: &Violation, guilty: Option<&StackFrame>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    let mut add = |part: &str| {
        hasher.update(part.as_bytes());
        hasher.update(b"\0");
    };
    add(&violation.property);
    add(&violation.kind.to_string());
    add(&violation.state);
    for frame in violation.main_stack().iter().filter(|frame| !is_runtime(frame)) {
        add(frame.function.as_deref().or(frame.module.as_deref().map(base_name)).unwrap_or_default());
        add(frame.file.as_deref().map(base_name).unwrap_or_default());
    }
    for (_, text) in guilty.and_then(|frame| source_lines(frame, 0)).unwrap_or_default() {
        add(text.trim());
    }
    // A trace has no stacks, so only the keys tell its violations apart.
    if violation.event_index.is_some() {
        add(&list(&violation.binding, "="));
    }
    hasher.finalize()
}
