//! Pieces of text for the view. All outside text enters through [`span`], which escapes it.

use ratatui_core::style::{Modifier, Style};
use ratatui_core::text::Span;

use crate::base::text::printable;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);

pub fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(printable(text.as_ref()).into_owned(), style)
}

pub fn width(text: &str) -> usize {
    span(text, PLAIN).width()
}

/// Cuts `text` to `columns` terminal columns, or pads it to that width with `filling`.
pub fn fit(text: &str, columns: usize, filling: &str) -> String {
    let mut text: String = printable(text).into_owned();
    if width(&text) > columns {
        text = text.chars().take(columns).collect();
        while width(&text) >= columns && text.pop().is_some() {}
        text += "…";
    }
    let missing = columns.saturating_sub(width(&text));
    text + &filling.repeat(missing)
}

/// Writes `number` in at most five characters, such as `9999`, `12.3k` or `123M`.
pub fn amount(number: f64) -> String {
    if number < 9999.5 {
        return format!("{number:.0}");
    }
    let mut scaled =
        ["k", "M", "G", "T", "P", "E"].iter().zip(1..).map(|(unit, power)| (number / 1e3_f64.powi(power), unit));
    let fitting = scaled.find(|&(value, _)| value < 999.5);
    fitting.map_or("many".into(), |(value, unit)| format!("{value:.*}{unit}", usize::from(value < 99.95)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_names_keep_to_their_columns() {
        let amounts = [0., 9999., 9999.6, 99_960., 999_600., u64::MAX as f64].map(amount);
        assert_eq!(amounts, ["0", "9999", "10.0k", "100k", "1.0M", "18.4E"]);
        assert_eq!([fit("ab", 4, "-"), fit("日本語", 4, "-"), fit("\x1b[2J", 7, "-")], ["ab--", "日…-", "\\u{1b}…"]);
    }
}
