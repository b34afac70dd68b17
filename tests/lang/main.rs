//! The parts that need no process: the language, reports, traces and the stock properties.

mod errors;
mod includes;
mod lowering;
mod messages;
mod parse;
mod patterns;
mod ranges;
mod report;
mod rules;
mod stock;
mod suppressions;
mod trace;
