//! What the experiments share: a folder to work in, timed commands, and tables of results.

mod lab;
pub mod plot;
pub mod results;
mod run;
mod table;

pub use lab::{Lab, Settings};
pub use results::Target::{AtLeast, AtMost};
pub use run::{Output, Run};
pub use table::Table;
