//! A message under construction. All text enters through [`Page::put`], which escapes it.

use crate::base::text::printable;
use crossterm::style::Stylize;

/// How a piece of text in a report is emphasised on the terminal, such as faint, or as good or bad news. This decides
/// its colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Doubtful,
    Bad,
}

pub struct Page {
    text: String,
    colour: bool,
}

impl Page {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    pub fn put(&mut self, tone: Tone, text: impl AsRef<str>) -> &mut Self {
        let text = printable(text.as_ref());
        let text = text.as_ref();
        self.text += &match if self.colour && !text.is_empty() { tone } else { Tone::Plain } {
            Tone::Plain => text.to_owned(),
            Tone::Strong => text.bold().to_string(),
            Tone::Faint => text.dim().to_string(),
            Tone::Good => text.dark_green().bold().to_string(),
            Tone::Doubtful => text.dark_yellow().bold().to_string(),
            Tone::Bad => text.red().bold().to_string(),
        };
        self
    }

    pub fn plain(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.put(Tone::Plain, text)
    }

    pub fn prefix(&mut self) -> &mut Self {
        self.put(Tone::Strong, "monitor: ")
    }

    /// Begins a line with `label`, padded so that the values after several labels line up.
    pub fn label(&mut self, label: &str) -> &mut Self {
        self.put(Tone::Faint, format!("  {label:<11}"))
    }

    pub fn heading(&mut self, heading: &str) {
        self.put(Tone::Faint, format!("  {heading}")).end_line();
    }

    pub fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }

    /// Appends `text` and a newline. If `text` has several lines, those after the first are indented, so that none
    /// looks like a separate message from `monitor`.
    pub fn paragraph(&mut self, text: &str) {
        for (number, line) in text.trim_end().split('\n').enumerate() {
            self.plain(if number == 0 { "" } else { "  " }).plain(line).end_line();
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}
