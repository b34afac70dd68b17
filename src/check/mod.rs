//! Checking properties against events, wherever those come from.
//!
//! - [`bind`] resolves a property's names at one site of a program, or for one kind of event in a trace.
//! - [`sites`] and [`watchpoints`] work out where a program's events are probed, and [`enclosing`] where it has the
//!   functions that `inside` names. [`inlined`] adds where its inlined calls return. [`listing`] has all that a property could name there.
//! - [`verdicts`] is the one checker: it turns what the generated steps find into verdicts, for live runs, replays and
//!   models alike.
//! - [`suppressions`] tells which violations the user has accepted.
//! - [`trace`] reads traces and recordings, and [`replay`] runs the steps over them in this process.
//!
//! Nothing here prints. What the user should see at once goes to a [`Sink`](crate::base::report::Sink).

pub mod bind;
pub mod enclosing;
pub mod inlined;
pub mod listing;
pub mod replay;
pub mod sites;
pub mod suppressions;
pub mod trace;
pub mod verdicts;
pub mod watchpoints;

use anyhow::{Result, bail};

use crate::lang::ir::Property;

/// Refuses two properties with one name, since a report tells them apart by that alone.
pub fn ensure_distinct_names(properties: &[Property]) -> Result<()> {
    for (index, property) in properties.iter().enumerate().filter(|(_, property)| !property.is_second_part()) {
        if let Some(first) = properties[..index].iter().find(|earlier| earlier.name == property.name) {
            let name = &property.name;
            bail!("{} and {} both have a property `{name}`; rename one", first.source.name, property.source.name);
        }
    }
    Ok(())
}
