//! Lowers `while reachable(KEY, SIZE)`, which makes a state accepting only while the program can reach an object.

use crate::lang::ir::{Name, ObjectSize, WhileReachable};
use crate::lang::lower::expression::{Scope, constant};
use crate::lang::parse::{Pair, Parsed, Rule, child, children, name, part, span};

/// The condition of the `state` with this `number`, if it has one. `keys` are the slice names.
pub fn lower(scope: Scope, number: usize, state: &Pair, keys: &[Name]) -> Parsed<Option<WhileReachable>> {
    let Some(pair) = child(state, Rule::while_reachable) else { return Ok(None) };
    if let Some(second) = children(state, Rule::while_reachable).nth(1) {
        return Err(scope.error(span(&second), "a state has only one `while reachable`"));
    }
    if child(state, Rule::non_accepting).is_some() {
        return Err(scope
            .error(span(&pair), "a non-accepting state is a violation at the exit even if its object is reachable")
            .help("write `accepting while reachable(...)`"));
    }
    if child(state, Rule::is_final).is_some() {
        return Err(scope.error(span(&pair), "a final state ends its instance, so nothing is left to be reachable"));
    }
    if number == 0 {
        return Err(scope
            .error(span(&pair), "every possible key starts in the first state, so it cannot have `while reachable`")
            .help("let the event that makes the object lead to another state"));
    }
    let wanted = name(&part(&pair, Rule::name));
    let Some(key) = keys.iter().position(|key| key.text == wanted.text) else {
        return Err(scope
            .error(wanted.span, format!("`{}` is not a slice name", wanted.text))
            .suggest(&wanted.text, keys.iter().map(|key| &key.text))
            .help("each object needs its own instance: name its address after `slice on`"));
    };
    let size = child(&pair, Rule::expression).map_or(Ok(ObjectSize::Fixed(0)), |size| lower_size(scope, &size))?;
    Ok(Some(WhileReachable { key, size }))
}

fn lower_size(scope: Scope, pair: &Pair) -> Parsed<ObjectSize> {
    let text = pair.as_str().trim();
    let size = scope.expression(pair)?;
    let variables = || scope.variables.iter().map(|variable| &variable.name.text);
    if let Some(index) = variables().position(|name| name == scope.source.excerpt(size.span)) {
        return Ok(ObjectSize::Variable(index));
    }
    constant::integer_value(&size).and_then(|size| size.try_into().ok()).map(ObjectSize::Fixed).ok_or_else(|| {
        scope
            .error(span(pair), "the size must be a variable, or a constant number of bytes")
            .suggest(text, variables())
            .help("keep an event's size in a variable, as in `on made(object, size) { bytes = size }`")
    })
}
