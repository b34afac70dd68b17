//! Lists of named values as text.

use crate::base::value::Value;
use crate::output::shorten;

const MAX_VALUE_CHARACTERS: usize = 80;

/// Writes `values` as a list such as `a = 1, b = 2`, with `equals` after each name.
pub fn list<'a>(values: impl IntoIterator<Item = &'a (String, Value)>, equals: &str) -> String {
    let entry = |(name, value): &(String, Value)| {
        format!("{name}{equals}{}", shorten(&value.to_string(), MAX_VALUE_CHARACTERS))
    };
    values.into_iter().map(entry).collect::<Vec<_>>().join(", ")
}

/// Formats named input values, such as a counterexample of `monitor compare`, as in `xs = [1, 2], n = 0`.
pub fn assignments(values: &[(String, serde_json::Value)]) -> String {
    let spaced = |value: &serde_json::Value| {
        if value.is_array() { value.to_string().replace(',', ", ") } else { value.to_string() }
    };
    values.iter().map(|(name, value)| format!("{name} = {}", spaced(value))).collect::<Vec<_>>().join(", ")
}
