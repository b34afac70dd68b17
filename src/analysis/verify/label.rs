//! The name and the values in a label: `push(1, 2)`, or CADP's `push !1 !2`.

/// Splits a transition's `label` into its name, the text of its values, and the character that separates the values.
/// For example, `push(1, 2)` gives `push`, `1, 2` and a comma, and CADP's `push !1 !2` has `!` as its separator.
fn pieces(label: &str) -> (&str, &str, char) {
    match (label.split_once('('), label.split_once(" !")) {
        (Some((name, rest)), _) if !name.contains(" !") && rest.ends_with(')') => {
            (name.trim(), &rest[..rest.len() - 1], ',')
        }
        (_, Some((name, rest))) => (name.trim(), rest, '!'),
        _ => (label, "", ','),
    }
}

pub fn name(label: &str) -> &str {
    pieces(label).0
}

pub fn values(label: &str) -> impl Iterator<Item = &str> {
    let (_, values, separator) = pieces(label);
    items(values, separator).filter(move |_| !values.trim().is_empty())
}

/// Splits `list` at each `separator` that is outside brackets and quotes.
pub fn items(list: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let mut is_quoted = false;
    let is_separator = move |character| {
        is_quoted ^= character == '"';
        if !is_quoted {
            depth += i32::from("([{".contains(character)) - i32::from(")]}".contains(character));
        }
        character == separator && depth == 0 && !is_quoted
    };
    list.split(is_separator).map(str::trim)
}
