//! How a property must write the names of a program. The grammar itself decides, so that the two cannot differ.

use pest::Parser;

use super::ir::wildcard::has_wildcards;
use super::lower::predefined;
use super::parse::{Grammar, Rule, child};
use crate::base::text::printable;

/// Whether all of `text` is one `rule` of the grammar.
fn is(rule: Rule, text: &str) -> bool {
    Grammar::parse(rule, text).is_ok_and(|parsed| parsed.as_str() == text)
}

/// `text` as a string literal.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(&text.replace('\\', r"\\").replace('"', "\\\"")))
}

/// The function `name` as an event writes it, which is in quotes if it would otherwise be misread.
pub fn function(name: &str) -> String {
    let is_identifier = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_read_whole = || {
        let event = format!("{name}()");
        let mention = Grammar::parse(Rule::mention, &event).ok().and_then(|mut parsed| parsed.next());
        let function = mention.and_then(|mention| child(&mention, Rule::function));
        function.and_then(|function| child(&function, Rule::symbol)).is_some_and(|symbol| symbol.as_str() == name)
    };
    if is_identifier || !has_wildcards(name) && is_read_whole() { name.to_owned() } else { quoted(name) }
}

/// Whether an expression can name the global or constant `name`. A global of Go has a dot after its package.
pub fn is_variable(name: &str) -> bool {
    is(Rule::place, name) && !name.contains('[') && name != "not" && predefined(name).is_none()
}

/// Whether an expression can name a parameter or a result that the debug information calls `name`.
pub fn is_parameter(name: &str) -> bool {
    name != "_" && !name.contains('.') && is_variable(name)
}

/// Whether an expression can name the field `name`, or the fields that dots join in it.
pub fn is_field(name: &str) -> bool {
    name.split('.').all(|field| is(Rule::field_name, field))
}

/// Whether an event can name the static probe `provider:name`.
pub fn is_static_probe(name: &str) -> bool {
    name.split(':').count() == 2 && name.split(':').all(|word| is(Rule::probe_name, word))
}
