//! Unique names for things that the source calls the same.

use std::collections::HashMap;

/// Makes `names` distinct by numbering the repeats: with the separator `#`, the second `worker` becomes `worker#2`.
pub fn number_repeats(names: impl IntoIterator<Item = String>, separator: char) -> Vec<String> {
    let mut counts: HashMap<String, usize> = HashMap::new();
    let mut unique = Vec::new();
    for name in names {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        unique.push(if *count == 1 { name } else { format!("{name}{separator}{count}") });
    }
    unique
}
