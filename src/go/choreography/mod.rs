//! A choreography is one automaton for all the messages of a program. It is composed from the program's local views, or
//! written by hand as a contract.
//!
//! - `label` defines its labels.
//! - `local` reduces each view to what other goroutines can notice, `product` runs the views together, and `compose`
//!   turns the result into a choreography.
//! - `contract` reads a choreography's file, `project` derives what it asks of each participant, and `enforce` warns of
//!   orders that those projections cannot enforce.
//! - `files` and `view_file` save views and read them back, and `deadlock` searches saved views for a deadlock.

mod compose;
mod contract;
mod deadlock;
mod enforce;
mod files;
mod label;
mod local;
mod product;
mod project;
mod view_file;

pub use compose::Choreography;
pub use contract::Contract;
pub use deadlock::{Deadlock, find_deadlock};
pub use files::write_files;
pub use label::{Exchange, ParticipantAction};
pub use view_file::Views;

use crate::automata::State;
use crate::go::model::RoleId;

/// One goroutine in a model of the program: its kind (`role`, by entry function), and its current state in that kind's
/// automaton.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RoleState {
    role: RoleId,
    state: State,
}

impl RoleState {
    fn initial(role: RoleId) -> Self {
        Self { role, state: 0 }
    }

    fn moved_to(self, state: State) -> Self {
        Self { state, ..self }
    }
}
