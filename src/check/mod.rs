//! Checking properties against events, wherever those come from.

pub mod bind;
pub mod ledger;
pub mod replay;
pub mod sites;
pub mod trace;
pub mod watchpoints;
