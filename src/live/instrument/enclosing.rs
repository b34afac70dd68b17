//! What one process knows about a function that a property asks about with `inside(f)`.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::base::address::Address;
use crate::engine::bound::Sought;
use crate::engine::{Roles, role};

#[derive(Clone)]
pub struct Enclosing {
    pub sought: Sought,
    /// The function's own code, and what else a search must recognise on a stack. It is empty if no module has the
    /// function.
    pub roles: Roles,
    /// The starts of the inlined copies that a stack would not show.
    pub hidden: Vec<Address>,
    pub tail_jumps: Vec<Address>,
    /// The places from which calls have come that went on to a tail jump, by their return addresses.
    pub callers: BTreeMap<Address, Caller>,
    /// Whether the calls that are older than the probes have yet to be looked for.
    pub is_new: bool,
}

#[derive(Clone, Copy)]
pub struct Caller {
    /// The address of the call instruction. There is none if the kernel or a compiler at run time made the call.
    pub instruction: Option<Address>,
    /// The bits of [`role`] for the calls from here that are older than the probes.
    pub older_calls: u8,
}

impl Enclosing {
    pub fn new(sought: Sought) -> Enclosing {
        Enclosing {
            sought,
            roles: Vec::new(),
            hidden: Vec::new(),
            tail_jumps: Vec::new(),
            callers: BTreeMap::new(),
            is_new: true,
        }
    }

    pub fn code(&self) -> impl Iterator<Item = &Range<Address>> {
        self.roles.iter().filter(|(_, roles)| *roles == role::SOUGHT).map(|(range, _)| range)
    }

    /// The roles of all code, with those of the callers.
    pub fn all_roles(&self) -> Roles {
        let callers = self.callers.iter().map(|(&return_address, caller)| {
            let unprobed = if caller.instruction.is_none() { role::UNPROBED } else { 0 };
            (return_address.saturating_sub(1)..return_address, role::CALLER | unprobed | caller.older_calls)
        });
        self.roles.iter().cloned().chain(callers).collect()
    }

    /// Forgets what lies in the `span` of a library that has been unloaded.
    pub fn forget(&mut self, span: &Range<Address>) {
        self.roles.retain(|(range, _)| !span.contains(&range.start));
        self.hidden.retain(|address| !span.contains(address));
        self.tail_jumps.retain(|address| !span.contains(address));
        self.callers.retain(|address, _| !span.contains(address));
    }
}
