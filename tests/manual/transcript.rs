//! Compares output with what a page shows of it.
//!
//! A line of `...` stands for any lines. Addresses, ids and the width of columns differ from run to run, and so does
//! whether a history is complete.

const BEFORE_AN_ID: [&str; 3] = ["thread", "process", "goroutine"];
/// A shorter hexadecimal number is the example's own choice.
const SHORTEST_ADDRESS: usize = "0x400000".len();

#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    Exact,
    Any,
}

pub fn agrees(shown: &str, printed: &str, numbers: Numbers) -> bool {
    let [shown, printed] = [shown, printed].map(|text| Vec::from_iter(text.lines().map(|line| masked(line, numbers))));
    fits(&shown, &printed)
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match shown {
        [] => printed.is_empty(),
        [line, rest @ ..] if line == "..." => (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first() == Some(line) && fits(rest, &printed[1..]),
    }
}

fn masked(line: &str, numbers: Numbers) -> String {
    let line = Vec::from_iter(line.split_whitespace()).join(" ").replace("history (earlier events omitted)", "history");
    let is_separator = |letter: char| !letter.is_alphanumeric();
    let mut masked = String::new();
    let mut is_id_next = false;
    for piece in line.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_number = word.starts_with(|letter: char| letter.is_ascii_digit());
        let is_address = word.starts_with("0x") && word.len() >= SHORTEST_ADDRESS;
        let varies = is_address || is_number && (is_id_next || numbers == Numbers::Any);
        masked.extend([if varies { "N" } else { word }, &piece[word.len()..]]);
        if !word.is_empty() && !is_number {
            is_id_next = BEFORE_AN_ID.contains(&word.to_lowercase().as_str());
        }
    }
    masked
}

#[test]
fn only_what_varies_is_forgiven() {
    let agrees = |shown, printed| agrees(shown, printed, Numbers::Exact);
    assert!(agrees("at  0x4052a0 (thread 7)\n...\nend", "at 0x55d82d81f2a0 (thread 12)\na\nb\nend"));
    for (shown, printed) in [
        ("thread 1, held = 0", "thread 1, held = 1"),
        ("0x10", "0x20"),
        ("a", "a\nb"),
        ("a\n...\nc", "a\nb"),
        ("a", ""),
    ] {
        assert!(!agrees(shown, printed), "{shown}");
    }
}
