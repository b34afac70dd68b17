//! Help for a name that the program does not have, but that means something in C or in another tracing language.

use crate::check::trace::strace::constants;

/// What to write for the unknown `name`, if it looks like a common guess.
pub fn meaning_of_unknown(name: &str) -> Option<String> {
    if let Some(value) = constants::value(name.as_bytes()) {
        return Some(format!("the macros of C's headers are not in the program, so declare `const {name} = {value}`"));
    }
    if let Some(position) = name.strip_prefix("arg").and_then(|digits| digits.parse::<u8>().ok()) {
        return Some(format!("an argument's position follows a space: `arg {position}`"));
    }
    match name {
        "elapsed" | "in_handler" | "goroutine" => Some(format!("it is a function, so write `{name}()`")),
        "retval" => Some("the result of an `after` event is `ret`".to_owned()),
        "_" => Some("list only the parameters that the rule needs, as in `arg 1 as path`".to_owned()),
        _ => None,
    }
}
