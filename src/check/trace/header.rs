//! The header of a CSV trace, which says which cell of a row holds the event, and which holds each value.

use anyhow::{Result, bail};

use super::{Argument, Request, Scalar};
use crate::base::diagnostic::nearest;

/// What a header may call the column of event names. If it has several of these, the earliest in this list counts.
const EVENT_TITLES: [&str; 6] = ["event", "event_name", "event name", "eventname", "function", "name"];

pub struct Header {
    /// The header's line in the trace, which tells it from a later header.
    pub line: u64,
    pub(super) event_column: usize,
    /// The titles of the CSV columns other than that of the event's name, in the order of a parsed row's values. If the
    /// event's name is not in the first column, the two columns are swapped, here and in each row.
    titles: Vec<String>,
    /// The index of the time among a row's values, if there is such a column and times are needed.
    pub(super) time_position: Option<usize>,
    /// Whether values are matched to an event's parameters by their column titles. With titles that name no parameter,
    /// such as `arg1` and `arg2`, they are matched by position.
    pub has_names: bool,
}

fn is_name(cell: &[u8], name: &str) -> bool {
    cell.eq_ignore_ascii_case(name.as_bytes())
}

fn is_number(cell: &[u8]) -> bool {
    !matches!(Argument { text: cell, is_string: false }.scalar(), Scalar::Text(_))
}

impl Header {
    /// Decides whether a CSV row is a header, given that it is no event that a property names.
    ///
    /// A header can follow a title line, or start a second file that was appended to the first. There it needs more
    /// evidence than in the first row, because the row could as well be an event that no property names.
    pub(super) fn recognise<'a>(
        cells: impl Iterator<Item = &'a [u8]> + Clone,
        request: &Request,
        line: u64,
        is_first_row: bool,
    ) -> Option<Header> {
        let column_of = |title: &str| cells.clone().position(|cell| is_name(cell, title));
        let starts_with_title = is_first_row && EVENT_TITLES.iter().any(|title| column_of(title) == Some(0));
        if !starts_with_title && cells.clone().any(is_number) {
            return None;
        }
        let is_parameter = |cell: &[u8]| request.parameters.iter().any(|parameter| is_name(cell, parameter));
        let titled = match &request.notation.event_field {
            Some(title) => Some(column_of(title)?),
            None => EVENT_TITLES.into_iter().filter(|title| !is_parameter(title.as_bytes())).find_map(column_of),
        };
        let event_column = titled.unwrap_or(0);
        let names_parameter = cells.clone().enumerate().any(|(at, cell)| at != event_column && is_parameter(cell));
        let is_header = if request.notation.event_field.is_some() {
            is_first_row || names_parameter || event_column == 0
        } else if is_first_row {
            starts_with_title || names_parameter || column_of("event").is_some()
        } else {
            column_of("event") == Some(0) || names_parameter && titled.is_some()
        };
        if !is_header {
            return None;
        }
        let mut titles: Vec<String> = cells.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
        titles.swap(0, event_column);
        titles.remove(0);
        let position_of = |name: &str| titles.iter().position(|title| title.eq_ignore_ascii_case(name));
        let time_position = request.time_fields().into_iter().find_map(position_of);
        Some(Header { line, event_column, titles, time_position, has_names: names_parameter || event_column != 0 })
    }

    /// Whether a row with this many `values` has some that the header has no name for.
    pub(super) fn is_exceeded_by(&self, values: usize) -> bool {
        self.has_names && values > self.titles.len()
    }

    /// Fails if the value `name`, which is to be taken from `position`, is nearly the title of another column only.
    pub fn refuse_misspelling(&self, name: &str, position: Option<usize>) -> Result<()> {
        let near = nearest(name, &self.titles);
        match near.first() {
            Some(title) if !position.and_then(|at| self.titles.get(at)).is_some_and(|own| near.contains(own)) => {
                bail!("the header on line {} has no column `{name}`; did you mean `{title}`?", self.line)
            }
            _ => Ok(()),
        }
    }

    /// The index, among a CSV row's values, of the column titled `name`. An exact match wins. Failing that, case is
    /// ignored, but a title that exactly matches one of `others`, the names of the event's other values, is skipped:
    /// the column `N` is not taken for `n` if the event also has an `N`.
    pub fn position(&self, name: &str, others: &[&str]) -> Result<Option<usize>> {
        let positions = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.titles.len()).filter(|&position| matches(&self.titles[position])).collect()
        };
        let mut found = positions(&|title| title == name);
        if found.is_empty() {
            found = positions(&|title| title.eq_ignore_ascii_case(name) && !others.contains(&title));
        }
        match found[..] {
            [] => Ok(None),
            [position] => Ok(Some(position)),
            _ => bail!("the header on line {} has more than one column for `{name}`; rename the others", self.line),
        }
    }
}
