//! What the experiments share: a folder to work in, timed commands, and tables of results.

mod experiment;
pub mod plot;
pub mod results;
mod run;
mod table;

pub use experiment::{Experiment, Settings};
pub use results::Target::{AtLeast, AtMost};
pub use run::{Output, Run};
pub use table::Table;
