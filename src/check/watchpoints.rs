//! Whether the variables of `write` and `read` events fit in the processor's debug registers.

use std::ops::Range;

use crate::base::address::Address;
use crate::lang::ir::Trigger;
use crate::target::process::{Watch, WatchKind};

/// The number of debug registers that can hold an address.
pub const SLOTS: usize = 4;

/// The contents of the debug registers that watch all the `wanted` ranges, or `None` if there are too few registers.
pub fn slots_for(wanted: impl Iterator<Item = (Range<Address>, WatchKind)>) -> Option<[Option<Watch>; SLOTS]> {
    let mut watches = Vec::new();
    for (range, kind) in wanted {
        for watch in Watch::covering(range.start, range.end - range.start, kind)? {
            if !watches.contains(&watch) {
                watches.push(watch);
            }
        }
    }
    (watches.len() <= SLOTS).then(|| std::array::from_fn(|slot| watches.get(slot).copied()))
}

pub fn kind_of(trigger: &Trigger) -> WatchKind {
    if matches!(trigger, Trigger::Write(_)) { WatchKind::Write } else { WatchKind::Access }
}

/// The error message for a variable of `size` bytes that does not fit in the remaining hardware watchpoints.
pub fn no_room(size: u64) -> String {
    format!("the processor's {SLOTS} watchpoints, of up to 8 aligned bytes each, leave no room for these {size} bytes")
}

/// Checks that the last of `variables` still fits in the processor's hardware watchpoints, together with all those
/// before it. The error is a message for the user.
pub fn room_to_watch(variables: &[(&Trigger, Range<Address>)]) -> Result<(), String> {
    let size = variables.last().map_or(0, |(_, range)| range.end - range.start);
    let slots = slots_for(variables.iter().map(|(trigger, range)| (range.clone(), kind_of(trigger))));
    if size > 0 && slots.is_some() { Ok(()) } else { Err(no_room(size)) }
}
