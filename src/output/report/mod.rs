//! The findings of a run, on the terminal, as JSON and as HTML.
//!
//! `layout`, `summary` and `cost` word a report as text on a `page`, with the help of `history`, `repeats`, `stack`,
//! `source` and `values`. `terminal` writes a page to stderr, above any `progress` bar. `json`, `html`, `junit` and
//! `sarif` make the files, and `json` also reads its own back.

mod cost;
mod history;
mod html;
mod json;
mod junit;
mod layout;
mod page;
mod progress;
mod repeats;
mod sarif;
mod source;
mod stack;
mod summary;
mod terminal;
mod values;

pub use history::render_moves;
pub use json::read_json;
pub use junit::junit;
pub use progress::{Activity, Progress};
pub use sarif::sarif;
pub use stack::stack_on_one_line;
pub use terminal::{
    Terminal, allows_colour, be_quiet, emit, is_quiet, message_stream, note, remark, show_crash, show_diagnostic,
    show_error, show_summary, stdout_wants_colour,
};
pub use values::{assignments, list};

use crate::base::report::Report;
use crate::lang::ir::Property;

impl Report {
    /// The summary as plain text, as [`show_summary`] prints it at the end of a run.
    pub fn render_summary(&self) -> String {
        let mut page = page::Page::new(false);
        summary::add_summary(&mut page, self);
        page.finish()
    }

    /// The report as one self-contained HTML page. `subject` names the program or the trace, and `properties` are drawn
    /// as automata.
    pub fn html(&self, subject: &str, properties: &[Property]) -> String {
        html::html_page(self, subject, properties)
    }
}
