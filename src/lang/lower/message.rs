//! Lowers a message, and checks that each `{name}` in it can have a value.

use std::collections::BTreeSet;

use super::expression::Scope;
use super::expression::constant::Constant;
use crate::base::source::Span;
use crate::base::text::printable;
use crate::lang::ir::{Message, MessagePart, Property};
use crate::lang::parse::{Pair, Parsed, Rule, literal, part, span};

const MAX_MESSAGE_BYTES: usize = 1024;

/// Gives the message at the parse node `pair` to the `states` of `property`, which are indices. The message can name
/// the keys, the variables, and the parameters of the events that lead to those states.
pub fn attach(scope: Scope, pair: &Pair, states: &[usize], property: &mut Property) -> Parsed<()> {
    let entering = property
        .transitions()
        .filter(|transition| transition.branches().any(|(_, branch)| states.contains(&branch.target)));
    let parameters = entering.flat_map(|transition| &transition.event.parameters).map(|parameter| &parameter.name);
    let variables = property.variables.iter().map(|variable| &variable.name);
    let names = property.slice.iter().chain(variables).chain(parameters).map(|name| name.text.as_str()).collect();
    let message = lower(scope, pair, &names)?;
    for &state in states {
        property.states[state].message = Some(message.clone());
    }
    Ok(())
}

/// Splits the message at the parse node `pair` into text and names, each of which must be among `names`.
pub fn lower(scope: Scope, pair: &Pair, names: &BTreeSet<&str>) -> Parsed<Message> {
    let text = literal::text(scope.source, &part(pair, Rule::string))?;
    if text.trim().is_empty() {
        return Err(scope.error(span(pair), "this message is empty"));
    }
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(scope.error(span(pair), format!("this message is longer than {MAX_MESSAGE_BYTES} bytes")));
    }
    let plain = |text: &str| MessagePart::Text(printable(&text.replace("}}", "}")).into_owned());
    let mut parts = Vec::new();
    let mut rest = text.as_str();
    while let Some((before, after)) = rest.split_once('{') {
        parts.push(plain(before));
        if let Some(after) = after.strip_prefix('{') {
            parts.push(plain("{"));
            rest = after;
            continue;
        }
        let Some((name, after)) = after.split_once('}') else {
            return Err(scope
                .error(span(pair), "a `{` in this message is never closed")
                .help("write `{{` for a brace"));
        };
        match scope.constant(name).filter(|_| !names.contains(name)).and_then(Constant::text) {
            Some(value) => parts.push(MessagePart::Text(printable(&value).into_owned())),
            None => {
                check_name(scope, pair, name, names)?;
                parts.push(MessagePart::Name(name.to_owned()));
            }
        }
        rest = after;
    }
    parts.push(plain(rest));
    Ok(Message { parts })
}

fn check_name(scope: Scope, message: &Pair, name: &str, names: &BTreeSet<&str>) -> Parsed<()> {
    if names.contains(name) {
        return Ok(());
    }
    let written = format!("{{{name}}}");
    let whole = span(message);
    let place = match message.as_str().find(&written) {
        Some(at) => Span { start: whole.start + at, end: whole.start + at + written.len() },
        None => whole,
    };
    if name.is_empty() || !name.chars().all(|character| character.is_alphanumeric() || character == '_') {
        return Err(scope.error(place, "only a name can stand between the braces of a message").help(
            "name an expression among the event's parameters, as in `q->size as size`, or write `{{` for a brace",
        ));
    }
    if ["errno", "ret", "thread"].contains(&name) {
        return Err(scope
            .error(place, format!("`{name}` is not kept for this message"))
            .help(format!("list it among the event's parameters, as in `after f({name})`")));
    }
    let available = match Vec::from_iter(names.iter().copied()).join("`, `") {
        list if list.is_empty() => "there is nothing that this message can show".to_owned(),
        list => format!("this message can show `{list}`"),
    };
    Err(scope
        .error(place, format!("`{name}` is not a variable, a key, or a parameter of an event that leads here"))
        .suggest(name, names)
        .help(available))
}
