//! Checking properties against events, wherever those come from.
//!
//! - [`bind`] resolves a property's names at one site of a program, or for one kind of event in a trace.
//! - [`sites`] and [`watchpoints`] work out where a program's events are probed.
//! - [`verdicts`] is the one checker: it turns what the generated steps find into verdicts, for live runs, replays and
//!   models alike.
//! - [`trace`] reads traces and recordings, and [`replay`] runs the steps over them in this process.
//!
//! Nothing here prints. What the user should see at once goes to a [`Sink`](crate::base::report::Sink).

pub mod bind;
pub mod ledger;
pub mod replay;
pub mod sites;
pub mod trace;
pub mod verdicts;
pub mod watchpoints;
